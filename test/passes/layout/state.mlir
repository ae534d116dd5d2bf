// RUN: onnxc-opt --assign-layouts --fuse --assign-streams %s | FileCheck %s

!cache = !graph.tensor<[64, 64], f16>
!row = !graph.tensor<[64], f16>
!at = !graph.tensor<[64], i64>

// CHECK-LABEL: func.func @a_scatter_writes_only_its_updates
// CHECK-NOT: plan.input 0
// CHECK: plan.launch @scatter
// CHECK-NOT: plan.launch
// CHECK: return
func.func @a_scatter_writes_only_its_updates(%old: !cache, %at: !at, %row: !row) -> !cache
    attributes {graph.aliases = [[0, 0, -1, #graph.expr<0>]]} {
  %new = graph.scatter %old[%at], %row : (!cache, !at, !row) -> !cache
  return %new : !cache
}

// CHECK-LABEL: func.func @the_old_state_is_read_before_it_is_replaced
// CHECK: %[[STATE:.+]] = plan.output 0
// CHECK: plan.step on 1 after [0]
// CHECK: plan.step on {{.*}} after [{{[0-9]}}]
// CHECK-NEXT: plan.launch {{.*}} writes %[[STATE]]
// CHECK-NEXT: }
// CHECK-NEXT: return
func.func @the_old_state_is_read_before_it_is_replaced(%old: !cache, %x: !cache) -> (!cache, !cache)
    attributes {graph.aliases = [[0, 0, -1, #graph.expr<0>]]} {
  %root = library.matmul %x, %x activation none : (!cache, !cache) -> !cache
  %a = library.matmul %root, %x activation none : (!cache, !cache) -> !cache
  %b = library.matmul %a, %x activation none : (!cache, !cache) -> !cache
  %new = graph.elementwise neg %b : (!cache) -> !cache
  %y = library.matmul %root, %old activation none : (!cache, !cache) -> !cache
  return %new, %y : !cache, !cache
}
