// RUN: onnxc-opt --split-input-file --verify-diagnostics %s

!x = !graph.tensor<[2, 100, 1], f32>
func.func @spans_without_totals(%x: !x) -> !x {
  // expected-error @+1 {{totals if there are several}}
  %y = routine.scan add %x span 64 : (!x) -> !x
  return %y : !x
}

// -----

!x = !graph.tensor<[2, 100], f64>
!y = !graph.tensor<[2, 5, 1], i64>
func.func @wide_keys_take_two_words(%x: !x) -> !y {
  // expected-error @+1 {{expects int64[2, 5, 2], not int64[2, 5, 1]}}
  %y = routine.sort %x span 128 keep 5 : (!x) -> !y
  return %y : !y
}

// -----

!x = !graph.tensor<[2, 100, 1], i64>
func.func @a_merge_that_gives_what_it_dropped(%x: !x) -> !x {
  // expected-error @+1 {{gives more entries than it keeps}}
  %y = routine.merge %x run 10 span 80 keep 10 : (!x) -> !x
  return %y : !x
}

// -----

!x = !graph.tensor<[2, 17, 2], f32>
func.func @a_length_without_a_butterfly(%x: !x) -> !x {
  // expected-error @+1 {{cannot make these bins of this length in one block}}
  %y = routine.fft %x : (!x) -> !x
  return %y : !x
}

// -----

!x = !graph.tensor<[5, 1, 1, 32], f32>
!w = !graph.tensor<[1, 32, 8], f32>
!b = !graph.tensor<[1, 8], f32>
!h = !graph.tensor<[1, 1, 1, 8], f32>
!y = !graph.tensor<[7, 1, 1, 8], f32>
func.func @an_lstm_has_two_states(%x: !x, %w: !w, %b: !b, %h: !h) -> !y {
  // expected-error @+1 {{expects float32[2, 1, 1, 8]}}
  %y = routine.recurrent lstm %x, %w, %b, %h : (!x, !w, !b, !h) -> !y
  return %y : !y
}

// -----

!x = !graph.tensor<[4, 2], i32>
!y = !graph.tensor<[29], i64>
func.func @narrow_keys(%x: !x) -> !y {
  // expected-error @+1 {{needs keys of i64}}
  %y = routine.group %x groups 2 rows 4 : (!x) -> !y
  return %y : !y
}
