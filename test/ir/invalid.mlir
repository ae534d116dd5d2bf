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
