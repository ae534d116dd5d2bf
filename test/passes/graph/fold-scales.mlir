// RUN: onnxc-opt --fold-scales --fold-constants %s | FileCheck %s

!x = !graph.tensor<[8, 2], f32>
!w = !graph.tensor<[2, 2], f32>
!row = !graph.tensor<[1, 2], f32>

// CHECK-LABEL: @scales_the_columns
// CHECK-NEXT: graph.constant [2.0, 20.0, 6.0, 40.0]
// CHECK-NEXT: graph.matmul
// CHECK-NEXT: return
func.func @scales_the_columns(%x: !x) -> !x {
  %w = graph.constant [1.0, 2.0, 3.0, 4.0] : <[2, 2], f32>
  %s = graph.constant [2.0, 10.0] : <[1, 2], f32>
  %scale = graph.broadcast %s : (!row) -> !x
  %p = graph.matmul %x, %w : (!x, !w) -> !x
  %y = graph.elementwise mul %p, %scale : (!x, !x) -> !x
  return %y : !x
}

// CHECK-LABEL: @keeps_an_infinite_scale
// CHECK: graph.matmul
// CHECK: elementwise mul
func.func @keeps_an_infinite_scale(%x: !x) -> !x {
  %w = graph.constant [1.0, 2.0, 3.0, 4.0] : <[2, 2], f32>
  %s = graph.constant [2.0, "inf"] : <[1, 2], f32>
  %scale = graph.broadcast %s : (!row) -> !x
  %p = graph.matmul %x, %w : (!x, !w) -> !x
  %y = graph.elementwise mul %p, %scale : (!x, !x) -> !x
  return %y : !x
}

// CHECK-LABEL: @keeps_a_shared_result
// CHECK: graph.matmul
// CHECK: elementwise mul
func.func @keeps_a_shared_result(%x: !x) -> (!x, !x) {
  %w = graph.constant [1.0, 2.0, 3.0, 4.0] : <[2, 2], f32>
  %s = graph.constant [2.0, 10.0] : <[1, 2], f32>
  %scale = graph.broadcast %s : (!row) -> !x
  %p = graph.matmul %x, %w : (!x, !w) -> !x
  %y = graph.elementwise mul %p, %scale : (!x, !x) -> !x
  return %y, %p : !x, !x
}
