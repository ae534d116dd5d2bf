// RUN: onnxc-opt --schedule-kernels=print %s -o /dev/null | FileCheck %s

// CHECK: kernel {{[0-9a-f]+}}  # two_long_rows, by split-reduction
// CHECK: across block.
kernel.def @two_long_rows(%a: !kernel.buffer<read f32, 8000000>, %c: !kernel.buffer<write f32, 2>)
    parallel("$i" < 2) inner("$k" < 4000000) {
  %x = kernel.load %a["$i*4000000 + $k"] : <read f32, 8000000>
  %y = kernel.reduce add %x over ["$k"] : f32
  kernel.store %y to %c["$i"] : <write f32, 2>
}

// CHECK: kernel {{[0-9a-f]+}}  # many_rows, by row-reduction
// CHECK: split-reduction declined: the reductions are short or many
kernel.def @many_rows(%a: !kernel.buffer<read f32, 1048576>, %c: !kernel.buffer<write f32, 4096>)
    parallel("$i" < 4096) inner("$k" < 256) {
  %x = kernel.load %a["$i*256 + $k"] : <read f32, 1048576>
  %y = kernel.reduce add %x over ["$k"] : f32
  kernel.store %y to %c["$i"] : <write f32, 4096>
}
