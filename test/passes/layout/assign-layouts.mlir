// RUN: onnxc-opt --assign-layouts %s | FileCheck %s

!x = !graph.tensor<[2, 16, 9, 9], f16>
!w = !graph.tensor<[16, 16, 1, 1], f16>
!m = !graph.tensor<[32, 32], f16>

// CHECK-LABEL: @channels_last_between_convolutions
// CHECK: elementwise cast %arg0 {layout.order = array<i64: 0, 2, 3, 1>, layout.stored}
// CHECK: %[[FIRST:.+]] = library.conv
// CHECK-NEXT: library.conv %[[FIRST]],
// CHECK-NEXT: elementwise cast {{.*}}layout.output = 0
func.func @channels_last_between_convolutions(%x: !x) -> !x {
  %w = graph.constant elided : <[16, 16, 1, 1], f16>
  %a = library.conv %x, %w activation none strides [1, 1] dilations [1, 1] low [0, 0] high [0, 0] groups 1 : (!x, !w) -> !x
  %b = library.conv %a, %w activation none strides [1, 1] dilations [1, 1] low [0, 0] high [0, 0] groups 1 : (!x, !w) -> !x
  return %b : !x
}

// CHECK-LABEL: @a_transposed_factor_is_a_view
// CHECK-NOT: elementwise cast
// CHECK: return
func.func @a_transposed_factor_is_a_view(%x: !m) -> !m {
  %t = graph.transpose %x [1, 0] : (!m) -> !m
  %y = library.matmul %x, %t activation none : (!m, !m) -> !m
  return %y : !m
}
