// RUN: onnxc-opt --align-biases %s | FileCheck %s

!x = !graph.tensor<[1, 1, 3, 16], f16>
!s = !graph.tensor<[1, 1, 3, 3], f16>
!i = !graph.tensor<[1, 1, 3, 3], i64>

// CHECK-LABEL: @a_lookup_becomes_a_table_with_aligned_rows
// CHECK: %[[TABLE:.*]] = graph.constant [1.0, 2.0, 2.0, 0.0, 0.0, 0.0, 0.0, 0.0, 4.0, {{.*}}<[1, 1, 3, 8], f16>
// CHECK-NEXT: %[[BIAS:.*]] = graph.slice %[[TABLE]]
// CHECK-NEXT: graph.attention {{.*}} bias %[[BIAS]]
func.func @a_lookup_becomes_a_table_with_aligned_rows(%x: !x) -> !x {
  %buckets = graph.constant [1.0, 2.0, 4.0] : <[3], f16>
  %at = graph.constant [0, 1, 1, 2, 0, 1, 2, 2, 0] : !i
  %bias = graph.gather %buckets[%at] [-1] : (!graph.tensor<[3], f16>, !i) -> !s
  %y = graph.attention %x, %x, %x bias %bias scale 0.5 : (!x, !x, !x, !s) -> !x
  return %y : !x
}

// CHECK-LABEL: @a_lookup_by_data_stays
// CHECK: %[[BIAS:.*]] = graph.gather
// CHECK-NEXT: graph.attention {{.*}} bias %[[BIAS]]
func.func @a_lookup_by_data_stays(%x: !x, %at: !i) -> !x {
  %buckets = graph.constant [1.0, 2.0, 4.0] : <[3], f16>
  %bias = graph.gather %buckets[%at] [-1] : (!graph.tensor<[3], f16>, !i) -> !s
  %y = graph.attention %x, %x, %x bias %bias scale 0.5 : (!x, !x, !x, !s) -> !x
  return %y : !x
}
