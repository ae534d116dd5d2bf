// RUN: onnxc-opt --merge-duplicates --mlir-print-debuginfo --mlir-print-local-scope %s | FileCheck %s

!x = !graph.tensor<[4], f32>

// CHECK-LABEL: @merges_and_keeps_both_names
// CHECK-NEXT: elementwise sub %arg0, %arg1 {{.*}}"first", "second"
// CHECK-NEXT: elementwise sub %arg1, %arg0
// CHECK-NEXT: return %0, %0, %1
func.func @merges_and_keeps_both_names(%x: !x, %y: !x) -> (!x, !x, !x) {
  %a = graph.elementwise sub %x, %y : (!x, !x) -> !x loc("first")
  %b = graph.elementwise sub %x, %y : (!x, !x) -> !x loc("second")
  %swapped = graph.elementwise sub %y, %x : (!x, !x) -> !x
  %dead = graph.elementwise exp %x : (!x) -> !x
  return %a, %b, %swapped : !x, !x, !x
}
