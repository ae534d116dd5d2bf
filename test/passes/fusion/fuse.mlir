// RUN: onnxc-opt --assign-layouts --fuse --split-input-file %s | FileCheck %s

!x = !graph.tensor<[64, 64], f32>
!row = !graph.tensor<[64, 1], f32>

// CHECK-LABEL: func.func @a_norm_is_one_kernel
// CHECK: plan.launch @reduce_0
// CHECK-NOT: plan.launch
func.func @a_norm_is_one_kernel(%x: !x) -> !x {
  %squares = graph.elementwise mul %x, %x : (!x, !x) -> !x
  %sum = graph.reduce add %squares [1] : (!x) -> !row
  %scale = graph.elementwise rsqrt %sum : (!row) -> !row
  %scales = graph.broadcast %scale : (!row) -> !x
  %y = graph.elementwise mul %x, %scales : (!x, !x) -> !x
  return %y : !x
}

// -----

!x = !graph.tensor<[64, 64], f32>

// Two products stay apart, and share their kernel since they are alike.
// CHECK-LABEL: func.func @chained_products
// CHECK-COUNT-2: plan.launch @matmul_1
func.func @chained_products(%x: !x) -> !x {
  %t = graph.elementwise exp %x : (!x) -> !x
  %a = graph.matmul %t, %t : (!x, !x) -> !x
  %y = graph.matmul %a, %a : (!x, !x) -> !x
  return %y : !x
}

// -----

!x = !graph.tensor<[8], i64>
!flags = !graph.tensor<[8], i1>
!padded = !graph.tensor<[10], i1>

// A check joins its user's kernel, and holds wherever the padding hides its operands.
// CHECK-LABEL: kernel.def @map_0
// CHECK-SAME: !kernel.buffer<fault i64, 2>
// CHECK: %[[HOLDS:.*]] = kernel.apply select
// CHECK: kernel.check %[[HOLDS]] of
// CHECK-LABEL: func.func @a_check_is_masked
// CHECK: plan.fault "share", "got {value}"
// CHECK: plan.launch
// CHECK-NOT: plan.launch
func.func @a_check_is_masked(%x: !x, %holds: !flags, %fill: !graph.tensor<[], i1>) -> !padded {
  %valid = graph.check %holds of %x against 0 else "got {value}" : (!flags, !x) -> !flags loc("share")
  %y = graph.pad constant %valid, %fill low [2] high [0] : (!flags, !graph.tensor<[], i1>) -> !padded
  return %y : !padded
}

// -----

!x = !graph.tensor<[64], f32>
!updates = !graph.tensor<[8], f32>
!offsets = !graph.tensor<[8], i64>

// One kernel copies the input and one scatters, and each computes its own operand.
// CHECK-LABEL: func.func @a_scatter_is_two_kernels
// CHECK-COUNT-2: plan.launch
// CHECK-NOT: plan.launch
func.func @a_scatter_is_two_kernels(%x: !x, %at: !offsets, %u: !updates) -> !x {
  %base = graph.elementwise exp %x : (!x) -> !x
  %negated = graph.elementwise neg %u : (!updates) -> !updates
  %y = graph.scatter add %base[%at], %negated : (!x, !offsets, !updates) -> !x
  return %y : !x
}
