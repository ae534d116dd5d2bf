// RUN: onnxc-opt --schedule-kernels=print %s -o /dev/null | FileCheck %s

// CHECK: kernel {{[0-9a-f]+}}  # three_normalized_vectors, by tensor-gemv
// CHECK: tensorize gemv columns=16 warps=16 packs=1
kernel.def @three_normalized_vectors(%a: !kernel.buffer<read f16, 1536>, %b: !kernel.buffer<weight f16, 131072>, %c: !kernel.buffer<write f16, 768>)
    parallel("$i" < 3, "$j" < 256) inner("$k" < 512, "$l" < 512) {
  %each = kernel.load %a["$i*512 + $l"] : <read f16, 1536>
  %total = kernel.reduce add %each over ["$l"] : f32
  %x = kernel.load %a["$i*512 + $k"] : <read f16, 1536>
  %v = kernel.apply div %x, %total : (f32, f32) -> f32
  %w = kernel.load %b["$j*512 + $k"] : <weight f16, 131072>
  %y = kernel.dot f16 %v, %w over ["$k"] : f32
  kernel.store %y to %c["$i*256 + $j"] : <write f16, 768>
}

// CHECK: kernel {{[0-9a-f]+}}  # one_vector_and_codes, by tensor-gemv
kernel.def @one_vector_and_codes(%a: !kernel.buffer<read f16, 512>, %b: !kernel.buffer<weight i8, 131072>, %s: !kernel.buffer<weight f16, 256>, %c: !kernel.buffer<write f16, 256>)
    parallel("$j" < 256) inner("$k" < 512) {
  %x = kernel.load %a["$k"] : <read f16, 512>
  %code = kernel.load %b["$j*512 + $k"] : <weight i8, 131072>
  %whole = kernel.apply cast %code : (i8) -> f32
  %scale = kernel.load %s["$j"] : <weight f16, 256>
  %w = kernel.apply mul %whole, %scale : (f32, f32) -> f32
  %y = kernel.dot f16 %x, %w over ["$k"] : f32
  kernel.store %y to %c["$j"] : <write f16, 256>
}

// CHECK: kernel {{[0-9a-f]+}}  # columns_side_by_side, by low-batch-gemv
// CHECK: tensor-gemv declined: the matrix is not whole packs of floats or codes along its terms
kernel.def @columns_side_by_side(%a: !kernel.buffer<read f16, 1536>, %b: !kernel.buffer<weight f16, 131072>, %c: !kernel.buffer<write f16, 768>)
    parallel("$i" < 3, "$j" < 256) inner("$k" < 512) {
  %x = kernel.load %a["$i*512 + $k"] : <read f16, 1536>
  %w = kernel.load %b["$k*256 + $j"] : <weight f16, 131072>
  %y = kernel.dot f16 %x, %w over ["$k"] : f32
  kernel.store %y to %c["$i*256 + $j"] : <write f16, 768>
}
