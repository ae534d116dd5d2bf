// RUN: onnxc-opt --split-pools --assign-layouts --fuse --split-input-file %s | FileCheck %s


!half = !graph.tensor<[4096], f16>
!full = !graph.tensor<[4096], f32>

// A model's own f16 hides what the fast functions lose, and its f32 does not.
// CHECK: kernel.def {{.*}}f16{{.*}} approximate {
// CHECK: kernel.def {{.*}}f32{{.*}} parallel("$i0" < 4096) {
func.func @only_narrow_results_are_approximate(%x: !half, %y: !full) -> (!half, !full) {
  %a = graph.elementwise sigmoid %x : (!half) -> !half
  %b = graph.elementwise sigmoid %y : (!full) -> !full
  return %a, %b : !half, !full
}

// -----

!x = !graph.tensor<[4096], bf16>

// The fast erf gives 0 for 2e-8, which a bf16 can hold.
// CHECK: kernel.def {{.*}} parallel("$i0" < 4096) {
// CHECK: kernel.def {{.*}} approximate {
func.func @an_erf_is_approximate_only_beside_a_one(%x: !x, %y: !x) -> (!x, !x) {
  %alone = graph.elementwise erf %x : (!x) -> !x
  %one = graph.constant [1.0] : !x
  %erf = graph.elementwise erf %y : (!x) -> !x
  %sum = graph.elementwise add %erf, %one : (!x, !x) -> !x
  return %alone, %sum : !x, !x
}

// -----

!x = !graph.tensor<[1, 16, 14, 14], f16>
!w = !graph.tensor<[16, 1, 3, 3], f16>
!sum = !graph.tensor<[1, 16, 1, 1], f16>

// CHECK: kernel.def @conv{{.*}}<write f32, 112>{{.*}} approximate {
func.func @wide_sums_of_patches_end_narrow(%x: !x, %w: !w) -> !sum {
  %y = graph.conv %x, %w strides [1, 1] dilations [1, 1] low [1, 1] high [1, 1] groups 16 : (!x, !w) -> !x
  %z = graph.elementwise sigmoid %y : (!x) -> !x
  %sum = graph.reduce add %z [2, 3] : (!x) -> !sum
  return %sum : !sum
}
