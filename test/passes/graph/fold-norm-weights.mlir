// RUN: onnxc-opt --fold-norm-weights=precision=f16 %s | FileCheck %s
// RUN: onnxc-opt --fold-norm-weights %s | FileCheck %s --check-prefix=F32

!x = !graph.tensor<[16, 32], f32>
!each = !graph.tensor<[16, 1], f32>
!row = !graph.tensor<[1, 32], f32>
!w = !graph.tensor<[32, 32], f32>

// The gain of 3 is 4 times 0.75.
// CHECK-LABEL: @scales_the_rows_of_the_weight
// CHECK: graph.constant [4.0]
// CHECK: %[[W:.*]] = graph.constant [0.375]
// CHECK-NEXT: graph.matmul %{{.*}}, %[[W]]
// F32-NOT: [0.375]
func.func @scales_the_rows_of_the_weight(%in: !x, %first: !w) -> !x {
  %x = graph.matmul %in, %first : (!x, !w) -> !x
  %square = graph.elementwise mul %x, %x : (!x, !x) -> !x
  %sum = graph.reduce add %square [1] : (!x) -> !each
  %root = graph.elementwise rsqrt %sum : (!each) -> !each
  %scale = graph.broadcast %root : (!each) -> !x
  %n = graph.elementwise mul %x, %scale : (!x, !x) -> !x
  %g = graph.constant [3.0] : <[1, 32], f32>
  %gain = graph.broadcast %g : (!row) -> !x
  %gained = graph.elementwise mul %n, %gain : (!x, !x) -> !x
  %w = graph.constant [0.5] : <[32, 32], f32>
  %y = graph.matmul %gained, %w : (!x, !w) -> !x
  return %y : !x
}

// CHECK-LABEL: @keeps_a_gain_of_zero
// CHECK: graph.constant [0.5]
func.func @keeps_a_gain_of_zero(%in: !x, %first: !w) -> !x {
  %x = graph.matmul %in, %first : (!x, !w) -> !x
  %square = graph.elementwise mul %x, %x : (!x, !x) -> !x
  %sum = graph.reduce add %square [1] : (!x) -> !each
  %root = graph.elementwise rsqrt %sum : (!each) -> !each
  %scale = graph.broadcast %root : (!each) -> !x
  %n = graph.elementwise mul %x, %scale : (!x, !x) -> !x
  %g = graph.constant [0.0] : <[1, 32], f32>
  %gain = graph.broadcast %g : (!row) -> !x
  %gained = graph.elementwise mul %n, %gain : (!x, !x) -> !x
  %w = graph.constant [0.5] : <[32, 32], f32>
  %y = graph.matmul %gained, %w : (!x, !w) -> !x
  return %y : !x
}
