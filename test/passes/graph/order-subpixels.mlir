// RUN: onnxc-opt --order-subpixels --fold-constants %s | FileCheck %s

!x = !graph.tensor<[1, 1, 5], f16>
!w = !graph.tensor<[16, 1, 1], f16>
!c = !graph.tensor<[1, 16, 5], f16>
!apart = !graph.tensor<[1, 8, 2, 5], f16>
!y = !graph.tensor<[1, 8, 5, 2], f16>

// CHECK-LABEL: @subpixels_go_outermost
// CHECK: graph.constant [0.0, 2.0, 4.0, 6.0, 8.0, 10.0, 12.0, 14.0, 1.0, 3.0,
// CHECK: graph.reshape {{.*}} -> !graph.tensor<[1, 2, 8, 5], f16>
// CHECK: graph.transpose %{{[0-9]+}} [0, 2, 3, 1]
func.func @subpixels_go_outermost(%x: !x) -> !y {
  %w = graph.constant [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0] : !w
  %c = graph.conv %x, %w strides [1] dilations [1] low [0] high [0] groups 1 : (!x, !w) -> !c
  %t = graph.elementwise tanh %c : (!c) -> !c
  %a = graph.reshape %t : (!c) -> !apart
  %y = graph.transpose %a [0, 1, 3, 2] : (!apart) -> !y
  return %y : !y
}

// CHECK-LABEL: @a_shared_convolution_stays
// CHECK: graph.transpose %{{[0-9]+}} [0, 1, 3, 2]
func.func @a_shared_convolution_stays(%x: !x) -> (!y, !c) {
  %w = graph.constant elided : !w
  %c = graph.conv %x, %w strides [1] dilations [1] low [0] high [0] groups 1 : (!x, !w) -> !c
  %a = graph.reshape %c : (!c) -> !apart
  %y = graph.transpose %a [0, 1, 3, 2] : (!apart) -> !y
  return %y, %c : !y, !c
}

// CHECK-LABEL: @so_does_one_that_meets_another_tensor
// CHECK: graph.transpose %{{[0-9]+}} [0, 1, 3, 2]
func.func @so_does_one_that_meets_another_tensor(%x: !x, %other: !c) -> !y {
  %w = graph.constant elided : !w
  %c = graph.conv %x, %w strides [1] dilations [1] low [0] high [0] groups 1 : (!x, !w) -> !c
  %s = graph.elementwise add %c, %other : (!c, !c) -> !c
  %a = graph.reshape %s : (!c) -> !apart
  %y = graph.transpose %a [0, 1, 3, 2] : (!apart) -> !y
  return %y : !y
}
