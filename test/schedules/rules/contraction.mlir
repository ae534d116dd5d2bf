// RUN: onnxc-opt --schedule-kernels='print target=sm_86' %s -o /dev/null | FileCheck %s

// CHECK: kernel {{[0-9a-f]+}}  # square, by contraction
// CHECK: place %0 shared
kernel.def @square(%a: !kernel.buffer<read f32, 65536>, %b: !kernel.buffer<weight f32, 131072>, %c: !kernel.buffer<write f32, 32768>)
    parallel("$i" < 128, "$j" < 256) inner("$k" < 512) {
  %x = kernel.load %a["$i*512 + $k"] : <read f32, 65536>
  %w = kernel.load %b["$j*512 + $k"] : <weight f32, 131072>
  %y = kernel.dot exact %x, %w over ["$k"] : f32
  kernel.store %y to %c["$i*256 + $j"] : <write f32, 32768>
}

// CHECK: kernel {{[0-9a-f]+}}  # few_terms, by {{.*}}
// CHECK: contraction declined: a side of the product is 4
kernel.def @few_terms(%a: !kernel.buffer<read f32, 512>, %b: !kernel.buffer<weight f32, 1024>, %c: !kernel.buffer<write f32, 32768>)
    parallel("$i" < 128, "$j" < 256) inner("$k" < 4) {
  %x = kernel.load %a["$i*4 + $k"] : <read f32, 512>
  %w = kernel.load %b["$j*4 + $k"] : <weight f32, 1024>
  %y = kernel.dot exact %x, %w over ["$k"] : f32
  kernel.store %y to %c["$i*256 + $j"] : <write f32, 32768>
}
