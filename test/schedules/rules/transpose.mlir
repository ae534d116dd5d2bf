// RUN: onnxc-opt --schedule-kernels=print %s -o /dev/null | FileCheck %s

// CHECK: kernel {{[0-9a-f]+}}  # crossing, by transpose
// CHECK: place %0 shared
kernel.def @crossing(%a: !kernel.buffer<read f32, 65536>, %c: !kernel.buffer<write f32, 65536>)
    parallel("$i" < 256, "$j" < 256) {
  %x = kernel.load %a["$j*256 + $i"] : <read f32, 65536>
  kernel.store %x to %c["$i*256 + $j"] : <write f32, 65536>
}

// CHECK: kernel {{[0-9a-f]+}}  # copy, by elementwise
// CHECK: transpose declined: no input is contiguous along another axis
kernel.def @copy(%a: !kernel.buffer<read f32, 65536>, %c: !kernel.buffer<write f32, 65536>)
    parallel("$i" < 256, "$j" < 256) {
  %x = kernel.load %a["$i*256 + $j"] : <read f32, 65536>
  kernel.store %x to %c["$i*256 + $j"] : <write f32, 65536>
}
