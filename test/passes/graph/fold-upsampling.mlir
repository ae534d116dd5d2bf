// RUN: onnxc-opt --fold-upsampling %s | FileCheck %s

!small = !graph.tensor<[1, 1, 3], f16>
!large = !graph.tensor<[1, 1, 6], f16>
!index = !graph.tensor<[1, 1, 6], i64>
!w = !graph.tensor<[1, 1, 3], f16>

// CHECK-LABEL: @doubled
// CHECK: %[[W:.*]] = graph.constant [4.0, 6.0, 3.0, 1.0]
// CHECK: graph.conv transposed %arg0, %[[W]] strides [2] dilations [1] low [1] high [1]
func.func @doubled(%x: !small) -> !large {
  %i = graph.constant [0, 0, 1, 1, 2, 2] : !index
  %u = graph.gather %x[%i] [0, 1, -1] : (!small, !index) -> !large
  %w = graph.constant [1.0, 2.0, 4.0] : !w
  %y = graph.conv %u, %w strides [1] dilations [1] low [1] high [1] groups 1 : (!large, !w) -> !large
  return %y : !large
}

// CHECK-LABEL: @rounded_another_way
// CHECK-NOT: transposed
func.func @rounded_another_way(%x: !small) -> !large {
  %i = graph.constant [0, 1, 1, 2, 2, 2] : !index
  %u = graph.gather %x[%i] [0, 1, -1] : (!small, !index) -> !large
  %w = graph.constant [1.0, 2.0, 4.0] : !w
  %y = graph.conv %u, %w strides [1] dilations [1] low [1] high [1] groups 1 : (!large, !w) -> !large
  return %y : !large
}
