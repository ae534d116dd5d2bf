// RUN: onnxc-opt --assign-layouts --fuse --assign-streams %s | FileCheck %s

!x = !graph.tensor<[4, 8], f32>
!t = !graph.tensor<[8, 4], f32>
!handle = !graph.tensor<[], i1>

// The transpose is copied first, the launches keep their order, and the workspace gets a buffer.
// CHECK-COUNT-2: plugin.launch "Twice"
// CHECK-LABEL: func.func @two_launches
// CHECK: plan.temporary -> {{.*}}<write i32, 5>
// CHECK: plan.launch @map_0 {{.*}} writes %[[COPY:[0-9]+]]
// CHECK: plan.step on 0 after []
// CHECK: plan.launch @plugin_1 reads %[[COPY]] {{.*}} writes %[[Y:[0-9]+]], %[[SCRATCH:[0-9]+]]
// CHECK: plan.step on 0 after []
// CHECK: plan.launch @plugin_2 reads %[[COPY]] {{.*}} writes %[[Y]], %[[SCRATCH]]
// CHECK-NOT: plan.step
func.func @two_launches(%x: !x) -> !t {
  %t = graph.transpose %x [1, 0] : (!x) -> !t
  %call = plugin.call "Twice"(%t) {source = "", callees = ["first", "second"],
      elements = [f32, i32], counts = #graph.exprs<[32, 5]>, sizes = #graph.exprs<[]>,
      grids = #graph.exprs<[1, 1, 1, 2, 1, 1]>, blocks = array<i64: 32, 1, 1, 16, 1, 1>,
      sharedBytes = array<i64: 0, 0>} : (!t) -> !handle
  %y = plugin.result %call[0] : (!handle) -> !t
  return %y : !t
}
