// RUN: onnxc-opt --assign-layouts --fuse --split-input-file %s | onnxc-opt --split-input-file | FileCheck %s

!x = !graph.tensor<[8, 100, 1], f32>
!y = !graph.tensor<[8, 100, 1], f16>

// CHECK-LABEL: kernel.def @scan_0
// CHECK: %[[E:.*]] = kernel.apply exp
// CHECK: routine.call %[[E]]
// CHECK: routine.scan add {{.*}} -> !graph.tensor<[8, 100, 1], f16>
// CHECK-LABEL: func.func @a_routine_computes_its_input_and_rounds_its_result
// CHECK: plan.launch
// CHECK-NOT: plan.launch
func.func @a_routine_computes_its_input_and_rounds_its_result(%x: !x) -> !y {
  %e = graph.elementwise exp %x : (!x) -> !x
  %sums = routine.scan add %e span 100 : (!x) -> !x
  %y = graph.elementwise convert %sums : (!x) -> !y
  return %y : !y
}

// -----

!x = !graph.tensor<[64, 64], f32>
!at = !graph.tensor<[5], i64>
!u = !graph.tensor<[5], f32>

// CHECK-LABEL: func.func @scatters_update_a_dead_input
// CHECK-NOT: plan.temporary
// CHECK-COUNT-3: plan.launch
// CHECK-NOT: plan.launch
func.func @scatters_update_a_dead_input(%x: !x, %at: !at, %u: !u) -> !x {
  %product = graph.matmul %x, %x : (!x, !x) -> !x
  %once = graph.scatter add %product[%at], %u : (!x, !at, !u) -> !x
  %twice = graph.scatter max %once[%at], %u : (!x, !at, !u) -> !x
  return %twice : !x
}

// CHECK-LABEL: func.func @a_scatter_copies_a_live_input
// CHECK-COUNT-3: plan.launch
// CHECK-NOT: plan.launch
func.func @a_scatter_copies_a_live_input(%x: !x, %at: !at, %u: !u) -> (!x, !x) {
  %product = graph.matmul %x, %x : (!x, !x) -> !x
  %y = graph.scatter add %product[%at], %u : (!x, !at, !u) -> !x
  return %product, %y : !x, !x
}
