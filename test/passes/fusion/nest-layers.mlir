// RUN: onnxc-opt --nest-layers %s | FileCheck %s

!image = !graph.tensor<[2, 64, 9], f32>
!pooled = !graph.tensor<[2, 64, 1], f32>
!wide = !graph.tensor<[2, 64], f32>
!narrow = !graph.tensor<[2, 8], f32>
!squeeze = !graph.tensor<[64, 8], f32>
!excite = !graph.tensor<[8, 64], f32>
!square = !graph.tensor<[64, 64], f32>

// CHECK-LABEL: @squeeze_and_excite
// CHECK: graph.matmul {{.*}} {layout.nested}
// CHECK: graph.elementwise tanh {{.*}} {layout.nested}
// CHECK: graph.matmul {{.*}} {layout.follows_nested}
func.func @squeeze_and_excite(%x: !image) -> !wide {
  %first = graph.constant [1.0] : <[64, 8], f32>
  %second = graph.constant [2.0] : <[8, 64], f32>
  %sum = graph.reduce add %x [2] : (!image) -> !pooled
  %v = graph.reshape %sum : (!pooled) -> !wide
  %s = graph.matmul %v, %first : (!wide, !squeeze) -> !narrow
  %h = graph.elementwise tanh %s : (!narrow) -> !narrow
  %y = graph.matmul %h, %second : (!narrow, !excite) -> !wide
  return %y : !wide
}

// CHECK-LABEL: @the_squeeze_has_another_use
// CHECK-NOT: layout.
func.func @the_squeeze_has_another_use(%x: !image) -> (!wide, !narrow) {
  %first = graph.constant [1.0] : <[64, 8], f32>
  %second = graph.constant [2.0] : <[8, 64], f32>
  %sum = graph.reduce add %x [2] : (!image) -> !pooled
  %v = graph.reshape %sum : (!pooled) -> !wide
  %s = graph.matmul %v, %first : (!wide, !squeeze) -> !narrow
  %h = graph.elementwise tanh %s : (!narrow) -> !narrow
  %y = graph.matmul %h, %second : (!narrow, !excite) -> !wide
  return %y, %s : !wide, !narrow
}

// CHECK-LABEL: @nothing_is_squeezed
// CHECK-NOT: layout.
func.func @nothing_is_squeezed(%x: !image) -> !wide {
  %w = graph.constant [1.0] : <[64, 64], f32>
  %sum = graph.reduce add %x [2] : (!image) -> !pooled
  %v = graph.reshape %sum : (!pooled) -> !wide
  %s = graph.matmul %v, %w : (!wide, !square) -> !wide
  %y = graph.matmul %s, %w : (!wide, !square) -> !wide
  return %y : !wide
}
