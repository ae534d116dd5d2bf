// RUN: onnxc-opt --simplify-arithmetic %s | FileCheck %s

!x = !graph.tensor<[4], f32>
!i = !graph.tensor<[4], i32>

// CHECK-LABEL: @times_one
// CHECK-NEXT: return %arg0
func.func @times_one(%x: !x) -> !x {
  %c = graph.constant [1.0] : <[4], f32>
  %y = graph.elementwise mul %x, %c : (!x, !x) -> !x
  return %y : !x
}

// CHECK-LABEL: @integer_plus_zero
// CHECK-NEXT: return %arg0
func.func @integer_plus_zero(%x: !i) -> !i {
  %c = graph.constant [0] : <[4], i32>
  %y = graph.elementwise add %x, %c : (!i, !i) -> !i
  return %y : !i
}

// CHECK-LABEL: @square
// CHECK-NEXT: mul %arg0, %arg0
func.func @square(%x: !x) -> !x {
  %c = graph.constant [2.0] : <[4], f32>
  %y = graph.elementwise pow %x, %c : (!x, !x) -> !x
  return %y : !x
}

// -0 + 0 is +0.
// CHECK-LABEL: @keeps_plus_zero
// CHECK: elementwise add
func.func @keeps_plus_zero(%x: !x) -> !x {
  %c = graph.constant [0.0] : <[4], f32>
  %y = graph.elementwise add %x, %c : (!x, !x) -> !x
  return %y : !x
}

// NaN * 0 is NaN.
// CHECK-LABEL: @keeps_times_zero
// CHECK: elementwise mul
func.func @keeps_times_zero(%x: !x) -> !x {
  %c = graph.constant [0.0] : <[4], f32>
  %y = graph.elementwise mul %x, %c : (!x, !x) -> !x
  return %y : !x
}

// CHECK-LABEL: @keeps_a_cast_that_truncates
// CHECK-COUNT-2: elementwise cast
func.func @keeps_a_cast_that_truncates(%x: !x) -> !x {
  %i = graph.elementwise cast %x : (!x) -> !i
  %y = graph.elementwise cast %i : (!i) -> !x
  return %y : !x
}

!positions = !graph.tensor<[n], i64>
!mask = !graph.tensor<[n], i1>

// CHECK-LABEL: @positions_are_not_negative
// CHECK: constant [1]
// CHECK-NOT: elementwise
func.func @positions_are_not_negative(%x: !positions) -> !mask {
  %i = graph.iota : <[n], i64>
  %c = graph.constant [0] : <[1], i64>
  %zero = graph.broadcast %c : (!graph.tensor<[1], i64>) -> !positions
  %y = graph.elementwise le %zero, %i : (!positions, !positions) -> !mask
  return %y : !mask
}

// CHECK-LABEL: @no_position_is_past_the_last
// CHECK: constant [0]
// CHECK-NOT: elementwise
func.func @no_position_is_past_the_last(%x: !positions) -> !mask {
  %i = graph.iota : <[n], i64>
  %s = graph.sizes ["n - 1"] : <[1], i64>
  %last = graph.broadcast %s : (!graph.tensor<[1], i64>) -> !positions
  %y = graph.elementwise lt %last, %i : (!positions, !positions) -> !mask
  return %y : !mask
}

// CHECK-LABEL: @keeps_comparisons_that_one_position_decides
// CHECK: elementwise lt
// CHECK: elementwise le
func.func @keeps_comparisons_that_one_position_decides(%x: !positions) -> (!mask, !mask) {
  %i = graph.iota : <[n], i64>
  %c = graph.constant [0] : <[1], i64>
  %zero = graph.broadcast %c : (!graph.tensor<[1], i64>) -> !positions
  %s = graph.sizes ["n - 1"] : <[1], i64>
  %last = graph.broadcast %s : (!graph.tensor<[1], i64>) -> !positions
  %y = graph.elementwise lt %zero, %i : (!positions, !positions) -> !mask
  %z = graph.elementwise le %last, %i : (!positions, !positions) -> !mask
  return %y, %z : !mask, !mask
}
