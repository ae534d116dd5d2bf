// RUN: onnxc-opt --schedule-kernels=print %s -o /dev/null | FileCheck %s

// CHECK: kernel {{[0-9a-f]+}}  # rows, by row-reduction
// CHECK: across thread.x
kernel.def @rows(%a: !kernel.buffer<read f32, 131072>, %c: !kernel.buffer<write f32, 512>)
    parallel("$i" < 512) inner("$k" < 256) {
  %x = kernel.load %a["$i*256 + $k"] : <read f32, 131072>
  %y = kernel.reduce add %x over ["$k"] : f32
  kernel.store %y to %c["$i"] : <write f32, 512>
}

// CHECK: kernel {{[0-9a-f]+}}  # columns, by column-reduction
// CHECK: row-reduction declined: the input is contiguous along the parallel axis
kernel.def @columns(%a: !kernel.buffer<read f32, 65536>, %c: !kernel.buffer<write f32, 4096>)
    parallel("$i" < 4096) inner("$k" < 16) {
  %x = kernel.load %a["$k*4096 + $i"] : <read f32, 65536>
  %y = kernel.reduce add %x over ["$k"] : f32
  kernel.store %y to %c["$i"] : <write f32, 4096>
}
