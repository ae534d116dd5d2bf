// RUN: onnxc-opt --fold-constants %s | FileCheck %s

!x = !graph.tensor<[2], f32>
!bytes = !graph.tensor<[1024, 1024], i8>
!floats = !graph.tensor<[1024, 1024], f32>

// CHECK-LABEL: @folds
// CHECK-NEXT: graph.constant [4.0, 9.0]
// CHECK-NEXT: return
func.func @folds() -> !x {
  %c = graph.constant [2.0, 3.0] : <[2], f32>
  %y = graph.elementwise mul %c, %c : (!x, !x) -> !x
  return %y : !x
}

// CHECK-LABEL: @keeps_a_quantized_weight_small
// CHECK: elementwise cast
func.func @keeps_a_quantized_weight_small() -> !floats {
  %w = graph.constant elided : <[1024, 1024], i8>
  %y = graph.elementwise cast %w : (!bytes) -> !floats
  return %y : !floats
}

// CHECK-LABEL: @flags_that_all_hold_are_one
// CHECK-NEXT: graph.constant {{.*}} : <[1], i1>
// CHECK-NEXT: graph.broadcast
func.func @flags_that_all_hold_are_one() -> !graph.tensor<[2000], i1> {
  %at = graph.iota : !graph.tensor<[2000], i64>
  %zero = graph.constant [0] : <[2000], i64>
  %y = graph.elementwise le %zero, %at : (!graph.tensor<[2000], i64>, !graph.tensor<[2000], i64>) -> !graph.tensor<[2000], i1>
  return %y : !graph.tensor<[2000], i1>
}
