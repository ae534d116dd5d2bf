// RUN: onnxc-opt --assign-layouts --fuse --split-input-file %s | FileCheck %s

!few = !graph.tensor<[5], f32>
!more = !graph.tensor<[3, 4], f32>

// CHECK: kernel.def {{.*}} parallel("$i0" < 12)
// CHECK: kernel.load %arg0["min($i0, 4)"]
// CHECK: kernel.store {{.*}} if "$i0 <= 4"
// CHECK: kernel.load %arg1["$i0"]
// CHECK-LABEL: func.func @neighbours_share_a_kernel
// CHECK: plan.launch
// CHECK-NOT: plan.launch
func.func @neighbours_share_a_kernel(%x: !few, %y: !more) -> (!few, !more) {
  %a = graph.elementwise neg %x : (!few) -> !few
  %b = graph.elementwise neg %y : (!more) -> !more
  return %a, %b : !few, !more
}

// -----

!few = !graph.tensor<[5], f32>
!many = !graph.tensor<[5000], f32>

// CHECK-LABEL: func.func @a_large_kernel_stays_alone
// CHECK-COUNT-2: plan.launch
func.func @a_large_kernel_stays_alone(%x: !few, %y: !many) -> (!few, !many) {
  %a = graph.elementwise neg %x : (!few) -> !few
  %b = graph.elementwise neg %y : (!many) -> !many
  return %a, %b : !few, !many
}
