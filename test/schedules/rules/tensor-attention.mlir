// RUN: onnxc-opt --schedule-kernels=print %s -o /dev/null | FileCheck %s
// RUN: onnxc-opt --schedule-kernels='print target=sm_86' %s -o /dev/null | FileCheck %s --check-prefix=SM86

// CHECK: kernel {{[0-9a-f]+}}  # narrow, by tensor-attention
// CHECK: tensorize attention
kernel.def @narrow(%in: !kernel.buffer<read f16, 8192>, %out: !kernel.buffer<write f16, 8192>)
    parallel("$i" < 128, "$j" < 64) inner("$t" < 128, "$d" < 64) {
  %q = kernel.load %in["$i*64 + $d"] : <read f16, 8192>
  %k = kernel.load %in["$t*64 + $d"] : <read f16, 8192>
  %v = kernel.load %in["$t*64 + $j"] : <read f16, 8192>
  %s = kernel.dot f16 %q, %k over ["$d"] : f32
  %y = kernel.attend f16 %s, %v over ["$t"] : f32
  kernel.store %y to %out["$i*64 + $j"] : <write f16, 8192>
}

// CHECK: kernel {{[0-9a-f]+}}  # exact, by tensor-attention
// CHECK: tile.contract split
// SM86: # exact, by attention
// SM86: tensor-attention declined: on sm_86, the ordinary cores are faster
kernel.def @exact(%in: !kernel.buffer<read f32, 8192>, %out: !kernel.buffer<write f32, 8192>)
    parallel("$i" < 128, "$j" < 64) inner("$t" < 128, "$d" < 64) {
  %q = kernel.load %in["$i*64 + $d"] : <read f32, 8192>
  %k = kernel.load %in["$t*64 + $d"] : <read f32, 8192>
  %v = kernel.load %in["$t*64 + $j"] : <read f32, 8192>
  %s = kernel.dot exact %q, %k over ["$d"] : f32
  %y = kernel.attend exact %s, %v over ["$t"] : f32
  kernel.store %y to %out["$i*64 + $j"] : <write f32, 8192>
}

// CHECK: kernel {{[0-9a-f]+}} if n <= 128 && {{.*}}  # varying, by tensor-attention
// CHECK: key-warps=4 warp-keys=32 stages=1
// CHECK: key-warps=8 warp-keys=32 stages=2
// CHECK: kernel {{[0-9a-f]+}}  # varying, by tensor-attention
kernel.def @varying(%in: !kernel.buffer<read f16, "n*64">, %out: !kernel.buffer<write f16, "n*64">)
    parallel("$i" < "n", "$j" < 64) inner("$t" < "n", "$d" < 64) sizes(n = 256) {
  %q = kernel.load %in["$i*64 + $d"] : <read f16, "n*64">
  %k = kernel.load %in["$t*64 + $d"] : <read f16, "n*64">
  %v = kernel.load %in["$t*64 + $j"] : <read f16, "n*64">
  %s = kernel.dot f16 %q, %k over ["$d"] : f32
  %y = kernel.attend f16 %s, %v over ["$t"] : f32
  kernel.store %y to %out["$i*64 + $j"] : <write f16, "n*64">
}

// CHECK: kernel {{[0-9a-f]+}}  # long, by tensor-attention
// CHECK: tensorize tma-attention {{.*}} persistent=1
kernel.def @long(%in: !kernel.buffer<read f16, 2097152>, %out: !kernel.buffer<write f16, 2097152>)
    parallel("$i" < 16384, "$j" < 128) inner("$t" < 16384, "$d" < 128) {
  %q = kernel.load %in["$i*128 + $d"] : <read f16, 2097152>
  %k = kernel.load %in["$t*128 + $d"] : <read f16, 2097152>
  %v = kernel.load %in["$t*128 + $j"] : <read f16, 2097152>
  %s = kernel.dot f16 %q, %k over ["$d"] : f32
  %y = kernel.attend f16 %s, %v over ["$t"] : f32
  kernel.store %y to %out["$i*128 + $j"] : <write f16, 2097152>
}
