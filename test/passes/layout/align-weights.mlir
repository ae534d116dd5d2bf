// RUN: onnxc-opt --align-weights %s | FileCheck %s

!w = !graph.tensor<[264, 16], f16>

// CHECK-LABEL: @rows_start_on_lines
// CHECK: %[[PADDED:.*]] = graph.constant {{.*}}<[320, 16], f16>
// CHECK-NEXT: %[[WEIGHTS:.*]] = graph.slice %[[PADDED]]
// CHECK-NEXT: graph.matmul %{{.*}}, %[[WEIGHTS]]
func.func @rows_start_on_lines(%x: !graph.tensor<[64, 264], f16>) -> !graph.tensor<[64, 16], f16> {
  %w = graph.constant [1.0] : !w
  %y = graph.matmul %x, %w : (!graph.tensor<[64, 264], f16>, !w) -> !graph.tensor<[64, 16], f16>
  return %y : !graph.tensor<[64, 16], f16>
}

// A GEMV reads its matrix from end to end.
// CHECK-LABEL: @few_rows_need_no_padding
// CHECK-NOT: graph.slice
func.func @few_rows_need_no_padding(%x: !graph.tensor<[2, 264], f16>) -> !graph.tensor<[2, 16], f16> {
  %w = graph.constant [1.0] : !w
  %y = graph.matmul %x, %w : (!graph.tensor<[2, 264], f16>, !w) -> !graph.tensor<[2, 16], f16>
  return %y : !graph.tensor<[2, 16], f16>
}
