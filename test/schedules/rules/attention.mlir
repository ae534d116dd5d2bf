// RUN: onnxc-opt --schedule-kernels='print target=sm_86' %s -o /dev/null | FileCheck %s

// CHECK: kernel {{[0-9a-f]+}}  # exact, by attention
kernel.def @exact(%in: !kernel.buffer<read f32, 8192>, %out: !kernel.buffer<write f32, 8192>)
    parallel("$i" < 128, "$j" < 64) inner("$t" < 128, "$d" < 64) {
  %q = kernel.load %in["$i*64 + $d"] : <read f32, 8192>
  %k = kernel.load %in["$t*64 + $d"] : <read f32, 8192>
  %v = kernel.load %in["$t*64 + $j"] : <read f32, 8192>
  %s = kernel.dot exact %q, %k over ["$d"] : f32
  %y = kernel.attend exact %s, %v over ["$t"] : f32
  kernel.store %y to %out["$i*64 + $j"] : <write f32, 8192>
}

// CHECK: kernel {{[0-9a-f]+}}  # sum, by row-reduction
// CHECK: # attention declined: the kernel has no kernel.attend
kernel.def @sum(%a: !kernel.buffer<read f32, 131072>, %c: !kernel.buffer<write f32, 512>)
    parallel("$i" < 512) inner("$k" < 256) {
  %x = kernel.load %a["$i*256 + $k"] : <read f32, 131072>
  %y = kernel.reduce add %x over ["$k"] : f32
  kernel.store %y to %c["$i"] : <write f32, 512>
}
