// RUN: onnxc-opt --select-libraries=target=sm_90 %s | FileCheck %s --check-prefixes=CHECK,SM90
// RUN: onnxc-opt --select-libraries=target=sm_80 %s | FileCheck %s --check-prefixes=CHECK,LIBRARY
// RUN: onnxc-opt --select-libraries='target=sm_90 prefer-libraries' %s | FileCheck %s --check-prefixes=CHECK,LIBRARY

!rows = !graph.tensor<[1024, 512], f16>
!small = !graph.tensor<[512, 512], f16>
!wide = !graph.tensor<[512, 4096], f16>
!result = !graph.tensor<[1024, 4096], f16>
!few = !graph.tensor<[1, 8, 1024, 64], f16>
!many = !graph.tensor<[1, 16, 1024, 64], f16>
!deep = !graph.tensor<[1, 8, 1024, 128], f16>

// CHECK-LABEL: @small_product
// SM90: graph.matmul {{.*}}starting it is much of its time
// LIBRARY: library.matmul
func.func @small_product(%x: !rows, %w: !small) -> !rows {
  %y = graph.matmul %x, %w : (!rows, !small) -> !rows
  return %y : !rows
}

// CHECK-LABEL: @large_product
// CHECK: library.matmul
func.func @large_product(%x: !rows, %w: !wide) -> !result {
  %y = graph.matmul %x, %w : (!rows, !wide) -> !result
  return %y : !result
}

// CHECK-LABEL: @few_queries
// SM90: graph.attention {{.*}}too few queries to fill the GPU
// LIBRARY: library.attention
func.func @few_queries(%q: !few, %k: !few, %v: !few) -> !few {
  %y = graph.attention %q, %k, %v scale 0.5 : (!few, !few, !few) -> !few
  return %y : !few
}

// CHECK-LABEL: @many_queries
// CHECK: library.attention
func.func @many_queries(%q: !many, %k: !many, %v: !many) -> !many {
  %y = graph.attention %q, %k, %v scale 0.5 : (!many, !many, !many) -> !many
  return %y : !many
}

// CHECK-LABEL: @wide_heads
// CHECK: library.attention
func.func @wide_heads(%q: !deep, %k: !deep, %v: !deep) -> !deep {
  %y = graph.attention %q, %k, %v scale 0.5 : (!deep, !deep, !deep) -> !deep
  return %y : !deep
}
