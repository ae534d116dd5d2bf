// RUN: onnxc-opt --verify-library-calls=target=sm_80 %s
// RUN: not onnxc-opt --verify-library-calls=target=sm_75 %s 2>&1 | FileCheck %s

!m = !graph.tensor<[64, 64], bf16>

// CHECK: error: {{.*}}bfloat16 needs sm_80
func.func @made_by_some_pass(%x: !m) -> !m {
  %y = library.matmul %x, %x residual %x activation relu : (!m, !m, !m) -> !m
  return %y : !m
}
