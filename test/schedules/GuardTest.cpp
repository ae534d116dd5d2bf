// What the scheduler makes of the guards that a rule asks for.
#include "schedules/Rule.h"
#include "schedules/Scheduler.h"
#include "schedules/rules/Rules.h"
#include "test/harness/Harness.h"

#include <catch2/catch_test_macros.hpp>

namespace onnxc::schedules {

TEST_CASE("A rule that fails under a guard of its own is tried without it") {
  test::Program program(R"(
    kernel.def @copy(%x: !kernel.buffer<read f32, "n">, %y: !kernel.buffer<write f32, "n">)
        parallel("$i" < "n") sizes(n = 64) {
      %value = kernel.load %x["$i"] : <read f32, "n">
      kernel.store %value to %y["$i"] : <write f32, "n">
    })");
  RuleSet rules;
  rules.append({"hopeful", [](Schedule &s) {
                  return s.facts().hope(s.axes().extent(0U) <= 0) ? decline("it is empty")
                                                                  : scheduleElementwise(s);
                }});
  auto builder = mlir::OpBuilder::atBlockEnd(program.module().getBody());
  auto made = scheduleKernel(*program.module().getOps<kernel::DefOp>().begin(),
                             Target::find("sm_90").value(), nullptr, builder, &rules);
  REQUIRE(mlir::succeeded(made));
  CHECK(made->front().rule == "hopeful");
}

} // namespace onnxc::schedules
