// RUN: onnxc-opt --simplify-index-maps %s | FileCheck %s

!a = !graph.tensor<[n, 3, 4], f16>
!b = !graph.tensor<[3, n, 4], f16>
!c = !graph.tensor<[3, 4, n], f16>
!flat = !graph.tensor<[n, 12], f16>
!other = !graph.tensor<[n, 4, 3], f16>

// These permutations do not commute, so composing them backwards fails the test.
// CHECK-LABEL: @composes_transposes
// CHECK-NEXT: graph.transpose %arg0 [1, 2, 0]
// CHECK-NEXT: return
func.func @composes_transposes(%x: !a) -> !c {
  %b = graph.transpose %x [1, 0, 2] : (!a) -> !b
  %c = graph.transpose %b [0, 2, 1] : (!b) -> !c
  return %c : !c
}

// CHECK-LABEL: @cancels_reshapes
// CHECK-NEXT: return %arg0
func.func @cancels_reshapes(%x: !a) -> !a {
  %flat = graph.reshape %x : (!a) -> !flat
  %y = graph.reshape %flat : (!flat) -> !a
  return %y : !a
}

// CHECK-LABEL: @keeps_a_transpose_that_a_reshape_only_seems_to_undo
// CHECK-NEXT: graph.transpose
// CHECK-NEXT: graph.reshape
func.func @keeps_a_transpose_that_a_reshape_only_seems_to_undo(%x: !a) -> !a {
  %t = graph.transpose %x [0, 2, 1] : (!a) -> !other
  %y = graph.reshape %t : (!other) -> !a
  return %y : !a
}
