// Random kernels under random legal schedules, run on the host target against plain loops.
#include "schedules/Lower.h"
#include "schedules/Scheduler.h"
#include "test/harness/Harness.h"

#include <catch2/catch_test_macros.hpp>
#include <random>

using namespace mlir;
using namespace onnxc;
using namespace onnxc::schedules;

namespace {

constexpr unsigned kCases = 120;

/// y[i, j] = b[j] + the sum over k of a[i, j, k], or else y[i, j, k] = a[i, j, k] - that sum.
/// It checks that `a` is positive, which the zeros of a tile's tail are not.
struct Case {
  explicit Case(unsigned seed) : random(seed) {
    constexpr int64_t kExtents[] = {0, 1, 1, 2, 3, 4, 5, 7, 8, 8, 12, 16, 33};
    for (int64_t &extent : extents)
      extent = kExtents[below(std::size(kExtents))];
    std::array<size_t, 3> order = {0, 1, 2};
    std::ranges::shuffle(order, random);
    for (size_t axis : order)
      strides[axis] = std::exchange(count, count * extents[axis]);
  }

  size_t below(size_t limit) { return random() % limit; }
  int64_t results() const { return storesRows ? count : extents[0] * extents[1]; }

  std::string text(unsigned number) const {
    std::string rows = isSymbolic ? "n" : std::to_string(extents[0]);
    return fmt::format(
        R"(kernel.def @k{n}(%a: !kernel.buffer{a}, %b: !kernel.buffer{b}, %y: !kernel.buffer{y},
          %fault: !kernel.buffer<fault i64, 2>)
          parallel("$i" < {rows}, "$j" < {j}) inner("$k" < {k}) {sizes} {{
        %x = kernel.load %a["{at}"] : {a}
        %wide = kernel.apply cast %x : (i32) -> i64
        %zero = kernel.constant 0 : i64
        %holds = kernel.apply lt %zero, %wide : (i64, i64) -> i1
        %valid = kernel.check %holds of %wide against %zero to %fault : i64, <fault i64, 2>
        %term = kernel.apply select %valid, %x, %x : (i1, i32, i32) -> i32
        %sum = kernel.reduce add %term over ["$k"] : i32
        %bias = kernel.load %b["$j"] : {b}
        %r = kernel.apply {result} : (i32, i32) -> i32
        kernel.store %r to %y{place} : {y}
      }})",
        fmt::arg("n", number), fmt::arg("rows", rows), fmt::arg("j", extents[1]),
        fmt::arg("k", extents[2]),
        fmt::arg("sizes", isSymbolic ? "sizes(n = 8) facts \"n <= 40\"" : ""),
        fmt::arg("a", fmt::format("<read i32, {}>", count)),
        fmt::arg("b", fmt::format("<weight i32, {}>", extents[1])),
        fmt::arg("y", fmt::format("<write i32, {}>", results())),
        fmt::arg("at", fmt::format("$i*{} + $j*{} + $k*{}", strides[0], strides[1], strides[2])),
        fmt::arg("result", storesRows ? "sub %x, %sum" : "add %bias, %sum"),
        fmt::arg("place", storesRows ? fmt::format(R"(["($i*{} + $j)*{} + $k"] over ["$k"])",
                                                   extents[1], extents[2])
                                     : fmt::format(R"(["$i*{} + $j"])", extents[1])));
  }

  std::vector<int32_t> expected(ArrayRef<int32_t> a, ArrayRef<int32_t> b) const {
    std::vector<int32_t> y;
    for (int64_t i = 0; i < extents[0]; ++i) {
      for (int64_t j = 0; j < extents[1]; ++j) {
        auto row = llvm::map_to_vector(llvm::seq(extents[2]), [&](int64_t k) {
          return a[i * strides[0] + j * strides[1] + k * strides[2]];
        });
        int32_t sum = std::reduce(row.begin(), row.end());
        if (storesRows)
          llvm::append_range(y, llvm::map_range(row, [&](int32_t x) { return x - sum; }));
        else
          y.push_back(b[j] + sum);
      }
    }
    return y;
  }

  void addDirective(Schedule &s) {
    auto anyLoop = [&] { return s.leaves()[below(s.leaves().size())]; };
    Loop loop = anyLoop(), other = anyLoop();
    auto unit = static_cast<LaunchUnit>(below(6));
    switch (below(9)) {
    case 0:
    case 1:
      s.split(loop, 2 + static_cast<int64_t>(below(7)), below(2) == 0 ? Tail::Exact : Tail::Guard,
              "outer", "inner");
      break;
    case 2:
      s.fuse({loop, other}, "fused");
      break;
    case 3:
      s.reorder({loop, other});
      break;
    case 4:
      s.unroll(loop);
      break;
    case 5:
      s.vectorize(loop);
      break;
    default:
      s[loop].isParallel ? s.bind(loop, unit) : s.reduceAcross(loop, unit);
    }
  }

  /// Directives that refuse are left out, so what remains is legal by their own checks alone.
  Schedule randomSchedule(const Kernel &kernel, const Target &target) {
    Schedule schedule(kernel, target, Facts(kernel));
    for (int step = 0; step < 12; ++step) {
      Schedule trial = schedule;
      if (step < 11)
        addDirective(trial);
      else
        trial.place({kernel.valueNamed("%0"), static_cast<Placement::Kind>(below(3))});
      if (!trial.failure())
        schedule = trial;
    }
    return schedule;
  }

  std::mt19937 random;
  bool isSymbolic = below(3) == 0, storesRows = below(3) == 0;
  std::array<int64_t, 3> extents = {}, strides = {};
  int64_t count = 1;
};

} // namespace

TEST_CASE(
    "a legal schedule writes each result once, stays in bounds, and keeps values and faults") {
  std::vector<Case> cases;
  std::string text;
  for (unsigned seed = 0; seed < kCases; ++seed)
    text += cases.emplace_back(seed).text(seed);
  test::Program program(text);
  Target target = test::targetFor(test::Device::Host);
  auto builder = OpBuilder::atBlockEnd(program.module().getBody());
  std::vector<std::string> directives;
  for (auto [example, def] :
       llvm::zip_equal(cases, llvm::to_vector(program.module().getOps<kernel::DefOp>()))) {
    Kernel kernel(def);
    Schedule schedule = example.randomSchedule(kernel, target);
    directives.push_back(llvm::join(schedule.text(), "; "));
    lower(schedule, builder, IndexWidth::Narrow);
  }
  program.traceAccesses();

  for (auto [number, example] : llvm::enumerate(cases)) {
    std::vector<int32_t> a(example.count), b(example.extents[1]), y(example.results(), INT32_MIN);
    for (int32_t &value : llvm::concat<int32_t>(a, b))
      value = static_cast<int32_t>(1 + example.below(1000));
    std::vector<int64_t> fault(2);
    bool isFaulty = !a.empty() && example.below(2) == 0;
    if (isFaulty)
      a[example.below(a.size())] = -7;
    CAPTURE(example.text(number), directives[number]);
    test::Trace trace = program.runTraced(number, {a, b, y, fault}, {{"n", example.extents[0]}});
    REQUIRE(trace.accessesOutOfBounds == 0);
    REQUIRE(trace.elementsStored == example.results());
    REQUIRE(y == example.expected(a, b));
    REQUIRE(fault == (isFaulty ? std::vector<int64_t>{-7, -1} : std::vector<int64_t>(2)));
  }
}
