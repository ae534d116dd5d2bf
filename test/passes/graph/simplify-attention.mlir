// RUN: onnxc-opt --simplify-attention %s | FileCheck %s

!x = !graph.tensor<[1, 2, 8, 16], f16>

// CHECK-LABEL: @takes_a_scale_of_the_query
// CHECK-NEXT: graph.attention %arg0, %arg1, %arg2 scale 2.5{{0*}}e-01
func.func @takes_a_scale_of_the_query(%q: !x, %k: !x, %v: !x) -> !x {
  %half = graph.constant [0.5] : <[1, 2, 8, 16], f16>
  %scaled = graph.elementwise mul %q, %half : (!x, !x) -> !x
  %y = graph.attention %scaled, %k, %v scale 0.5 : (!x, !x, !x) -> !x
  return %y : !x
}

// CHECK-LABEL: @keeps_a_scale_of_the_value
// CHECK: elementwise mul
func.func @keeps_a_scale_of_the_value(%q: !x, %k: !x, %v: !x) -> !x {
  %half = graph.constant [0.5] : <[1, 2, 8, 16], f16>
  %scaled = graph.elementwise mul %v, %half : (!x, !x) -> !x
  %y = graph.attention %q, %k, %scaled scale 0.5 : (!x, !x, !x) -> !x
  return %y : !x
}
