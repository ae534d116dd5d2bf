// RUN: onnxc-opt --select-libraries='target=sm_80 prefer-libraries' %s | FileCheck %s --check-prefixes=CHECK,SM80
// RUN: onnxc-opt --select-libraries='target=sm_75 prefer-libraries' %s | FileCheck %s --check-prefixes=CHECK,SM75
// RUN: onnxc-opt --select-libraries='prefer-libraries disable=cudnn.conv:rank=2' %s | FileCheck %s --check-prefix=OFF

!x = !graph.tensor<[8, 16, 9, 9], f16>
!w = !graph.tensor<[16, 16, 3, 3], f16>
!bias = !graph.tensor<[1, 16, 1, 1], f16>
!m = !graph.tensor<[64, 64], bf16>
!i = !graph.tensor<[64, 64], i32>

// CHECK-LABEL: @takes_the_whole_epilogue
// CHECK: library.conv %arg0, %arg1 residual %arg2 bias {{.*}} activation relu
// CHECK-NEXT: return
// OFF: graph.conv {{.*}}switched off by --disable cudnn.conv:rank=2
func.func @takes_the_whole_epilogue(%x: !x, %w: !w, %residual: !x, %b: !bias) -> !x {
  %zero = graph.constant [0.0] : <[8, 16, 9, 9], f16>
  %c = graph.conv %x, %w strides [1, 1] dilations [1, 1] low [1, 1] high [1, 1] groups 1 : (!x, !w) -> !x
  %bias = graph.broadcast %b : (!bias) -> !x
  %biased = graph.elementwise add %c, %bias : (!x, !x) -> !x
  %sum = graph.elementwise add %biased, %residual : (!x, !x) -> !x
  %y = graph.elementwise max %sum, %zero : (!x, !x) -> !x
  return %y : !x
}

// CHECK-LABEL: @transposed_gives_up_its_bias
// CHECK: library.conv transposed %arg0, %arg1 activation none
// CHECK: elementwise add
func.func @transposed_gives_up_its_bias(%x: !x, %w: !w, %b: !bias) -> !x {
  %c = graph.conv transposed %x, %w strides [1, 1] dilations [1, 1] low [1, 1] high [1, 1] groups 1 : (!x, !w) -> !x
  %bias = graph.broadcast %b : (!bias) -> !x
  %y = graph.elementwise add %c, %bias : (!x, !x) -> !x
  return %y : !x
}

// CHECK-LABEL: @bfloat16_depends_on_the_target
// SM80: library.matmul
// SM75: graph.matmul {{.*}}bfloat16 needs sm_80
func.func @bfloat16_depends_on_the_target(%x: !m) -> !m {
  %y = graph.matmul %x, %x : (!m, !m) -> !m
  return %y : !m
}

// CHECK-LABEL: @integers_stay
// CHECK: graph.matmul {{.*}}it takes no int32
func.func @integers_stay(%x: !i) -> !i {
  %y = graph.matmul %x, %x : (!i, !i) -> !i
  return %y : !i
}

!heads = !graph.tensor<[2, 2, 64, 64], f16>

// A bias that is given may hide a whole row.
// CHECK-LABEL: @any_bias
// SM80: graph.attention {{.*}}gives zeros where the bias hides a whole row
func.func @any_bias(%q: !heads, %bias: !heads) -> !heads {
  %y = graph.attention %q, %q, %q bias %bias scale 0.5 : (!heads, !heads, !heads, !heads) -> !heads
  return %y : !heads
}
