// RUN: onnxc-opt --pack-weights %s | FileCheck %s

!x = !graph.tensor<[8, 2], f32>
!y = !graph.tensor<[8, 3], f32>
!w = !graph.tensor<[2, 3], f32>
!codes = !graph.tensor<[2, 3], i8>

// CHECK-LABEL: @puts_a_columns_codes_side_by_side
// CHECK: graph.constant [1, 4, 2, 5, 3, 6] : <[3, 1, 2], i8>
// CHECK: graph.transpose
// CHECK-NEXT: graph.matmul
func.func @puts_a_columns_codes_side_by_side(%x: !x) -> !y {
  %codes = graph.constant [1, 2, 3, 4, 5, 6] : <[2, 3], i8>
  %s = graph.constant [0.5, 0.25, 2.0] : <[1, 3], f32>
  %scale = graph.broadcast %s : (!graph.tensor<[1, 3], f32>) -> !w
  %0 = graph.elementwise cast %codes : (!codes) -> !w
  %w = graph.elementwise mul %0, %scale : (!w, !w) -> !w
  %y = graph.matmul %x, %w : (!x, !w) -> !y
  return %y : !y
}

// CHECK-LABEL: @keeps_scales_that_vary_along_the_terms
// CHECK-NOT: graph.transpose
func.func @keeps_scales_that_vary_along_the_terms(%x: !x) -> !y {
  %codes = graph.constant [1, 2, 3, 4, 5, 6] : <[2, 3], i8>
  %s = graph.constant [0.5, 0.25] : <[2, 1], f32>
  %scale = graph.broadcast %s : (!graph.tensor<[2, 1], f32>) -> !w
  %0 = graph.elementwise cast %codes : (!codes) -> !w
  %w = graph.elementwise mul %0, %scale : (!w, !w) -> !w
  %y = graph.matmul %x, %w : (!x, !w) -> !y
  return %y : !y
}
