// RUN: onnxc-opt --find-key-lengths %s | FileCheck %s

!q = !graph.tensor<[2, 4, 1, 16], f16>
!at = !graph.tensor<[2, 4, 1, 16], i64>
!cache = !graph.tensor<[2, 4, 900, 16], f16>
!row = !graph.tensor<[2, 1, 1, 900], f32>
!s = !graph.tensor<[2, 4, 1, 900], f32>

// CHECK-LABEL: @updated_cache
// CHECK: %[[CACHE:.*]] = graph.scatter %arg1[%arg2], %arg0
// CHECK: graph.reduce max %arg3 [3]
// CHECK: graph.attention %arg0, %[[CACHE]], %[[CACHE]] bias %{{[0-9]+}} lengths
func.func @updated_cache(%q: !q, %old: !cache, %at: !at, %row: !row) -> !q {
  %cache = graph.scatter %old[%at], %q : (!cache, !at, !q) -> !cache
  %bias = graph.broadcast %row : (!row) -> !s
  %y = graph.attention %q, %cache, %cache bias %bias scale 0.5 : (!q, !cache, !cache, !s) -> !q
  return %y : !q
}

// CHECK-LABEL: @leaves_keys_that_are_no_cache
// CHECK-NOT: lengths %
func.func @leaves_keys_that_are_no_cache(%q: !q, %keys: !cache, %row: !row) -> !q {
  %bias = graph.broadcast %row : (!row) -> !s
  %y = graph.attention %q, %keys, %keys bias %bias scale 0.5 : (!q, !cache, !cache, !s) -> !q
  return %y : !q
}

// CHECK-LABEL: @leaves_a_bias_for_each_head
// CHECK-NOT: lengths %
func.func @leaves_a_bias_for_each_head(%q: !q, %old: !cache, %at: !at, %bias: !s) -> !q {
  %cache = graph.scatter %old[%at], %q : (!cache, !at, !q) -> !cache
  %y = graph.attention %q, %cache, %cache bias %bias scale 0.5 : (!q, !cache, !cache, !s) -> !q
  return %y : !q
}
