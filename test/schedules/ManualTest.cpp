// The rule and the tile program of docs/scheduling.md, compiled from that page.
#include "schedules/Rule.h"
#include "schedules/Scheduler.h"
#include "schedules/programs/Programs.h"
#include "schedules/tiles/Choices.h"
#include "test/harness/Harness.h"

#include "llvm/ADT/APFloat.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

namespace onnxc::schedules {
namespace {

#include <scheduling.inc>

constexpr int kRows = 40, kColumns = 24, kTerms = 64;
constexpr const char *kKernel = R"(
  kernel.def @product(%a: !kernel.buffer<read f16, 2560>, %b: !kernel.buffer<weight f16, 1536>,
                      %c: !kernel.buffer<write f32, 960>)
      parallel("$i" < 40, "$j" < 24) inner("$k" < 64) {
    %x = kernel.load %a["$i*64 + $k"] : <read f16, 2560>
    %w = kernel.load %b["$j*64 + $k"] : <weight f16, 1536>
    %y = kernel.dot f16 %x, %w over ["$k"] : f32
    kernel.store %y to %c["$i*24 + $j"] : <write f32, 960>
  })";

int elementAt(int position) { return position % 7; }

std::vector<uint16_t> halves(int count) {
  std::vector<uint16_t> bits(count);
  for (int position = 0; position < count; ++position)
    bits[position] = llvm::APFloat(llvm::APFloat::IEEEhalf(), elementAt(position))
                         .bitcastToAPInt()
                         .getZExtValue();
  return bits;
}

TEST_CASE("The manual's rule and tile program compute a product") {
  RuleSet rules;
  rules.append({"manual", GENERATE(&scheduleWarpPerRow, &scheduleProduct)});
  test::Program program(kKernel);
  auto builder = mlir::OpBuilder::atBlockEnd(program.module().getBody());
  // The harness makes no tensor maps, which sm_90's copy engine needs.
  auto made = scheduleKernel(*program.module().getOps<kernel::DefOp>().begin(),
                             Target::find("host:sm_80").value(), nullptr, builder, &rules);
  REQUIRE(mlir::succeeded(made));
  CHECK(made->front().rule == "manual");

  std::vector<uint16_t> left = halves(kRows * kTerms), right = halves(kColumns * kTerms);
  std::vector<float> got(size_t{kRows} * kColumns), wanted = got;
  program.run(test::Device::Host, 0, {left, right, got});
  for (int at = 0; at < kRows * kColumns; ++at)
    for (int term = 0; term < kTerms; ++term)
      wanted[at] += static_cast<float>(elementAt(at / kColumns * kTerms + term) *
                                       elementAt(at % kColumns * kTerms + term));
  CHECK(got == wanted);
}

} // namespace
} // namespace onnxc::schedules
