// RUN: onnxc-opt --multiply-codes %s | FileCheck %s

!one = !graph.tensor<[1, 1], f32>
!x = !graph.tensor<[2, 16], f32>
!codes = !graph.tensor<[2, 16], i8>
!w = !graph.tensor<[16, 2], f32>
!weight = !graph.tensor<[16, 2], i8>
!y = !graph.tensor<[2, 2], f32>

// CHECK-LABEL: @scales_after_the_product
// CHECK: %[[SUMS:.*]] = graph.matmul %arg0, %{{.*}} codes int8 {{.*}} -> !graph.tensor<[2, 2], i32>
// CHECK: %[[REAL:.*]] = graph.elementwise cast %[[SUMS]]
// CHECK: graph.elementwise mul %[[REAL]]
func.func @scales_after_the_product(%codes: !codes) -> !y {
  %s = graph.constant [0.1] : <[1, 1], f32>
  %scale = graph.broadcast %s : (!one) -> !x
  %weight = graph.constant [-3, -2, -1, 0, 1, 2, 3, -3, -2, -1, 0, 1, 2, 3, -3, -2, -1, 0, 1, 2, 3, -3, -2, -1, 0, 1, 2, 3, -3, -2, -1, 0] : <[16, 2], i8>
  %0 = graph.elementwise cast %codes : (!codes) -> !x
  %x = graph.elementwise mul %0, %scale : (!x, !x) -> !x
  %1 = graph.elementwise cast %weight : (!weight) -> !w
  %step = graph.broadcast %s : (!one) -> !w
  %w = graph.elementwise mul %1, %step : (!w, !w) -> !w
  %y = graph.matmul %x, %w : (!x, !w) -> !y
  return %y : !y
}

// CHECK-LABEL: @keeps_scales_that_vary_along_the_terms
// CHECK-NOT: codes int8
func.func @keeps_scales_that_vary_along_the_terms(%codes: !codes) -> !y {
  %s = graph.constant [0.1] : <[1, 1], f32>
  %scale = graph.broadcast %s : (!one) -> !x
  %t = graph.constant [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0] : <[16, 1], f32>
  %by_term = graph.broadcast %t : (!graph.tensor<[16, 1], f32>) -> !w
  %weight = graph.constant [-3, -2, -1, 0, 1, 2, 3, -3, -2, -1, 0, 1, 2, 3, -3, -2, -1, 0, 1, 2, 3, -3, -2, -1, 0, 1, 2, 3, -3, -2, -1, 0] : <[16, 2], i8>
  %0 = graph.elementwise cast %codes : (!codes) -> !x
  %x = graph.elementwise mul %0, %scale : (!x, !x) -> !x
  %1 = graph.elementwise cast %weight : (!weight) -> !w
  %w = graph.elementwise mul %1, %by_term : (!w, !w) -> !w
  %y = graph.matmul %x, %w : (!x, !w) -> !y
  return %y : !y
}
