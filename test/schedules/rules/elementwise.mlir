// RUN: onnxc-opt --schedule-kernels=print %s -o /dev/null | FileCheck %s
// RUN: onnxc-opt --schedule-kernels=propose %s -o /dev/null | FileCheck %s --check-prefix=TUNER

// TUNER-COUNT-3: # copy, by elementwise
// TUNER-NOT: kernel

// CHECK: kernel {{[0-9a-f]+}}  # planes_with_a_tail, by elementwise
// CHECK: unroll plane
// CHECK: vectorize lane
kernel.def @planes_with_a_tail(%a: !kernel.buffer<read f16, 4700160>, %at: !kernel.buffer<read i64, 138240>,
                               %c: !kernel.buffer<write f16, 2350080>) parallel("$i" < 17, "$j" < 138240) {
  %position = kernel.load %at["$j"] : <read i64, 138240>
  %s = kernel.subscript %position as "$s" below 276480
  %x = kernel.load %a["276480*$i + $s"] using %s : <read f16, 4700160>
  kernel.store %x to %c["138240*$i + $j"] : <write f16, 2350080>
}

// CHECK: kernel {{[0-9a-f]+}}  # copy, by elementwise
// CHECK: vectorize
kernel.def @copy(%a: !kernel.buffer<read f32, 65536>, %c: !kernel.buffer<write f32, 65536>)
    parallel("$i" < 256, "$j" < 256) {
  %x = kernel.load %a["$i*256 + $j"] : <read f32, 65536>
  kernel.store %x to %c["$i*256 + $j"] : <write f32, 65536>
}

// CHECK: kernel {{[0-9a-f]+}}  # sum_of_positions, by fallback
// CHECK: elementwise declined: the kernel has inner axes
kernel.def @sum_of_positions(%c: !kernel.buffer<write i64, 8>) parallel("$i" < 8) inner("$k" < 8) {
  %x = kernel.index "$i*$k"
  %y = kernel.reduce add %x over ["$k"] : i64
  kernel.store %y to %c["$i"] : <write i64, 8>
}
