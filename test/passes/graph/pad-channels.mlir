// RUN: onnxc-opt --pad-channels %s | FileCheck %s

!x = !graph.tensor<[1, 12, 8, 8], f16>
!w = !graph.tensor<[16, 12, 3, 3], f16>
!y = !graph.tensor<[1, 16, 8, 8], f16>
!x64 = !graph.tensor<[1, 12, 8, 8], f64>
!w64 = !graph.tensor<[16, 12, 3, 3], f64>
!y64 = !graph.tensor<[1, 16, 8, 8], f64>

// CHECK-LABEL: @to_a_multiple_of_eight
// CHECK: graph.conv {{.*}}<[16, 16, 3, 3], f16>
func.func @to_a_multiple_of_eight(%x: !x) -> !y {
  %w = graph.constant elided : <[16, 12, 3, 3], f16>
  %y = graph.conv %x, %w strides [1, 1] dilations [1, 1] low [1, 1] high [1, 1] groups 1 : (!x, !w) -> !y
  return %y : !y
}

// CHECK-LABEL: @keeps_f64
// CHECK: graph.conv %arg0, %0
func.func @keeps_f64(%x: !x64) -> !y64 {
  %w = graph.constant elided : <[16, 12, 3, 3], f64>
  %y = graph.conv %x, %w strides [1, 1] dilations [1, 1] low [1, 1] high [1, 1] groups 1 : (!x64, !w64) -> !y64
  return %y : !y64
}

!narrow = !graph.tensor<[12, 12, 3, 3], f16>

// CHECK-LABEL: @keeps_the_padding_between_two
// CHECK: graph.conv
// CHECK-NOT: graph.slice
// CHECK: graph.elementwise tanh {{.*}}<[1, 16, 8, 8], f16>
// CHECK-NOT: graph.pad
// CHECK: graph.elementwise select
// CHECK: graph.conv
func.func @keeps_the_padding_between_two(%x: !x) -> !y {
  %v = graph.constant elided : !narrow
  %a = graph.conv %x, %v strides [1, 1] dilations [1, 1] low [1, 1] high [1, 1] groups 1 : (!x, !narrow) -> !x
  %t = graph.elementwise tanh %a : (!x) -> !x
  %w = graph.constant elided : !w
  %y = graph.conv %t, %w strides [1, 1] dilations [1, 1] low [1, 1] high [1, 1] groups 1 : (!x, !w) -> !y
  return %y : !y
}

!rows = !graph.tensor<[4096, 415], f16>
!few = !graph.tensor<[4, 415], f16>
!layer = !graph.tensor<[415, 1024], f16>

// CHECK-LABEL: @pads_the_terms_of_a_large_matmul
// CHECK: graph.matmul {{.*}}<[4096, 416], f16>, !graph.tensor<[416, 1024], f16>
// CHECK: graph.matmul {{.*}}<[4, 415], f16>
func.func @pads_the_terms_of_a_large_matmul(%x: !rows, %v: !few)
    -> (!graph.tensor<[4096, 1024], f16>, !graph.tensor<[4, 1024], f16>) {
  %w = graph.constant elided : !layer
  %y = graph.matmul %x, %w : (!rows, !layer) -> !graph.tensor<[4096, 1024], f16>
  %z = graph.matmul %v, %w : (!few, !layer) -> !graph.tensor<[4, 1024], f16>
  return %y, %z : !graph.tensor<[4096, 1024], f16>, !graph.tensor<[4, 1024], f16>
}

!image = !graph.tensor<[1, 64, 256, 256], f16>
!taps = !graph.tensor<[1, 64, 3, 3], f16>
!point = !graph.tensor<[1, 64, 1, 1], f16>
!plane = !graph.tensor<[1, 1, 256, 256], f16>

// CHECK-LABEL: @one_result_channel_is_padded_only_for_a_window
// CHECK: graph.conv {{.*}}<[8, 64, 3, 3], f16>
// CHECK: graph.conv {{.*}}<[1, 64, 1, 1], f16>
func.func @one_result_channel_is_padded_only_for_a_window(%x: !image) -> (!plane, !plane) {
  %taps = graph.constant elided : !taps
  %y = graph.conv %x, %taps strides [1, 1] dilations [1, 1] low [1, 1] high [1, 1] groups 1 : (!image, !taps) -> !plane
  %point = graph.constant elided : !point
  %z = graph.conv %x, %point strides [1, 1] dilations [1, 1] low [0, 0] high [0, 0] groups 1 : (!image, !point) -> !plane
  return %y, %z : !plane, !plane
}

!eighteen = !graph.tensor<[1, 18, 8, 8], f16>
!mix = !graph.tensor<[16, 18, 1, 1], f16>

// CHECK-LABEL: @padded_channels_fill_whole_sectors
// CHECK: graph.conv {{.*}}<[16, 32, 1, 1], f16>
func.func @padded_channels_fill_whole_sectors(%x: !eighteen) -> !y {
  %w = graph.constant elided : !mix
  %y = graph.conv %x, %w strides [1, 1] dilations [1, 1] low [0, 0] high [0, 0] groups 1 : (!eighteen, !mix) -> !y
  return %y : !y
}

!wide = !graph.tensor<[4096, 1024], f16>
!down = !graph.tensor<[1024, 415], f16>

// CHECK-LABEL: @pads_columns_that_are_loaded_again
// CHECK: graph.matmul {{.*}} -> !graph.tensor<[4096, 416], f16>
// CHECK-NOT: graph.slice
// CHECK: graph.elementwise select
// CHECK: graph.matmul
// CHECK: graph.matmul {{.*}} -> !graph.tensor<[4096, 415], f16>
func.func @pads_columns_that_are_loaded_again(%x: !wide) -> !rows {
  %down = graph.constant elided : !down
  %a = graph.matmul %x, %down : (!wide, !down) -> !rows
  %t = graph.elementwise tanh %a : (!rows) -> !rows
  %up = graph.constant elided : !layer
  %b = graph.matmul %t, %up : (!rows, !layer) -> !wide
  %y = graph.matmul %b, %down : (!wide, !down) -> !rows
  return %y : !rows
}
