// RUN: onnxc-opt --split-input-file --verify-diagnostics %s

!x = !graph.tensor<[2, 3], f32>
func.func @transpose_keeps_its_shape(%x: !x) -> !x {
  // expected-error @+1 {{expects the shape [3, 2], not [2, 3]}}
  %y = graph.transpose %x [1, 0] : (!x) -> !x
  return %y : !x
}

// -----

kernel.def @store_in_no_loop(%c: !kernel.buffer<write i64, 8>) inner("$k" < 8) {
  %x = kernel.index "$k"
  // expected-error @+1 {{does not loop over it}}
  kernel.store %x to %c["$k"] : <write i64, 8>
}

// -----

!flags = !graph.tensor<[2], i1>
func.func @check_of_a_narrow_integer(%holds: !flags, %x: !graph.tensor<[2], i32>) -> !flags {
  // expected-error @+1 {{expects a value of i64}}
  %y = graph.check %holds of %x against 0 else "" : (!flags, !graph.tensor<[2], i32>) -> !flags
  return %y : !flags
}

// -----

kernel.def @check_into_a_result(%c: !kernel.buffer<write i64, 2>) {
  %holds = kernel.constant true
  %x = kernel.constant 0 : i64
  // expected-error @+1 {{needs a fault buffer}}
  %y = kernel.check %holds of %x against %x to %c : i64, <write i64, 2>
}

// -----

loop.kernel @rows attributes {sizes = #graph.exprs<[]>, grid = #graph.exprs<[1, 1, 1]>, block = array<i64: 1, 1, 1>, sharedBytes = 0} {
^bb0(%x: !kernel.buffer<read f16, 4096>):
  // expected-error @below {{needs a box whose rows are 32, 64 or 128 contiguous bytes}}
  %0 = loop.tensor_map %x {offset = #graph.expr<0>, extents = #graph.exprs<[64, 64]>, strides = #graph.exprs<[1, 64]>, box = array<i64: 24, 8>, steps = array<i64: 1, 1>} : <read f16, 4096>
}

// -----

loop.kernel @span attributes {sizes = #graph.exprs<[]>, grid = #graph.exprs<[1, 1, 1]>, block = array<i64: 1, 1, 1>, sharedBytes = 0} {
^bb0(%x: !kernel.buffer<read f16, 4096>):
  // expected-error @below {{has a box that the copy engine cannot take}}
  %0 = loop.tensor_map %x {offset = #graph.expr<0>, extents = #graph.exprs<[64, 64]>, strides = #graph.exprs<[1, 64]>, box = array<i64: 64, 192>, steps = array<i64: 1, 2>} : <read f16, 4096>
}

// -----

func.func @result_of_no_call(%x: !graph.tensor<[], i1>) -> !graph.tensor<[2], f32> {
  // expected-error @+1 {{must name a buffer of a plugin.call}}
  %y = plugin.result %x[0] : (!graph.tensor<[], i1>) -> !graph.tensor<[2], f32>
  return %y : !graph.tensor<[2], f32>
}

// -----

func.func @launch_without_a_grid() {
  // expected-error @+1 {{needs a grid, a block and shared bytes for each callee}}
  %call = plugin.call "Op"() {source = "", callees = ["f"], elements = [f32],
      counts = #graph.exprs<[2]>, sizes = #graph.exprs<[]>, grids = #graph.exprs<[]>,
      blocks = array<i64: 1, 1, 1>, sharedBytes = array<i64: 0>} : () -> !graph.tensor<[], i1>
  return
}
