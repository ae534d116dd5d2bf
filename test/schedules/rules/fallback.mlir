// RUN: onnxc-opt --schedule-kernels='print rules=gemv' %s -o /dev/null | FileCheck %s

// The outer extent is a floor division that may be anything. With no other rule behind GEMV, the
// fallback takes the kernel.
// CHECK: kernel {{[0-9a-f]+}}  # unknown_rows, by fallback
// CHECK: gemv declined: cannot prove that {{.*}} is 1
kernel.def @unknown_rows(%a: !kernel.buffer<read f16, "((n - 2)/2)*512">, %b: !kernel.buffer<weight f16, 131072>, %c: !kernel.buffer<write f16, "((n - 2)/2)*256">)
    parallel("$i" < "(n - 2)/2", "$j" < 256) inner("$k" < 512) sizes(n = 100) facts "n >= 2" {
  %x = kernel.load %a["$i*512 + $k"] : <read f16, "((n - 2)/2)*512">
  %w = kernel.load %b["$j*512 + $k"] : <weight f16, 131072>
  %y = kernel.dot f16 %x, %w over ["$k"] : f32
  kernel.store %y to %c["$i*256 + $j"] : <write f16, "((n - 2)/2)*256">
}
