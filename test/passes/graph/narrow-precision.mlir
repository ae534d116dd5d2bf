// RUN: onnxc-opt --narrow-precision=precision=f16 %s | FileCheck %s

!x = !graph.tensor<[8, 8], f32>
!i = !graph.tensor<[8, 8], i64>

// CHECK-LABEL: @narrows_within_and_keeps_the_signature
// CHECK-SAME: -> !graph.tensor<[8, 8], f32>
// CHECK: graph.matmul {{.*}} -> !graph.tensor<[8, 8], f16>
func.func @narrows_within_and_keeps_the_signature(%x: !x) -> !x {
  %y = graph.matmul %x, %x : (!x, !x) -> !x
  return %y : !x
}

// CHECK-LABEL: @keeps_position_angles
// CHECK: elementwise mul {{.*}} -> !graph.tensor<[8, 8], f32>
// CHECK: elementwise sin
func.func @keeps_position_angles(%position: !i, %frequency: !x) -> !x {
  %p = graph.elementwise cast %position : (!i) -> !x
  %angle = graph.elementwise mul %p, %frequency : (!x, !x) -> !x
  %y = graph.elementwise sin %angle : (!x) -> !x
  return %y : !x
}
