// RUN: onnxc-opt --schedule-kernels=print %s -o /dev/null | FileCheck %s

// CHECK: kernel {{[0-9a-f]+}}  # columns, by column-reduction
kernel.def @columns(%a: !kernel.buffer<read f32, 65536>, %c: !kernel.buffer<write f32, 4096>)
    parallel("$i" < 4096) inner("$k" < 16) {
  %x = kernel.load %a["$k*4096 + $i"] : <read f32, 65536>
  %y = kernel.reduce add %x over ["$k"] : f32
  kernel.store %y to %c["$i"] : <write f32, 4096>
}

// CHECK: kernel {{[0-9a-f]+}}  # copy, by elementwise
// CHECK: column-reduction declined: nothing is read along an inner axis
kernel.def @copy(%a: !kernel.buffer<read f32, 65536>, %c: !kernel.buffer<write f32, 65536>)
    parallel("$i" < 256, "$j" < 256) {
  %x = kernel.load %a["$i*256 + $j"] : <read f32, 65536>
  kernel.store %x to %c["$i*256 + $j"] : <write f32, 65536>
}
