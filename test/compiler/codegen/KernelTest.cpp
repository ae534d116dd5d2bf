#include "test/harness/Harness.h"

#include "llvm/ADT/ScopeExit.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cstdlib>

namespace onnxc::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using codegen::CodeKind;
using Integers = std::vector<int32_t>;

constexpr const char *kTypes = R"(
  !in = !kernel.buffer<read i32, 4096>
  !weight = !kernel.buffer<weight i32, 4096>
  !out = !kernel.buffer<write i32, 4096>
  !shared = !kernel.buffer<shared i32, 1000>
)";

/// A kernel with buffers %in and %out, its place %block and %thread, and some constants.
std::string kernelWith(const std::string &body, int blocks, int threads,
                       const std::string &more = "", const std::string &name = "test") {
  return fmt::format(R"(
    loop.kernel @"{}" attributes {{sizes = #graph.exprs<[]>, grid = #graph.exprs<[{}, 1, 1]>,
                                  block = array<i64: {}, 1, 1>, sharedBytes = 4096 {}}} {{
    ^bb0(%in: !weight, %out: !out):
      %block = loop.id blockx : i32
      %thread = loop.id threadx : i32
      %0 = kernel.constant 0 : i32
      %1 = kernel.constant 1 : i32
      %40 = kernel.constant 40 : i32
      {}
    }})",
                     name, blocks, threads, more, body);
}

Integers iota(size_t count) {
  Integers values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

auto setVariable(const char *name, const char *value) {
  const char *old = std::getenv(name);
  std::string saved = old ? old : "";
  setenv(name, value, 1);
  return llvm::make_scope_exit([=] { setenv(name, saved.c_str(), 1); });
}

const std::string kStoreThread = "loop.store %thread to %out[%0] : (i32, !out, i32) -> ()";

TEST_CASE("Vectors of f16 are widened, rounded and masked") {
  Program program(R"(
    !in = !kernel.buffer<read f16, n>
    !out = !kernel.buffer<write bf16, 8>
    loop.kernel @test attributes {sizes = #graph.exprs<[n]>, grid = #graph.exprs<[1, 1, 1]>,
                                  block = array<i64: 2, 1, 1>, sharedBytes = 0, waits} {
    ^bb0(%in: !in, %out: !out, %n: i64):
      loop.wait
      %thread = loop.id threadx : i64
      %4 = kernel.constant 4 : i64
      %at = kernel.apply mul %thread, %4 : (i64, i64) -> i64
      %inside = kernel.apply lt %at, %n : (i64, i64) -> i1
      %x:4 = loop.load %in[%at] if %inside : (!in, i64, i1) -> (f32, f32, f32, f32)
      %low = kernel.constant 0xFF800000 : f32
      %y = kernel.apply select %inside, %x#0, %low : (i1, f32, f32) -> f32
      loop.store %x#3, %x#2, %x#1, %y to %out[%at] : (f32, f32, f32, f32, !out, i64) -> ()
    })");
  std::vector<uint16_t> in = {0x3c00, 0xc000, 0x3c05, 0x7c00}, out(8, 1);
  program.run(GENERATE(Device::Host, Device::Gpu), 0, {in, out}, {{"n", 4}});
  CHECK(out == std::vector<uint16_t>{0x7f80, 0x3f81, 0xc000, 0x3f80, 0, 0, 0, 0xff80});
}

TEST_CASE("Constants keep their exact values") {
  Program program(R"(
    !longs = !kernel.buffer<write i64, 2>
    !floats = !kernel.buffer<write f32, 4>
    loop.kernel @test attributes {sizes = #graph.exprs<[]>, grid = #graph.exprs<[1, 1, 1]>,
                                  block = array<i64: 1, 1, 1>, sharedBytes = 0} {
    ^bb0(%longs: !longs, %floats: !floats):
      %0 = kernel.constant 0 : i32
      %lowest = kernel.constant -9223372036854775808 : i64
      %highest = kernel.constant 18446744073709551615 : ui64
      %wrapped = kernel.apply cast %highest : (ui64) -> i64
      loop.store %lowest, %wrapped to %longs[%0] : (i64, i64, !longs, i32) -> ()
      %zero = kernel.constant -0.0 : f32
      %tiny = kernel.constant 0x00000001 : f32
      %huge = kernel.constant 0xFF7FFFFF : f32
      %negated = kernel.apply neg %huge : (f32) -> f32
      loop.store %zero, %tiny, %huge, %negated to %floats[%0] : (f32, f32, f32, f32, !floats, i32) -> ()
    })");
  std::vector<int64_t> longs(2);
  std::vector<uint32_t> floats(4);
  program.run(GENERATE(Device::Host, Device::Gpu), 0, {longs, floats});
  CHECK(longs == std::vector<int64_t>{INT64_MIN, -1});
  CHECK(floats == std::vector<uint32_t>{0x80000000, 1, 0xff7fffff, 0x7f7fffff});
}

TEST_CASE("A loop's carried values change at once") {
  Program program(kTypes + kernelWith(R"(
    %r:2 = loop.for %40 carrying %0, %1 {
    ^bb0(%i: i32, %a: i32, %b: i32):
      %sum = kernel.apply add %a, %b : (i32, i32) -> i32
      loop.yield %sum, %a : i32, i32
    } {unroll = 4} : (i32, i32, i32) -> (i32, i32)
    loop.store %r#0, %r#1 to %out[%0] : (i32, i32, !out, i32) -> ())",
                                      1, 1));
  Integers in(1), out(2);
  program.run(GENERATE(Device::Host, Device::Gpu), 0, {in, out});
  CHECK(out == Integers{102334155, 63245986});
}

TEST_CASE("Barriers and shuffles pass values between threads") {
  auto checks = setVariable("ONNXC_HOST_CHECKS", GENERATE("0", "1"));
  Program program(kTypes + kernelWith(R"(
    %shared = loop.shared 16 : !shared
    loop.store %thread to %shared[%thread] : (i32, !shared, i32) -> ()
    loop.barrier
    %64 = kernel.constant 64 : i32
    %other = kernel.apply xor %thread, %64 : (i32, i32) -> i32
    %x = loop.load %shared[%other] : (!shared, i32) -> i32
    %y = loop.shuffle %x xor 1 : i32
    %z = loop.shuffle %y xor 4 : i32
    %w = loop.shuffle %z xor 16 : i32
    loop.store %w to %out[%thread] : (i32, !out, i32) -> ())",
                                      1, 128, ", cooperative"));
  Integers in(1), out(128), expected = iota(128);
  program.run(GENERATE(Device::Host, Device::Gpu), 0, {in, out});
  for (int32_t &value : expected)
    value ^= 64 + 16 + 4 + 1;
  CHECK(out == expected);
}

TEST_CASE("The last block to arrive sees all stores and resets the counter") {
  Program program(kTypes + kernelWith(R"(
    %slot = kernel.apply add %block, %1 : (i32, i32) -> i32
    %first = kernel.apply eq %thread, %1 : (i32, i32) -> i1
    %x = loop.load %in[%slot] : (!weight, i32) -> i32
    loop.store %x to %out[%slot] if %first : (i32, !out, i32, i1) -> ()
    %last = loop.arrive %out[%0] of %40 : (!out, i32, i32) -> i1
    %sums = kernel.apply and %first, %last : (i1, i1) -> i1
    loop.if %sums {
      %end = kernel.constant 41 : i32
      %before = loop.load %out[%end] {coherent} : (!out, i32) -> i32
      %total = loop.for %40 carrying %before {
      ^bb0(%i: i32, %sum: i32):
        %at = kernel.apply add %i, %1 : (i32, i32) -> i32
        %part = loop.load %out[%at] {coherent} : (!out, i32) -> i32
        %next = kernel.apply add %sum, %part : (i32, i32) -> i32
        loop.yield %next : i32
      } : (i32, i32) -> i32
      loop.store %total to %out[%end] : (i32, !out, i32) -> ()
      loop.yield
    } : (i1) -> ())",
                                      40, 128, ", cooperative"));
  Integers in = iota(41), out(42);
  Device device = GENERATE(Device::Host, Device::Gpu);
  for (int runs : {1, 2}) {
    program.run(device, 0, {in, out});
    CHECK(out.front() == 0);
    CHECK(out.back() == runs * 820);
  }
}

TEST_CASE("With checks, the host runs threads last to first") {
  Program program(kTypes + kernelWith(kStoreThread, 1, 64));
  auto [value, lastWriter] = GENERATE(std::pair("0", 63), std::pair("1", 0));
  auto checks = setVariable("ONNXC_HOST_CHECKS", value);
  Integers in(1), out = {-1};
  program.run(Device::Host, 0, {in, out});
  CHECK(out.front() == lastWriter);
}

TEST_CASE("The host reports what would fault or hang on a GPU") {
  Program program(kTypes +
                  kernelWith("loop.store %0, %0 to %out[%1] : (i32, i32, !out, i32) -> ()", 1, 1,
                             "", "misaligned") +
                  kernelWith(R"ir(loop.intrinsic "Threads.cuh" "barrier"() : () -> ())ir", 1, 64,
                             "", "unmarked") +
                  kernelWith(R"(
        %low = kernel.apply lt %thread, %40 : (i32, i32) -> i1
        loop.if %low {
          %x = loop.shuffle %thread xor 1 : i32
          loop.yield
        } : (i1) -> ()
        loop.barrier)",
                             1, 64, ", cooperative", "divergent"));
  Integers in(1), out(4);
  auto fault = [&](unsigned kernel) {
    return program.tryRun(Device::Host, kernel, {in, out}).value_or("");
  };
  CHECK_THAT(fault(0), ContainsSubstring("misaligned"));
  CHECK_THAT(fault(1), ContainsSubstring("not marked as cooperative"));
  CHECK_THAT(fault(2), ContainsSubstring("forever"));
}

TEST_CASE("Names stay text") {
  Program program(kTypes + kernelWith(kStoreThread, 1, 1, "", R"(a\0A#error \22)") +
                  R"( loc("node\0A#error \\"))" +
                  kernelWith(kStoreThread, 1, 2, "", R"(a\09#error \23)"));
  std::string source = codegen::emitCuda(program.kernels());
  CHECK_THAT(source,
             ContainsSubstring(R"(// "node\0A#error \\")") && !ContainsSubstring("\n#error"));
  Integers in(1), out = {-1};
  program.run(Device::Host, 0, {in, out});
  CHECK(out.front() == 0);
}

TEST_CASE("Weights are read before the wait, and nothing else through the read-only cache") {
  Program program(std::string(kTypes) + R"(
    loop.kernel @test attributes {sizes = #graph.exprs<[]>, grid = #graph.exprs<[1, 1, 1]>,
                                  block = array<i64: 32, 1, 1>, sharedBytes = 0, waits} {
    ^bb0(%in: !in, %weight: !weight, %out: !out):
      %i = loop.id threadx : i32
      %w = loop.load %weight[%i] : (!weight, i32) -> i32
      loop.wait
      %x = loop.load %in[%i] : (!in, i32) -> i32
      %y = kernel.apply add %w, %x : (i32, i32) -> i32
      loop.store %y to %out[%i] : (i32, !out, i32) -> ()
    })");
  auto built = cantFail(buildKernels(program.kernels(), *Target::find("sm_90"), CodeKind::Ptx, 1));
  auto [before, after] = llvm::StringRef(built.objects.front()).split("griddepcontrol.wait");
  CHECK(before.count("ld.global") == 1);
  CHECK(after.count("ld.global") == 1);
  CHECK(after.count("ld.global.nc") == 0);
}

TEST_CASE("Equal kernels share code, and the bytes do not depend on the thread count") {
  Program program(kTypes + kernelWith(kStoreThread, 1, 32, "", "a") +
                  kernelWith(kStoreThread, 7, 32, "", "b") +
                  kernelWith(kStoreThread, 1, 64, ", exactSm", "c"));
  Target target = *Target::find("sm_90");
  auto built = cantFail(buildKernels(program.kernels(), target, CodeKind::Cubin, 1));
  CHECK(built.kernels[0].symbol == built.kernels[1].symbol);
  CHECK(built.kernels[0].object != built.kernels[2].object);
  CHECK(built.objects ==
        cantFail(buildKernels(program.kernels(), target, CodeKind::Cubin, 4)).objects);
  CHECK_THAT(toString(buildKernels(program.kernels(), target, CodeKind::Ptx, 1).takeError()),
             ContainsSubstring("runs only on sm_90"));
}

TEST_CASE("A missing host compiler is an error that says what to do") {
  auto compiler = setVariable("ONNXC_HOST_CXX", "no-such-compiler");
  Program program(kTypes + kernelWith(kStoreThread, 1, 1));
  auto built = buildKernels(program.kernels(), targetFor(Device::Host), CodeKind::HostLibrary, 1);
  CHECK_THAT(toString(built.takeError()),
             ContainsSubstring("no-such-compiler") && ContainsSubstring("ONNXC_HOST_CXX"));
}

} // namespace
} // namespace onnxc::test
