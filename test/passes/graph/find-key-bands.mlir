// RUN: onnxc-opt --find-key-bands %s | FileCheck %s

!x = !graph.tensor<[1, 1, 256, 16], f16>
!s = !graph.tensor<[1, 1, 256, 256], f32>
!i = !graph.tensor<[1, 1, 256, 256], i64>
!m = !graph.tensor<[1, 1, 256, 256], i1>
!line = !graph.tensor<[256], i64>
!column = !graph.tensor<[1, 1, 256, 1], i64>

// CHECK-LABEL: @causal
// CHECK-NEXT: graph.attention %arg0, %arg0, %arg0 latest 0 scale
func.func @causal(%x: !x) -> !x {
  %iota = graph.iota : !line
  %column = graph.reshape %iota : (!line) -> !column
  %query = graph.broadcast %column : (!column) -> !i
  %key = graph.transpose %query [0, 1, 3, 2] : (!i) -> !i
  %open = graph.elementwise le %key, %query : (!i, !i) -> !m
  %zero = graph.constant [0.0] : <[1, 1, 256, 256], f32>
  %fill = graph.constant [-3.0e38] : <[1, 1, 256, 256], f32>
  %bias = graph.elementwise select %open, %zero, %fill : (!m, !s, !s) -> !s
  %y = graph.attention %x, %x, %x bias %bias scale 0.5 : (!x, !x, !x, !s) -> !x
  return %y : !x
}

// The first query would see no key, and so attends to all.
// CHECK-LABEL: @keeps_a_finite_fill_that_hides_a_whole_row
// CHECK: graph.attention %arg0, %arg0, %arg0 bias %{{[0-9]+}} scale
func.func @keeps_a_finite_fill_that_hides_a_whole_row(%x: !x) -> !x {
  %iota = graph.iota : !line
  %column = graph.reshape %iota : (!line) -> !column
  %query = graph.broadcast %column : (!column) -> !i
  %key = graph.transpose %query [0, 1, 3, 2] : (!i) -> !i
  %open = graph.elementwise lt %key, %query : (!i, !i) -> !m
  %zero = graph.constant [0.0] : <[1, 1, 256, 256], f32>
  %fill = graph.constant [-3.0e38] : <[1, 1, 256, 256], f32>
  %bias = graph.elementwise select %open, %zero, %fill : (!m, !s, !s) -> !s
  %y = graph.attention %x, %x, %x bias %bias scale 0.5 : (!x, !x, !x, !s) -> !x
  return %y : !x
}
