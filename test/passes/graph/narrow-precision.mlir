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

// CHECK-LABEL: @keeps_what_is_compared_back_to_its_layer
// CHECK: graph.matmul {{.*}} -> !graph.tensor<[8, 8], f16>
// CHECK: elementwise exp {{.*}} -> !graph.tensor<[8, 8], f32>
// CHECK: elementwise lt
func.func @keeps_what_is_compared_back_to_its_layer(%a: !graph.tensor<[8, 64], f32>, %b: !graph.tensor<[64, 8], f32>, %edge: !x) -> !graph.tensor<[8, 8], i1> {
  %p = graph.matmul %a, %b : (!graph.tensor<[8, 64], f32>, !graph.tensor<[64, 8], f32>) -> !x
  %e = graph.elementwise exp %p : (!x) -> !x
  %y = graph.elementwise lt %e, %edge : (!x, !x) -> !graph.tensor<[8, 8], i1>
  return %y : !graph.tensor<[8, 8], i1>
}

// CHECK-LABEL: @narrows_an_activation_that_tests_a_sign
// CHECK: elementwise exp {{.*}} -> !graph.tensor<[8, 8], f16>
// CHECK: elementwise select {{.*}} -> !graph.tensor<[8, 8], f16>
func.func @narrows_an_activation_that_tests_a_sign(%x: !x) -> !x {
  %zero = graph.constant [0.0] : <[8, 8], f32>
  %p = graph.matmul %x, %x : (!x, !x) -> !x
  %e = graph.elementwise exp %p : (!x) -> !x
  %negative = graph.elementwise lt %p, %zero : (!x, !x) -> !graph.tensor<[8, 8], i1>
  %y = graph.elementwise select %negative, %e, %p : (!graph.tensor<[8, 8], i1>, !x, !x) -> !x
  return %y : !x
}
