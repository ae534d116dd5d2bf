// RUN: onnxc-opt --split-statistics %s | FileCheck %s

!long = !graph.tensor<[2, 65536], f32>
!short = !graph.tensor<[2, 4096], f32>
!row = !graph.tensor<[2, 1], f32>

// CHECK-LABEL: @long_rows
// CHECK: graph.reduce add {{.*}}<[2, 1, 256, 256], f32>) -> !graph.tensor<[2, 1, 256, 1], f32>
// CHECK: graph.reduce add {{.*}}<[2, 1, 256, 256], f32>) -> !graph.tensor<[2, 1, 256, 1], f32>
// CHECK: graph.reduce add {{.*}}<[2, 1, 256, 1], f32>) -> !graph.tensor<[2, 1, 1, 1], f32>
func.func @long_rows(%x: !long, %mean: !row) -> !row {
  %means = graph.broadcast %mean : (!row) -> !long
  %centred = graph.elementwise sub %x, %means : (!long, !long) -> !long
  %squares = graph.elementwise mul %centred, %centred : (!long, !long) -> !long
  %y = graph.reduce add %squares [1] : (!long) -> !row
  return %y : !row
}

// CHECK-LABEL: @keeps_rows_that_fit_a_block
// CHECK-NOT: graph.reshape
// CHECK: return
func.func @keeps_rows_that_fit_a_block(%x: !short, %mean: !row) -> !row {
  %means = graph.broadcast %mean : (!row) -> !short
  %centred = graph.elementwise sub %x, %means : (!short, !short) -> !short
  %squares = graph.elementwise mul %centred, %centred : (!short, !short) -> !short
  %y = graph.reduce add %squares [1] : (!short) -> !row
  return %y : !row
}
