// RUN: onnxc-opt --select-libraries=target=sm_90 %s | FileCheck %s --check-prefixes=CHECK,SM90
// RUN: onnxc-opt --select-libraries=target=sm_80 %s | FileCheck %s --check-prefixes=CHECK,LIBRARY,SM80
// RUN: onnxc-opt --select-libraries='target=sm_90 prefer-libraries' %s | FileCheck %s --check-prefixes=CHECK,LIBRARY,ALWAYS

!rows = !graph.tensor<[1024, 512], f16>
!small = !graph.tensor<[512, 512], f16>
!wide = !graph.tensor<[512, 4096], f16>
!result = !graph.tensor<[1024, 4096], f16>
!any = !graph.tensor<[n, 512], f16>
!heads = !graph.tensor<[1, 8, 1024, 128], f16>

// CHECK-LABEL: @small_product
// SM90: graph.matmul {{.*}}the cost model expects a generated kernel to be faster
// LIBRARY: library.matmul
func.func @small_product(%x: !rows, %w: !small) -> !rows {
  %y = graph.matmul %x, %w : (!rows, !small) -> !rows
  return %y : !rows
}

// CHECK-LABEL: @large_product_of_two_inputs
// CHECK: library.matmul
func.func @large_product_of_two_inputs(%x: !rows, %w: !wide) -> !result {
  %y = graph.matmul %x, %w : (!rows, !wide) -> !result
  return %y : !result
}

// CHECK-LABEL: @large_layer
// SM90: graph.matmul
// LIBRARY: library.matmul
func.func @large_layer(%x: !rows) -> !result {
  %w = graph.constant elided : <[512, 4096], f16>
  %y = graph.matmul %x, %w : (!rows, !wide) -> !result
  return %y : !result
}

// CHECK-LABEL: @fusion_pays_for_few_rows
// SM90: graph.matmul
// SM80: library.matmul {{.*}}is passed over if n <= {{[1-9][0-9]+}}
// ALWAYS-NOT: passed over
func.func @fusion_pays_for_few_rows(%x: !any) -> !any {
  %w = graph.constant elided : <[512, 512], f16>
  %p = graph.matmul %x, %w : (!any, !small) -> !any
  %y = graph.elementwise tanh %p : (!any) -> !any
  return %y : !any
}

// CHECK-LABEL: @attention
// SM90: graph.attention
// LIBRARY: library.attention
func.func @attention(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %y = graph.attention %q, %k, %v scale 0.5 : (!heads, !heads, !heads) -> !heads
  return %y : !heads
}

!twenty = !graph.tensor<[8, 20, 14, 14], f16>

// CHECK-LABEL: @small_groups_that_fill_no_pack
// SM90: graph.conv {{.*}}small groups one by one
// ALWAYS: library.conv
func.func @small_groups_that_fill_no_pack(%x: !twenty, %w: !graph.tensor<[20, 4, 3, 3], f16>) -> !twenty {
  %y = graph.conv %x, %w strides [1, 1] dilations [1, 1] low [1, 1] high [1, 1] groups 5 : (!twenty, !graph.tensor<[20, 4, 3, 3], f16>) -> !twenty
  return %y : !twenty
}
