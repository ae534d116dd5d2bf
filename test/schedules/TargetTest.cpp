#include "schedules/Scheduler.h"
#include "test/harness/Harness.h"

#include <catch2/catch_test_macros.hpp>

using namespace onnxc;

constexpr const char *kLargeProduct = R"(
  kernel.def @product(%a: !kernel.buffer<read f16, 16777216>, %c: !kernel.buffer<write f16, 16777216>)
      parallel("$i" < 4096, "$j" < 4096) inner("$k" < 4096) {
    %x = kernel.load %a["$i*4096 + $k"] : <read f16, 16777216>
    %w = kernel.load %a["$j*4096 + $k"] : <read f16, 16777216>
    %y = kernel.dot f16 %x, %w over ["$k"] : f32
    kernel.store %y to %c["$i*4096 + $j"] : <write f16, 16777216>
  })";

TEST_CASE("the tuner is offered no tiling past the target's shared memory") {
  test::Program program(kLargeProduct);
  auto def = *program.module().getOps<kernel::DefOp>().begin();
  auto builder = mlir::OpBuilder::atBlockEnd(program.module().getBody());
  auto largestFor = [&](const char *target) {
    std::vector proposals =
        schedules::proposeSchedules(def, Target::find(target).value(), {}, builder);
    REQUIRE(proposals.size() > 4);
    return *llvm::max_element(proposals, [](auto a, auto b) {
      return a.kernel.getSharedBytes() < b.kernel.getSharedBytes();
    });
  };
  CHECK(largestFor("sm_121").kernel.getSharedBytes() <= 99 * 1024);

  schedules::Scheduled roomy = largestFor("sm_100");
  CHECK(roomy.kernel.getSharedBytes() > 99 * 1024);
  CHECK(llvm::StringRef(
            schedules::checkSchedule(def, Target::find("sm_121").value(), roomy.text).value_or(""))
            .contains("shared memory"));
}

TEST_CASE("a guard for few rows does not keep tilings from the tuner at more rows") {
  test::Program program(R"(
    kernel.def @linear(%a: !kernel.buffer<read f16, "n*768">, %b: !kernel.buffer<weight f16, 589824>, %c: !kernel.buffer<write f16, "n*768">)
        parallel("$i" < "n", "$j" < 768) inner("$k" < 768) sizes(n = 256) {
      %x = kernel.load %a["$i*768 + $k"] : <read f16, "n*768">
      %w = kernel.load %b["$j*768 + $k"] : <weight f16, 589824>
      %y = kernel.dot f16 %x, %w over ["$k"] : f32
      kernel.store %y to %c["$i*768 + $j"] : <write f16, "n*768">
    })");
  auto def = *program.module().getOps<kernel::DefOp>().begin();
  auto builder = mlir::OpBuilder::atBlockEnd(program.module().getBody());
  std::vector proposals =
      schedules::proposeSchedules(def, Target::find("sm_90").value(), {{"n", 256}}, builder);
  CHECK(llvm::count_if(proposals, [](const auto &p) { return p.rule == "tensor-matmul"; }) > 4);
}
