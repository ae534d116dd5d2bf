// RUN: onnxc-opt --split-pools %s | FileCheck %s
// RUN: onnxc-opt --plan-pipeline %s | FileCheck %s --check-prefix=PLAN

!rows = !graph.tensor<[1, 16, 14, 14], f32>
!small = !graph.tensor<[1, 16, 7, 7], f32>
!prime = !graph.tensor<[1, 16, 2, 307], f32>
!filter = !graph.tensor<[16, 1, 3, 3], f32>
!dense = !graph.tensor<[16, 16, 3, 3], f32>
!pooled = !graph.tensor<[1, 16, 1, 1], f32>

// PLAN: kernel.def {{.*}} inner("$k0" < 2, "$k1" < 14, "$k2" < 3, "$k3" < 3)
// PLAN: %[[Y:.*]] = kernel.dot {{.*}} over ["$k2", "$k3"]
// PLAN: kernel.store %[[Y]] {{.*}} over ["$k0", "$k1"]
// PLAN: kernel.reduce add %[[Y]] over ["$k0", "$k1"]

// CHECK-LABEL: @patches_of_two_rows
// CHECK: graph.conv {{.*}}layout.patch = array<i64: 2, 2>
// CHECK: graph.reduce add {{.*}} [3, 4] {layout.pools_patch} {{.*}} -> !graph.tensor<[1, 16, 7, 1, 1], f32>
// CHECK: graph.reduce add {{.*}} -> !graph.tensor<[1, 16, 1, 1, 1], f32>
func.func @patches_of_two_rows(%x: !rows, %w: !filter) -> (!rows, !pooled) {
  %y = graph.conv %x, %w strides [1, 1] dilations [1, 1] low [1, 1] high [1, 1] groups 16 : (!rows, !filter) -> !rows
  %sum = graph.reduce add %y [2, 3] : (!rows) -> !pooled
  return %y, %sum : !rows, !pooled
}

// CHECK-LABEL: @a_small_image_needs_no_merge
// CHECK: graph.reduce max {{.*}} {layout.pools_patch}
// CHECK-NOT: graph.reduce
func.func @a_small_image_needs_no_merge(%x: !small, %w: !filter) -> !pooled {
  %y = graph.conv %x, %w strides [1, 1] dilations [1, 1] low [1, 1] high [1, 1] groups 16 : (!small, !filter) -> !small
  %max = graph.reduce max %y [2, 3] : (!small) -> !pooled
  return %max : !pooled
}

// CHECK-LABEL: @no_patch_tiles_a_long_prime_row
// CHECK: no patch of a fixed size is known to tile the image
// CHECK-NOT: layout.
func.func @no_patch_tiles_a_long_prime_row(%x: !prime, %w: !filter) -> !pooled {
  %y = graph.conv %x, %w strides [1, 1] dilations [1, 1] low [1, 1] high [1, 1] groups 16 : (!prime, !filter) -> !prime
  %sum = graph.reduce add %y [2, 3] : (!prime) -> !pooled
  return %sum : !pooled
}

// CHECK-LABEL: @a_norm_keeps_its_mean
// CHECK: the global pool is left to the kernel that spreads it
// CHECK-NOT: layout.
func.func @a_norm_keeps_its_mean(%x: !small, %w: !filter) -> !small {
  %y = graph.conv %x, %w strides [1, 1] dilations [1, 1] low [1, 1] high [1, 1] groups 16 : (!small, !filter) -> !small
  %sum = graph.reduce add %y [2, 3] : (!small) -> !pooled
  %spread = graph.broadcast %sum : (!pooled) -> !small
  %z = graph.elementwise sub %y, %spread : (!small, !small) -> !small
  return %z : !small
}

// CHECK-LABEL: @a_dense_convolution_is_no_window
// CHECK-NOT: layout.
func.func @a_dense_convolution_is_no_window(%x: !small, %w: !dense) -> !pooled {
  %y = graph.conv %x, %w strides [1, 1] dilations [1, 1] low [1, 1] high [1, 1] groups 1 : (!small, !dense) -> !small
  %sum = graph.reduce add %y [2, 3] : (!small) -> !pooled
  return %sum : !pooled
}
