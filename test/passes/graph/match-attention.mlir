// RUN: onnxc-opt --match-attention %s | FileCheck %s

!x = !graph.tensor<[1, 2, 8, 16], f16>
!t = !graph.tensor<[1, 2, 16, 8], f16>
!s = !graph.tensor<[1, 2, 8, 8], f16>
!row = !graph.tensor<[1, 2, 8, 1], f16>

// CHECK-LABEL: @spelled_out
// CHECK: graph.attention
// CHECK-NEXT: return
func.func @spelled_out(%q: !x, %k: !x, %v: !x) -> !x {
  %kt = graph.transpose %k [0, 1, 3, 2] : (!x) -> !t
  %s = graph.matmul %q, %kt : (!x, !t) -> !s
  %max = graph.reduce max %s [3] : (!s) -> !row
  %maxes = graph.broadcast %max : (!row) -> !s
  %d = graph.elementwise sub %s, %maxes : (!s, !s) -> !s
  %e = graph.elementwise exp %d : (!s) -> !s
  %sum = graph.reduce add %e [3] : (!s) -> !row
  %sums = graph.broadcast %sum : (!row) -> !s
  %p = graph.elementwise div %e, %sums : (!s, !s) -> !s
  %y = graph.matmul %p, %v : (!s, !x) -> !x
  return %y : !x
}

// CHECK-LABEL: @keeps_weights_that_are_an_output
// CHECK-NOT: graph.attention
// CHECK: return
func.func @keeps_weights_that_are_an_output(%q: !x, %k: !x, %v: !x) -> (!x, !s) {
  %kt = graph.transpose %k [0, 1, 3, 2] : (!x) -> !t
  %s = graph.matmul %q, %kt : (!x, !t) -> !s
  %max = graph.reduce max %s [3] : (!s) -> !row
  %maxes = graph.broadcast %max : (!row) -> !s
  %d = graph.elementwise sub %s, %maxes : (!s, !s) -> !s
  %e = graph.elementwise exp %d : (!s) -> !s
  %sum = graph.reduce add %e [3] : (!s) -> !row
  %sums = graph.broadcast %sum : (!row) -> !s
  %p = graph.elementwise div %e, %sums : (!s, !s) -> !s
  %y = graph.matmul %p, %v : (!s, !x) -> !x
  return %y, %p : !x, !s
}

// CHECK-LABEL: @a_select_stays_a_select
// CHECK: graph.attention {{.*}} bias %{{.*}} mask %arg3 scale
func.func @a_select_stays_a_select(%q: !x, %k: !x, %v: !x, %m: !graph.tensor<[1, 2, 8, 8], i1>) -> !x {
  %kt = graph.transpose %k [0, 1, 3, 2] : (!x) -> !t
  %products = graph.matmul %q, %kt : (!x, !t) -> !s
  %fill = graph.constant [-10000.0] : <[1, 2, 8, 8], f16>
  %s = graph.elementwise select %m, %products, %fill : (!graph.tensor<[1, 2, 8, 8], i1>, !s, !s) -> !s
  %max = graph.reduce max %s [3] : (!s) -> !row
  %maxes = graph.broadcast %max : (!row) -> !s
  %d = graph.elementwise sub %s, %maxes : (!s, !s) -> !s
  %e = graph.elementwise exp %d : (!s) -> !s
  %sum = graph.reduce add %e [3] : (!s) -> !row
  %sums = graph.broadcast %sum : (!row) -> !s
  %p = graph.elementwise div %e, %sums : (!s, !s) -> !s
  %y = graph.matmul %p, %v : (!s, !x) -> !x
  return %y : !x
}

// CHECK-LABEL: @a_soft_cap
// CHECK: graph.attention {{.*}} cap 4.0{{.*}} scale 1.0
// CHECK-NEXT: return
func.func @a_soft_cap(%q: !x, %k: !x, %v: !x) -> !x {
  %kt = graph.transpose %k [0, 1, 3, 2] : (!x) -> !t
  %product = graph.matmul %q, %kt : (!x, !t) -> !s
  %bent = graph.elementwise tanh %product : (!s) -> !s
  %cap = graph.constant [4.0] : !s
  %s = graph.elementwise mul %bent, %cap : (!s, !s) -> !s
  %max = graph.reduce max %s [3] : (!s) -> !row
  %maxes = graph.broadcast %max : (!row) -> !s
  %d = graph.elementwise sub %s, %maxes : (!s, !s) -> !s
  %e = graph.elementwise exp %d : (!s) -> !s
  %sum = graph.reduce add %e [3] : (!s) -> !row
  %sums = graph.broadcast %sum : (!row) -> !s
  %p = graph.elementwise div %e, %sums : (!s, !s) -> !s
  %y = graph.matmul %p, %v : (!s, !x) -> !x
  return %y : !x
}
