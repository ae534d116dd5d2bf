// RUN: onnxc-opt --plan-pipeline %s | FileCheck %s

!x = !graph.tensor<[64, 64], f16>

// The first and the third temporary share the arena's start, and the second lives with both.
// CHECK-LABEL: func.func @a_chain_needs_two_places
// CHECK: %[[A:.+]] = plan.temporary ->
// CHECK-NEXT: %[[C:.+]] = plan.temporary ->
// CHECK-NEXT: plan.temporary above %[[A]], %[[C]]
func.func @a_chain_needs_two_places(%x: !x) -> !x {
  %a = library.matmul %x, %x activation none : (!x, !x) -> !x
  %b = library.matmul %a, %x activation none : (!x, !x) -> !x
  %c = library.matmul %b, %x activation none : (!x, !x) -> !x
  %d = library.matmul %c, %x activation none : (!x, !x) -> !x
  return %d : !x
}
