// RUN: onnxc-opt --schedule-kernels=print %s -o /dev/null | FileCheck %s

// CHECK: kernel {{[0-9a-f]+}}  # three_vectors, by low-batch-gemv
kernel.def @three_vectors(%a: !kernel.buffer<read f16, 1536>, %b: !kernel.buffer<weight f16, 131072>, %c: !kernel.buffer<write f16, 768>)
    parallel("$i" < 3, "$j" < 256) inner("$k" < 512) {
  %x = kernel.load %a["$i*512 + $k"] : <read f16, 1536>
  %w = kernel.load %b["$j*512 + $k"] : <weight f16, 131072>
  %y = kernel.dot exact %x, %w over ["$k"] : f32
  kernel.store %y to %c["$i*256 + $j"] : <write f16, 768>
}

// CHECK: kernel {{[0-9a-f]+}}  # many_vectors, by tensor-matmul
// CHECK: low-batch-gemv declined: cannot prove that 64, the number of vectors, is at most
kernel.def @many_vectors(%a: !kernel.buffer<read f16, 32768>, %b: !kernel.buffer<weight f16, 131072>, %c: !kernel.buffer<write f16, 16384>)
    parallel("$i" < 64, "$j" < 256) inner("$k" < 512) {
  %x = kernel.load %a["$i*512 + $k"] : <read f16, 32768>
  %w = kernel.load %b["$j*512 + $k"] : <weight f16, 131072>
  %y = kernel.dot exact %x, %w over ["$k"] : f32
  kernel.store %y to %c["$i*256 + $j"] : <write f16, 16384>
}
