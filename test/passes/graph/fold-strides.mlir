// RUN: onnxc-opt --fold-strides %s | FileCheck %s

!x = !graph.tensor<[1, 3, 32, 32], f16>
!w = !graph.tensor<[64, 3, 7, 7], f16>
!y = !graph.tensor<[1, 64, 16, 16], f16>
!wide = !graph.tensor<[1, 64, 32, 32], f16>
!wide_w = !graph.tensor<[64, 64, 7, 7], f16>

// CHECK-LABEL: @a_stem
// CHECK: graph.conv {{.*}} strides [1, 1] {{.*}}<[64, 27, 3, 3], f16>
func.func @a_stem(%x: !x) -> !y {
  %w = graph.constant elided : <[64, 3, 7, 7], f16>
  %y = graph.conv %x, %w strides [2, 2] dilations [1, 1] low [3, 3] high [3, 3] groups 1 : (!x, !w) -> !y
  return %y : !y
}

// CHECK-LABEL: @a_kernel_of_whole_strides
// CHECK: graph.conv {{.*}} strides [1, 1] {{.*}}<[64, 12, 3, 3], f16>
func.func @a_kernel_of_whole_strides(%x: !x) -> !y {
  %w = graph.constant elided : <[64, 3, 6, 6], f16>
  %y = graph.conv %x, %w strides [2, 2] dilations [1, 1] low [2, 2] high [2, 2] groups 1 : (!x, !graph.tensor<[64, 3, 6, 6], f16>) -> !y
  return %y : !y
}

// CHECK-LABEL: @keeps_many_channels
// CHECK: graph.conv %arg0, %0 strides [2, 2]
func.func @keeps_many_channels(%x: !wide) -> !y {
  %w = graph.constant elided : <[64, 64, 7, 7], f16>
  %y = graph.conv %x, %w strides [2, 2] dilations [1, 1] low [3, 3] high [3, 3] groups 1 : (!wide, !wide_w) -> !y
  return %y : !y
}
