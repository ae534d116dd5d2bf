// RUN: onnxc-opt --split-input-file --verify-diagnostics %s

// expected-error @+1 {{needs 1 to 1024 threads}}
loop.kernel @k attributes {sizes = #graph.exprs<[]>, grid = #graph.exprs<[1, 1, 1]>, block = array<i64: 64, 32, 1>, sharedBytes = 64} {
^bb0(%in: !kernel.buffer<read f32, 32>):
  %thread = loop.id threadx : i32
}

// -----

loop.kernel @k attributes {sizes = #graph.exprs<[]>, grid = #graph.exprs<[1, 1, 1]>, block = array<i64: 32, 1, 1>, sharedBytes = 64} {
^bb0(%in: !kernel.buffer<read f32, 32>):
  %thread = loop.id threadx : i32
  // expected-error @+1 {{needs a kernel that is cooperative}}
  loop.barrier
}

// -----

loop.kernel @k attributes {sizes = #graph.exprs<[]>, grid = #graph.exprs<[1, 1, 1]>, block = array<i64: 32, 1, 1>, sharedBytes = 64} {
^bb0(%in: !kernel.buffer<read f32, 32>):
  %thread = loop.id threadx : i32
  // expected-error @+1 {{needs a kernel that waits}}
  loop.wait
}

// -----

loop.kernel @k attributes {sizes = #graph.exprs<[]>, grid = #graph.exprs<[1, 1, 1]>, block = array<i64: 32, 1, 1>, sharedBytes = 64} {
^bb0(%in: !kernel.buffer<read f32, 32>):
  %thread = loop.id threadx : i32
  // expected-error @+1 {{ends past its kernel's shared memory}}
  %shared = loop.shared 16 : !kernel.buffer<shared f32, 16>
}

// -----

loop.kernel @k attributes {sizes = #graph.exprs<[]>, grid = #graph.exprs<[1, 1, 1]>, block = array<i64: 32, 1, 1>, sharedBytes = 64} {
^bb0(%in: !kernel.buffer<read f32, 32>):
  %thread = loop.id threadx : i32
  // expected-error @+1 {{needs values of type}}
  %x = loop.load %in[%thread] : (!kernel.buffer<read f32, 32>, i32) -> i32
}

// -----

loop.kernel @k attributes {sizes = #graph.exprs<[]>, grid = #graph.exprs<[1, 1, 1]>, block = array<i64: 32, 1, 1>, sharedBytes = 64} {
^bb0(%in: !kernel.buffer<read f32, 32>):
  %thread = loop.id threadx : i32
  // expected-error @+1 {{must take a power of two of elements}}
  %x:3 = loop.load %in[%thread] : (!kernel.buffer<read f32, 32>, i32) -> (f32, f32, f32)
}

// -----

loop.kernel @k attributes {sizes = #graph.exprs<[]>, grid = #graph.exprs<[1, 1, 1]>, block = array<i64: 32, 1, 1>, sharedBytes = 64} {
^bb0(%in: !kernel.buffer<read f32, 32>):
  %thread = loop.id threadx : i32
  %x = kernel.constant 1.0 : f32
  // expected-error @+1 {{cannot take a read buffer}}
  loop.store %x to %in[%thread] : (f32, !kernel.buffer<read f32, 32>, i32) -> ()
}
