// RUN: onnxc-opt --normalize-matmuls %s | FileCheck %s

!x = !graph.tensor<[n, 5, 8], f32>
!one = !graph.tensor<[1, 8, 8], f32>
!each = !graph.tensor<[n, 8, 8], f32>

// CHECK-LABEL: @one_weight_for_all_batches
// CHECK: graph.matmul {{.*}} -> !graph.tensor<["{{n ?\* ?5|5 ?\* ?n}}", 8], f32>
func.func @one_weight_for_all_batches(%x: !x, %w: !one) -> !x {
  %all = graph.broadcast %w : (!one) -> !each
  %y = graph.matmul %x, %all : (!x, !each) -> !x
  return %y : !x
}

// CHECK-LABEL: @keeps_a_weight_for_each
// CHECK-NEXT: graph.matmul %arg0, %arg1
func.func @keeps_a_weight_for_each(%x: !x, %w: !each) -> !x {
  %y = graph.matmul %x, %w : (!x, !each) -> !x
  return %y : !x
}
