// RUN: onnxc-opt --schedule-kernels=print %s -o /dev/null | FileCheck %s

// The number of vectors is no constant, and is proved to be 1. The heading has no guard.
// CHECK: kernel {{[0-9a-f]+}}  # proved, by gemv
kernel.def @proved(%a: !kernel.buffer<read f16, "((n + 31)/32)*512">, %b: !kernel.buffer<weight f16, 131072>, %c: !kernel.buffer<write f16, "((n + 31)/32)*256">)
    parallel("$i" < "(n + 31)/32", "$j" < 256) inner("$k" < 512) sizes(n = 7) facts "n >= 1 && n <= 32" {
  %x = kernel.load %a["$i*512 + $k"] : <read f16, "((n + 31)/32)*512">
  %w = kernel.load %b["$j*512 + $k"] : <weight f16, 131072>
  %y = kernel.dot exact %x, %w over ["$k"] : f32
  kernel.store %y to %c["$i*256 + $j"] : <write f16, "((n + 31)/32)*256">
}

// With one more allowed it may be 2.
// CHECK: kernel {{[0-9a-f]+}}  # not_proved, by low-batch-gemv
// CHECK: gemv declined: cannot prove that {{.*}} is 1, the number of vectors
kernel.def @not_proved(%a: !kernel.buffer<read f16, "((n + 31)/32)*512">, %b: !kernel.buffer<weight f16, 131072>, %c: !kernel.buffer<write f16, "((n + 31)/32)*256">)
    parallel("$i" < "(n + 31)/32", "$j" < 256) inner("$k" < 512) sizes(n = 33) facts "n >= 1 && n <= 33" {
  %x = kernel.load %a["$i*512 + $k"] : <read f16, "((n + 31)/32)*512">
  %w = kernel.load %b["$j*512 + $k"] : <weight f16, 131072>
  %y = kernel.dot exact %x, %w over ["$k"] : f32
  kernel.store %y to %c["$i*256 + $j"] : <write f16, "((n + 31)/32)*256">
}
