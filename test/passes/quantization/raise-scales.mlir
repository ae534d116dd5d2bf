// RUN: onnxc-opt --pack-weights --raise-scales=precision=f16 %s | FileCheck %s
// RUN: onnxc-opt --pack-weights --raise-scales=precision=bf16 %s | FileCheck %s --check-prefix=WIDE

!x = !graph.tensor<[8, 2], f32>
!y = !graph.tensor<[8, 3], f32>
!w = !graph.tensor<[2, 3], f32>
!codes = !graph.tensor<[2, 3], i8>

// CHECK-LABEL: @takes_a_power_of_two_out_of_a_tiny_column
// CHECK: graph.constant [0.5, 0.0001, 0.0]
// CHECK-DAG: graph.matmul
// CHECK-DAG: graph.constant [1.0, 0.0625, 1.0]
// CHECK: graph.elementwise mul
// WIDE-LABEL: @takes_a_power_of_two_out_of_a_tiny_column
// WIDE: graph.matmul
// WIDE-NEXT: return
func.func @takes_a_power_of_two_out_of_a_tiny_column(%x: !x) -> !y {
  %codes = graph.constant [1, 2, 3, 4, 5, 6] : <[2, 3], i8>
  %s = graph.constant [0.5, 0.00000625, 0.0] : <[1, 3], f32>
  %scale = graph.broadcast %s : (!graph.tensor<[1, 3], f32>) -> !w
  %0 = graph.elementwise cast %codes : (!codes) -> !w
  %w = graph.elementwise mul %0, %scale : (!w, !w) -> !w
  %y = graph.matmul %x, %w : (!x, !w) -> !y
  return %y : !y
}

// CHECK-LABEL: @keeps_ordinary_scales
// CHECK: graph.matmul
// CHECK-NEXT: return
func.func @keeps_ordinary_scales(%x: !x) -> !y {
  %codes = graph.constant [1, 2, 3, 4, 5, 6] : <[2, 3], i8>
  %s = graph.constant [0.5, 0.0001, 0.0] : <[1, 3], f32>
  %scale = graph.broadcast %s : (!graph.tensor<[1, 3], f32>) -> !w
  %0 = graph.elementwise cast %codes : (!codes) -> !w
  %w = graph.elementwise mul %0, %scale : (!w, !w) -> !w
  %y = graph.matmul %x, %w : (!x, !w) -> !y
  return %y : !y
}
