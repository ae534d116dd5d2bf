// RUN: onnxc-opt --assign-layouts --fuse --assign-streams %s | FileCheck %s

!x = !graph.tensor<[64, 64], f16>
!large = !graph.tensor<[8192, 8192], f16>

// CHECK-LABEL: func.func @branches_run_side_by_side
// CHECK-COUNT-3: plan.step on 0 after []
// CHECK: plan.step on 1 after [0]
// CHECK: plan.step on 0 after [3]
func.func @branches_run_side_by_side(%x: !x, %y: !x) -> !x {
  %root = library.matmul %x, %y activation none : (!x, !x) -> !x
  %a = library.matmul %root, %x activation none : (!x, !x) -> !x
  %b = library.matmul %a, %x activation none : (!x, !x) -> !x
  %c = library.matmul %root, %y activation none : (!x, !x) -> !x
  %d = library.matmul %b, %c activation none : (!x, !x) -> !x
  return %d : !x
}

// CHECK-LABEL: func.func @a_second_root_must_gain_more_than_it_costs
// CHECK-COUNT-3: plan.step on 0 after []
func.func @a_second_root_must_gain_more_than_it_costs(%x: !x, %y: !x) -> !x {
  %a = library.matmul %x, %x activation none : (!x, !x) -> !x
  %b = library.matmul %y, %y activation none : (!x, !x) -> !x
  %c = library.matmul %a, %b activation none : (!x, !x) -> !x
  return %c : !x
}

!wide = !graph.tensor<[1024, 1024], f16>

// CHECK-LABEL: func.func @longer_roots_run_side_by_side
// CHECK: plan.step on 0 after []
// CHECK: plan.step on 1 after []
// CHECK: plan.step on 2 after []
func.func @longer_roots_run_side_by_side(%x: !wide, %y: !wide) -> (!wide, !wide, !wide) {
  %a = library.matmul %x, %x activation none : (!wide, !wide) -> !wide
  %b = library.matmul %y, %y activation none : (!wide, !wide) -> !wide
  %c = library.matmul %x, %y activation none : (!wide, !wide) -> !wide
  return %a, %b, %c : !wide, !wide, !wide
}

// CHECK-LABEL: func.func @steps_that_fill_the_gpu_take_turns
// CHECK-COUNT-2: plan.step on 0 after []
func.func @steps_that_fill_the_gpu_take_turns(%x: !large, %y: !large) -> (!large, !large) {
  %a = library.matmul %x, %x activation none : (!large, !large) -> !large
  %b = library.matmul %y, %y activation none : (!large, !large) -> !large
  return %a, %b : !large, !large
}

!rows = !graph.tensor<[32768, 64], f16>

// CHECK-LABEL: func.func @short_steps_with_large_results_overlap
// CHECK: plan.step on 1 after [0]
func.func @short_steps_with_large_results_overlap(%x: !rows, %v: !x, %w: !x) -> !rows {
  %h = library.matmul %x, %v activation none : (!rows, !x) -> !rows
  %a = library.matmul %h, %v activation none : (!rows, !x) -> !rows
  %b = library.matmul %h, %w activation none : (!rows, !x) -> !rows
  %c = graph.elementwise add %a, %b : (!rows, !rows) -> !rows
  return %c : !rows
}
