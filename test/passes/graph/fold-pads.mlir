// RUN: onnxc-opt --fold-pads %s | FileCheck %s

!scalar = !graph.tensor<[], f32>
!x = !graph.tensor<[n, 4, 8], f32>
!w = !graph.tensor<[4, 4, 3], f32>
!padded = !graph.tensor<[n, 4, 10], f32>
!longer = !graph.tensor<[n, 4, 12], f32>
!more = !graph.tensor<["n + 1", 4, 10], f32>
!batch = !graph.tensor<["n + 1", 4, 8], f32>

// CHECK-LABEL: @causal
// CHECK-NEXT: graph.conv %arg0, %arg1 {{.*}} low [2] high [0]
func.func @causal(%x: !x, %w: !w) -> !x {
  %fill = graph.constant [0.0] : <[], f32>
  %p = graph.pad constant %x, %fill low [0, 0, 2] high [0, 0, 0] : (!x, !scalar) -> !padded
  %y = graph.conv %p, %w strides [1] dilations [1] low [0] high [0] groups 1 : (!padded, !w) -> !x
  return %y : !x
}

// CHECK-LABEL: @keeps_another_fill
// CHECK: graph.pad
func.func @keeps_another_fill(%x: !x, %w: !w) -> !x {
  %fill = graph.constant [1.0] : <[], f32>
  %p = graph.pad constant %x, %fill low [0, 0, 2] high [0, 0, 0] : (!x, !scalar) -> !padded
  %y = graph.conv %p, %w strides [1] dilations [1] low [0] high [0] groups 1 : (!padded, !w) -> !x
  return %y : !x
}

// CHECK-LABEL: @keeps_a_reflection
// CHECK: graph.pad
func.func @keeps_a_reflection(%x: !x, %w: !w) -> !x {
  %fill = graph.constant [0.0] : <[], f32>
  %p = graph.pad reflect %x, %fill low [0, 0, 2] high [0, 0, 0] : (!x, !scalar) -> !padded
  %y = graph.conv %p, %w strides [1] dilations [1] low [0] high [0] groups 1 : (!padded, !w) -> !x
  return %y : !x
}

// CHECK-LABEL: @keeps_a_crop
// CHECK: graph.pad
func.func @keeps_a_crop(%x: !x, %w: !w) -> !x {
  %fill = graph.constant [0.0] : <[], f32>
  %p = graph.pad constant %x, %fill low [0, 0, 3] high [0, 0, -1] : (!x, !scalar) -> !padded
  %y = graph.conv %p, %w strides [1] dilations [1] low [0] high [0] groups 1 : (!padded, !w) -> !x
  return %y : !x
}

// CHECK-LABEL: @keeps_a_padded_batch
// CHECK: graph.pad
func.func @keeps_a_padded_batch(%x: !x, %w: !w) -> !batch {
  %fill = graph.constant [0.0] : <[], f32>
  %p = graph.pad constant %x, %fill low [1, 0, 2] high [0, 0, 0] : (!x, !scalar) -> !more
  %y = graph.conv %p, %w strides [1] dilations [1] low [0] high [0] groups 1 : (!more, !w) -> !batch
  return %y : !batch
}

// CHECK-LABEL: @keeps_before_a_transposed_convolution
// CHECK: graph.pad
func.func @keeps_before_a_transposed_convolution(%x: !x, %w: !w) -> !longer {
  %fill = graph.constant [0.0] : <[], f32>
  %p = graph.pad constant %x, %fill low [0, 0, 2] high [0, 0, 0] : (!x, !scalar) -> !padded
  %y = graph.conv transposed %p, %w strides [1] dilations [1] low [0] high [0] groups 1 : (!padded, !w) -> !longer
  return %y : !longer
}

// CHECK-LABEL: @into_a_pool
// CHECK-NEXT: graph.pool max %arg0 {{.*}} low [0, 0, 1]
func.func @into_a_pool(%x: !x) -> !x {
  %fill = graph.constant ["-inf"] : <[], f32>
  %p = graph.pad constant %x, %fill low [0, 0, 1] high [0, 0, 1] : (!x, !scalar) -> !padded
  %y = graph.pool max %p window [1, 1, 3] strides [1, 1, 1] dilations [1, 1, 1] low [0, 0, 0] : (!padded) -> !x
  return %y : !x
}

// CHECK-LABEL: @keeps_zeros_that_could_win
// CHECK: graph.pad
func.func @keeps_zeros_that_could_win(%x: !x) -> !x {
  %fill = graph.constant [0.0] : <[], f32>
  %p = graph.pad constant %x, %fill low [0, 0, 1] high [0, 0, 1] : (!x, !scalar) -> !padded
  %y = graph.pool max %p window [1, 1, 3] strides [1, 1, 1] dilations [1, 1, 1] low [0, 0, 0] : (!padded) -> !x
  return %y : !x
}
