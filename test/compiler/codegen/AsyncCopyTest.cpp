#include "test/harness/Harness.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace onnxc::test {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr int kThreads = 128;

/// A warpgroup fills a tile of 64 rows of 16 ones, and multiplies it with its own first 16 rows.
/// `steps` is C++ for the filling. Each thread's first sum goes to `out`.
std::string productAfter(const std::string &steps) {
  return fmt::format(R"(
    loop.kernel @product attributes {{sizes = #graph.exprs<[]>, grid = #graph.exprs<[1, 1, 1]>,
        block = array<i64: 128, 1, 1>, sharedBytes = 2048, cooperative}} {{
    ^bb0(%in: !kernel.buffer<read f16, 8>, %out: !kernel.buffer<write f32, 128>):
      %thread = loop.id threadx : i32
      %sum = loop.intrinsic "WarpgroupMma.cuh" "[](const f16 *in, u32 thread) {{ \
        SharedAddress mine = thread * kPackBytes; \
        auto copy = [&] {{ copyAsync(mine, in); commitCopies(); }}; \
        auto write = [&] {{ store(sharedPointer<f16>(mine), load<8>(in)); }}; \
        {} barrier(); \
        Array<f32, 8> sums = {{}}; \
        SharedOperand<f16, 32, 2048> tile = {{0}}; \
        warpgroupMma(sums, tile, tile, true); \
        return sums[0]; }}"(%in, %thread) : (!kernel.buffer<read f16, 8>, i32) -> f32
      loop.store %sum to %out[%thread] : (f32, !kernel.buffer<write f32, 128>, i32) -> ()
    }})",
                     steps);
}

struct Outcome {
  std::string fault;
  std::vector<float> sums = std::vector<float>(kThreads);
};

Outcome multiplyAfter(const std::string &steps) {
  std::string ir = productAfter(steps);
  for (size_t at = 0; (at = ir.find("\\\n")) != std::string::npos;)
    ir.erase(at, 2);
  std::vector<uint16_t> ones(8, 0x3C00);
  Outcome outcome;
  outcome.fault = Program(ir).tryRun(Device::Host, 0, {ones, outcome.sums}).value_or("");
  return outcome;
}

TEST_CASE("The host's tensor cores see what was waited for and fenced") {
  Outcome outcome = multiplyAfter(GENERATE("copy(); waitCopies<0>(); publishToMmas();",
                                           "copy(); commitCopies(); waitCopies<1>(); "
                                           "publishToMmas();",
                                           "write(); publishToMmas();"));
  CHECK(outcome.fault.empty());
  CHECK(outcome.sums == std::vector<float>(kThreads, 16));
}

TEST_CASE("The host reports a missing fence or wait") {
  auto [steps, cause] = GENERATE(table<const char *, const char *>({
      {"copy(); waitCopies<0>();", "without a proxy fence"},
      {"copy(); publishToMmas(); waitCopies<0>();", "without a proxy fence"},
      {"write(); if (thread != 77) publishToMmas();", "without a proxy fence"},
      {"copy(); waitCopies<1>(); publishToMmas();", "without a wait"},
      {"copy(); write(); publishToMmas();", "without waiting"},
  }));
  CAPTURE(steps);
  CHECK_THAT(multiplyAfter(steps).fault, ContainsSubstring(cause));
}

} // namespace
} // namespace onnxc::test
