// RUN: onnxc-opt --schedule-kernels=print %s -o /dev/null | FileCheck %s

// CHECK: kernel {{[0-9a-f]+}}  # overlapping, by window
kernel.def @overlapping(%a: !kernel.buffer<read f32, 4098>, %c: !kernel.buffer<write f32, 4096>)
    parallel("$i" < 4096) inner("$k" < 3) {
  %x = kernel.load %a["$i + $k"] : <read f32, 4098>
  %y = kernel.reduce add %x over ["$k"] : f32
  kernel.store %y to %c["$i"] : <write f32, 4096>
}

// CHECK: kernel {{[0-9a-f]+}}  # apart, by row-reduction
// CHECK: window declined: no input is read in overlapping windows
kernel.def @apart(%a: !kernel.buffer<read f32, 12288>, %c: !kernel.buffer<write f32, 4096>)
    parallel("$i" < 4096) inner("$k" < 3) {
  %x = kernel.load %a["$i*3 + $k"] : <read f32, 12288>
  %y = kernel.reduce add %x over ["$k"] : f32
  kernel.store %y to %c["$i"] : <write f32, 4096>
}
