// RUN: onnxc-opt --store-codes %s | FileCheck %s

!one = !graph.tensor<[1], f32>
!x = !graph.tensor<[4], f32>
!codes = !graph.tensor<[4], i8>

// CHECK-LABEL: @saturates_in_one_step
// CHECK-NEXT: graph.elementwise saturate %arg0
// CHECK-NEXT: return
func.func @saturates_in_one_step(%x: !x) -> !codes {
  %l = graph.constant [-128.0] : <[1], f32>
  %h = graph.constant [127.0] : <[1], f32>
  %low = graph.broadcast %l : (!one) -> !x
  %high = graph.broadcast %h : (!one) -> !x
  %0 = graph.elementwise round %x : (!x) -> !x
  %1 = graph.elementwise max %0, %low : (!x, !x) -> !x
  %2 = graph.elementwise min %1, %high : (!x, !x) -> !x
  %3 = graph.elementwise cast %2 : (!x) -> !codes
  return %3 : !codes
}

// CHECK-LABEL: @keeps_a_narrower_range
// CHECK-NOT: saturate
func.func @keeps_a_narrower_range(%x: !x) -> !codes {
  %l = graph.constant [-127.0] : <[1], f32>
  %h = graph.constant [127.0] : <[1], f32>
  %low = graph.broadcast %l : (!one) -> !x
  %high = graph.broadcast %h : (!one) -> !x
  %0 = graph.elementwise round %x : (!x) -> !x
  %1 = graph.elementwise max %0, %low : (!x, !x) -> !x
  %2 = graph.elementwise min %1, %high : (!x, !x) -> !x
  %3 = graph.elementwise cast %2 : (!x) -> !codes
  return %3 : !codes
}

// CHECK-LABEL: @cancels_a_pair
// CHECK-NEXT: return %arg0
func.func @cancels_a_pair(%codes: !codes) -> !codes {
  %s = graph.constant [0.1] : <[1], f32>
  %scale = graph.broadcast %s : (!one) -> !x
  %0 = graph.elementwise cast %codes : (!codes) -> !x
  %1 = graph.elementwise mul %0, %scale : (!x, !x) -> !x
  %2 = graph.elementwise div %1, %scale : (!x, !x) -> !x
  %3 = graph.elementwise saturate %2 : (!x) -> !codes
  return %3 : !codes
}

// CHECK-LABEL: @keeps_a_change_of_scale
// CHECK: saturate
func.func @keeps_a_change_of_scale(%codes: !codes) -> !codes {
  %s = graph.constant [0.1] : <[1], f32>
  %t = graph.constant [0.2] : <[1], f32>
  %scale = graph.broadcast %s : (!one) -> !x
  %other = graph.broadcast %t : (!one) -> !x
  %0 = graph.elementwise cast %codes : (!codes) -> !x
  %1 = graph.elementwise mul %0, %scale : (!x, !x) -> !x
  %2 = graph.elementwise div %1, %other : (!x, !x) -> !x
  %3 = graph.elementwise saturate %2 : (!x) -> !codes
  return %3 : !codes
}
