// RUN: onnxc-opt --merge-siblings %s | FileCheck %s

!x = !graph.tensor<[64, 16], f16>
!w = !graph.tensor<[16, 16], f16>
!row = !graph.tensor<[1, 16], f16>

// CHECK-LABEL: @merges
// CHECK: graph.matmul {{.*}} -> !graph.tensor<[64, 32], f16>
// CHECK-NEXT: graph.slice {{.*}} from [0, 0]
// CHECK-NEXT: graph.slice {{.*}} from [0, 16]
func.func @merges(%x: !x) -> (!x, !x) {
  %a = graph.constant elided : <[16, 16], f16>
  %b = graph.constant elided : <[16, 16], f16>
  %q = graph.matmul %x, %a : (!x, !w) -> !x
  %k = graph.matmul %x, %b : (!x, !w) -> !x
  return %q, %k : !x, !x
}

// CHECK-LABEL: @keeps_the_gate_of_one_row
// CHECK-COUNT-2: graph.matmul
func.func @keeps_the_gate_of_one_row(%x: !row) -> !row {
  %a = graph.constant elided : <[16, 16], f16>
  %b = graph.constant elided : <[16, 16], f16>
  %gate = graph.matmul %x, %a : (!row, !w) -> !row
  %up = graph.matmul %x, %b : (!row, !w) -> !row
  %y = graph.elementwise mul %gate, %up : (!row, !row) -> !row
  return %y : !row
}

!codes = !graph.tensor<[2, 2], ui8>
!wide = !graph.tensor<[2, 2], f16>
!pairs = !graph.tensor<[64, 2], f16>

// CHECK-LABEL: @stacks_quantized_weights_as_codes
// CHECK: graph.constant [1, 2, 3, 4, 5, 6, 7, 8] : <[4, 2], ui8>
// CHECK: graph.matmul {{.*}} -> !graph.tensor<[64, 4], f16>
// CHECK-NOT: graph.matmul
func.func @stacks_quantized_weights_as_codes(%x: !pairs) -> (!pairs, !pairs) {
  %a = graph.constant [1, 2, 3, 4] : <[2, 2], ui8>
  %b = graph.constant [5, 6, 7, 8] : <[2, 2], ui8>
  %wideA = graph.elementwise cast %a : (!codes) -> !wide
  %wideB = graph.elementwise cast %b : (!codes) -> !wide
  %forQ = graph.transpose %wideA [1, 0] : (!wide) -> !wide
  %forK = graph.transpose %wideB [1, 0] : (!wide) -> !wide
  %q = graph.matmul %x, %forQ : (!pairs, !wide) -> !pairs
  %k = graph.matmul %x, %forK : (!pairs, !wide) -> !pairs
  return %q, %k : !pairs, !pairs
}
