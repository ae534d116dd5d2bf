// RUN: onnxc-opt --schedule-kernels=print %s -o /dev/null | FileCheck %s
// RUN: onnxc-opt --schedule-kernels='print target=sm_86' %s -o /dev/null | FileCheck %s --check-prefix=SM86

// CHECK: kernel {{[0-9a-f]+}}  # narrow, by tensor-matmul
// CHECK: tensorize tma-matmul rows=
kernel.def @narrow(%a: !kernel.buffer<read f16, 65536>, %b: !kernel.buffer<weight f16, 131072>, %c: !kernel.buffer<write f16, 32768>)
    parallel("$i" < 128, "$j" < 256) inner("$k" < 512) {
  %x = kernel.load %a["$i*512 + $k"] : <read f16, 65536>
  %w = kernel.load %b["$j*512 + $k"] : <weight f16, 131072>
  %y = kernel.dot f16 %x, %w over ["$k"] : f32
  kernel.store %y to %c["$i*256 + $j"] : <write f16, 32768>
}

// CHECK: kernel {{[0-9a-f]+}}  # exact, by tensor-matmul
// CHECK: tile.contract split
// SM86: # exact, by contraction
// SM86: tensor-matmul declined: on sm_86, the ordinary cores are faster
kernel.def @exact(%a: !kernel.buffer<read f32, 65536>, %b: !kernel.buffer<weight f32, 131072>, %c: !kernel.buffer<write f32, 32768>)
    parallel("$i" < 128, "$j" < 256) inner("$k" < 512) {
  %x = kernel.load %a["$i*512 + $k"] : <read f32, 65536>
  %w = kernel.load %b["$j*512 + $k"] : <weight f32, 131072>
  %y = kernel.dot exact %x, %w over ["$k"] : f32
  kernel.store %y to %c["$i*256 + $j"] : <write f32, 32768>
}

// CHECK: kernel {{[0-9a-f]+}} if n <= 128  # varying, by tensor-matmul
// CHECK: tensorize tma-matmul {{.*}} split={{[2-8]}}
// CHECK: kernel {{[0-9a-f]+}} if n <= 390  # varying, by tensor-matmul
// CHECK: kernel {{[0-9a-f]+}} if n <= 2083  # varying, by tensor-matmul
// CHECK: kernel {{[0-9a-f]+}}  # varying, by tensor-matmul
// CHECK: tensorize tma-matmul {{.*}} persistent=1
kernel.def @varying(%a: !kernel.buffer<read f16, "n*768">, %b: !kernel.buffer<weight f16, 589824>, %c: !kernel.buffer<write f16, "n*768">)
    parallel("$i" < "n", "$j" < 768) inner("$k" < 768) sizes(n = 256) {
  %x = kernel.load %a["$i*768 + $k"] : <read f16, "n*768">
  %w = kernel.load %b["$j*768 + $k"] : <weight f16, 589824>
  %y = kernel.dot f16 %x, %w over ["$k"] : f32
  kernel.store %y to %c["$i*768 + $j"] : <write f16, "n*768">
}

// CHECK-NOT: n <= 128
// CHECK: kernel {{[0-9a-f]+}}  # usually_long, by tensor-matmul
kernel.def @usually_long(%a: !kernel.buffer<read f16, "n*768">, %b: !kernel.buffer<weight f16, 589824>, %c: !kernel.buffer<write f16, "n*768">)
    parallel("$i" < "n", "$j" < 768) inner("$k" < 768) sizes(n = 4096) {
  %x = kernel.load %a["$i*768 + $k"] : <read f16, "n*768">
  %w = kernel.load %b["$j*768 + $k"] : <weight f16, 589824>
  %y = kernel.dot f16 %x, %w over ["$k"] : f32
  kernel.store %y to %c["$i*768 + $j"] : <write f16, "n*768">
}

// CHECK: kernel {{[0-9a-f]+}}  # large, by tensor-matmul
// CHECK: tensorize tma-matmul {{.*}} persistent=1
kernel.def @large(%a: !kernel.buffer<read f16, 16777216>, %b: !kernel.buffer<weight f16, 16777216>, %c: !kernel.buffer<write f16, 16777216>)
    parallel("$i" < 4096, "$j" < 4096) inner("$k" < 4096) {
  %0 = kernel.load %a["$i*4096 + $k"] : <read f16, 16777216>
  %1 = kernel.load %b["$j*4096 + $k"] : <weight f16, 16777216>
  %2 = kernel.dot f16 %0, %1 over ["$k"] : f32
  kernel.store %2 to %c["$i*4096 + $j"] : <write f16, 16777216>
}

// The copy engine cannot repeat rows.
// CHECK: kernel {{[0-9a-f]+}}  # repeated_rows, by tensor-matmul
// CHECK: tensorize matmul
kernel.def @repeated_rows(%a: !kernel.buffer<read f16, 16777216>, %b: !kernel.buffer<weight f16, 16777216>, %c: !kernel.buffer<write f16, 16777216>)
    parallel("$i" < 4096, "$j" < 4096) inner("$k" < 4096) {
  %0 = kernel.load %a["($i/2)*4096 + $k"] : <read f16, 16777216>
  %1 = kernel.load %b["$j*4096 + $k"] : <weight f16, 16777216>
  %2 = kernel.dot f16 %0, %1 over ["$k"] : f32
  kernel.store %2 to %c["$i*4096 + $j"] : <write f16, 16777216>
}

// CHECK: # normed, by tensor-matmul
// CHECK: tile.squares {{.*}} as 3
kernel.def @normed(%a: !kernel.buffer<read f16, 16384>, %b: !kernel.buffer<weight f16, 131072>, %c: !kernel.buffer<write f16, 8192>)
    parallel("$i" < 32, "$j" < 256) inner("$k" < 512) {
  %x = kernel.load %a["$i*512 + $k"] : <read f16, 16384>
  %w = kernel.load %b["$j*512 + $k"] : <weight f16, 131072>
  %square = kernel.apply mul %x, %x : (f32, f32) -> f32
  %squares = kernel.reduce add %square over ["$k"] : f32
  %p = kernel.dot f16 %x, %w over ["$k"] : f32
  %y = kernel.apply div %p, %squares : (f32, f32) -> f32
  kernel.store %y to %c["$i*256 + $j"] : <write f16, 8192>
}

// CHECK: # peaked, by
// CHECK: tensor-matmul declined: the kernel has loops besides the product's
kernel.def @peaked(%a: !kernel.buffer<read f16, 16384>, %b: !kernel.buffer<weight f16, 131072>, %c: !kernel.buffer<write f16, 8192>)
    parallel("$i" < 32, "$j" < 256) inner("$k" < 512) {
  %x = kernel.load %a["$i*512 + $k"] : <read f16, 16384>
  %w = kernel.load %b["$j*512 + $k"] : <weight f16, 131072>
  %peak = kernel.reduce max %x over ["$k"] : f32
  %p = kernel.dot f16 %x, %w over ["$k"] : f32
  %y = kernel.apply div %p, %peak : (f32, f32) -> f32
  kernel.store %y to %c["$i*256 + $j"] : <write f16, 8192>
}
