// RUN: onnxc-opt --schedule-kernels=print %s -o /dev/null | FileCheck %s

// CHECK: kernel {{[0-9a-f]+}}  # overlapping, by window
kernel.def @overlapping(%a: !kernel.buffer<read f32, 4098>, %c: !kernel.buffer<write f32, 4096>)
    parallel("$i" < 4096) inner("$k" < 3) {
  %x = kernel.load %a["$i + $k"] : <read f32, 4098>
  %y = kernel.reduce add %x over ["$k"] : f32
  kernel.store %y to %c["$i"] : <write f32, 4096>
}

// CHECK: kernel {{[0-9a-f]+}}  # apart, by row-reduction
// CHECK: window declined: no input is read in overlapping windows
kernel.def @apart(%a: !kernel.buffer<read f32, 12288>, %c: !kernel.buffer<write f32, 4096>)
    parallel("$i" < 4096) inner("$k" < 3) {
  %x = kernel.load %a["$i*3 + $k"] : <read f32, 12288>
  %y = kernel.reduce add %x over ["$k"] : f32
  kernel.store %y to %c["$i"] : <write f32, 4096>
}

// The rows of each piece are apart, though the loop is longer than they are.
// CHECK: kernel {{[0-9a-f]+}}  # concatenated, by row-reduction
// CHECK: window declined: no input is read in overlapping windows
kernel.def @concatenated(%a: !kernel.buffer<read f32, 51200>, %b: !kernel.buffer<read f32, 51200>,
                         %c: !kernel.buffer<write f32, 200>)
    parallel("$i" < 200) inner("$k" < 512) {
  %left = kernel.load %a["256*$i + $k"] if "$k <= 255" : <read f32, 51200>
  %right = kernel.load %b["256*$i + $k - 256"] if "$k >= 256" : <read f32, 51200>
  %x = kernel.apply add %left, %right : (f32, f32) -> f32
  %y = kernel.reduce add %x over ["$k"] : f32
  kernel.store %y to %c["$i"] : <write f32, 200>
}

// CHECK: kernel {{[0-9a-f]+}}  # repeated, by row-reduction
// CHECK: window declined: no input is read in overlapping windows
kernel.def @repeated(%a: !kernel.buffer<read f32, 51200>, %c: !kernel.buffer<write f32, 200>)
    parallel("$i" < 200) inner("$k" < 1024) {
  %x = kernel.load %a["256*$i + $k % 256"] : <read f32, 51200>
  %y = kernel.reduce add %x over ["$k"] : f32
  kernel.store %y to %c["$i"] : <write f32, 200>
}

// CHECK: kernel {{[0-9a-f]+}}  # padded, by window
kernel.def @padded(%a: !kernel.buffer<read f32, 4096>, %c: !kernel.buffer<write f32, 4096>)
    parallel("$i" < 4096) inner("$k" < 3) {
  %x = kernel.load %a["$i + $k - 1"] if "$i + $k >= 1 && $i + $k <= 4096" : <read f32, 4096>
  %y = kernel.reduce add %x over ["$k"] : f32
  kernel.store %y to %c["$i"] : <write f32, 4096>
}

// A global pool of concatenated channels.
// CHECK: kernel {{[0-9a-f]+}}  # pooled, by column-reduction
// CHECK: window declined: no input is read in overlapping windows
kernel.def @pooled(%a: !kernel.buffer<read f32, 12544>, %b: !kernel.buffer<read f32, 12544>,
                   %c: !kernel.buffer<write f32, 512>)
    parallel("$i" < 512) inner("$k" < 49) {
  %left = kernel.load %a["$i + 256*$k"] if "$i <= 255" : <read f32, 12544>
  %right = kernel.load %b["$i + 256*$k - 256"] if "$i >= 256" : <read f32, 12544>
  %x = kernel.apply add %left, %right : (f32, f32) -> f32
  %y = kernel.reduce add %x over ["$k"] : f32
  kernel.store %y to %c["$i"] : <write f32, 512>
}

// The patch has no serial loop, so its windows are computed once for both stores.
// CHECK: kernel {{[0-9a-f]+}}  # patches, by window
// CHECK-NOT: #| {{ *}}for
// CHECK: thread.y {{.*}} then combine
// CHECK-NOT: #| {{ *}}for
kernel.def @patches(%a: !kernel.buffer<read f32, 65664>, %b: !kernel.buffer<write f32, 65536>,
                   %c: !kernel.buffer<write f32, 2048>)
    parallel("$p" < 32, "$c" < 64) inner("$i" < 32, "$k" < 3) {
  %x = kernel.load %a["64*(32*$p + $i + $k) + $c"] : <read f32, 65664>
  %y = kernel.reduce max %x over ["$k"] : f32
  kernel.store %y to %b["64*(32*$p + $i) + $c"] over ["$i"] : <write f32, 65536>
  %sum = kernel.reduce add %y over ["$i"] : f32
  kernel.store %sum to %c["64*$p + $c"] : <write f32, 2048>
}
