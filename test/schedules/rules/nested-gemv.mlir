// RUN: onnxc-opt --schedule-kernels=print %s -o /dev/null | FileCheck %s

// The channels and the results take thread.x in turn, and the patches and the hidden units thread.y.
// CHECK: kernel {{[0-9a-f]+}}  # nested, by nested-gemv
// CHECK: reduce {{.*}} across thread.x
// CHECK: reduce {{.*}} across thread.y
// CHECK: reduce {{.*}} across thread.y
// CHECK: bind thread thread.x
kernel.def @nested(%a: !kernel.buffer<read f32, 1792>, %v: !kernel.buffer<weight f16, 4096>,
                   %w: !kernel.buffer<weight f16, 4096>, %c: !kernel.buffer<write f16, 256>)
    parallel("$i" < 256) inner("$h" < 16, "$k" < 256, "$p" < 7) {
  %patch = kernel.load %a["256*$p + $k"] : <read f32, 1792>
  %sum = kernel.reduce add %patch over ["$p"] : f32
  %first = kernel.load %v["256*$h + $k"] : <weight f16, 4096>
  %hidden = kernel.dot f16 %sum, %first over ["$k"] : f32
  %second = kernel.load %w["256*$h + $i"] : <weight f16, 4096>
  %y = kernel.dot f16 %hidden, %second over ["$h"] : f32
  kernel.store %y to %c["$i"] : <write f16, 256>
}

// CHECK: kernel {{[0-9a-f]+}}  # scaled, by gemv
// CHECK: nested-gemv declined: no product's vector is made of reductions
kernel.def @scaled(%a: !kernel.buffer<read f32, 256>, %w: !kernel.buffer<weight f32, 4096>,
                   %c: !kernel.buffer<write f32, 16>)
    parallel("$i" < 16) inner("$k" < 256, "$j" < 256) {
  %each = kernel.load %a["$j"] : <read f32, 256>
  %sum = kernel.reduce add %each over ["$j"] : f32
  %x = kernel.load %a["$k"] : <read f32, 256>
  %share = kernel.apply div %x, %sum : (f32, f32) -> f32
  %weight = kernel.load %w["256*$i + $k"] : <weight f32, 4096>
  %y = kernel.dot exact %share, %weight over ["$k"] : f32
  kernel.store %y to %c["$i"] : <write f32, 16>
}
