// RUN: onnxc-opt --move-norms %s | FileCheck %s

!x = !graph.tensor<[16, 32], f16>
!wide = !graph.tensor<[16, 32], f32>
!each = !graph.tensor<[16, 1], f32>
!w = !graph.tensor<[32, 32], f16>

// CHECK-LABEL: @scales_after_the_product
// CHECK: %[[X:.*]] = graph.matmul
// CHECK: %[[P:.*]] = graph.matmul %[[X]], {{.*}} {graph.sums_squares}
// CHECK: %[[WIDE:.*]] = graph.elementwise convert %[[P]]
// CHECK: graph.elementwise mul %[[WIDE]]
func.func @scales_after_the_product(%in: !x, %first: !w) -> !x {
  %x = graph.matmul %in, %first : (!x, !w) -> !x
  %wide = graph.elementwise convert %x : (!x) -> !wide
  %square = graph.elementwise mul %wide, %wide : (!wide, !wide) -> !wide
  %sum = graph.reduce add %square [1] : (!wide) -> !each
  %root = graph.elementwise rsqrt %sum : (!each) -> !each
  %scale = graph.broadcast %root : (!each) -> !wide
  %scaled = graph.elementwise mul %wide, %scale : (!wide, !wide) -> !wide
  %n = graph.elementwise convert %scaled : (!wide) -> !x
  %w = graph.constant [0.5] : <[32, 32], f16>
  %y = graph.matmul %n, %w : (!x, !w) -> !x
  return %y : !x
}

// The product would only start later, since no kernel comes before the norm's.
// CHECK-LABEL: @keeps_the_norm_of_an_input
// CHECK-NOT: sums_squares
func.func @keeps_the_norm_of_an_input(%x: !x) -> !x {
  %wide = graph.elementwise convert %x : (!x) -> !wide
  %square = graph.elementwise mul %wide, %wide : (!wide, !wide) -> !wide
  %sum = graph.reduce add %square [1] : (!wide) -> !each
  %root = graph.elementwise rsqrt %sum : (!each) -> !each
  %scale = graph.broadcast %root : (!each) -> !wide
  %scaled = graph.elementwise mul %wide, %scale : (!wide, !wide) -> !wide
  %n = graph.elementwise convert %scaled : (!wide) -> !x
  %w = graph.constant [0.5] : <[32, 32], f16>
  %y = graph.matmul %n, %w : (!x, !w) -> !x
  return %y : !x
}

// CHECK-LABEL: @keeps_a_norm_that_is_stored
// CHECK-NOT: sums_squares
func.func @keeps_a_norm_that_is_stored(%in: !x, %first: !w) -> (!x, !x) {
  %x = graph.matmul %in, %first : (!x, !w) -> !x
  %wide = graph.elementwise convert %x : (!x) -> !wide
  %square = graph.elementwise mul %wide, %wide : (!wide, !wide) -> !wide
  %sum = graph.reduce add %square [1] : (!wide) -> !each
  %root = graph.elementwise rsqrt %sum : (!each) -> !each
  %scale = graph.broadcast %root : (!each) -> !wide
  %scaled = graph.elementwise mul %wide, %scale : (!wide, !wide) -> !wide
  %n = graph.elementwise convert %scaled : (!wide) -> !x
  %w = graph.constant [0.5] : <[32, 32], f16>
  %y = graph.matmul %n, %w : (!x, !w) -> !x
  return %y, %n : !x, !x
}
