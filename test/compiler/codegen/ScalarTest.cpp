#include "test/harness/Harness.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <cmath>
#include <cstring>
#include <limits>

namespace onnxc::test {
namespace {

template <typename T>
constexpr T kLowest = std::numeric_limits<T>::lowest();
template <typename T>
constexpr T kHighest = std::numeric_limits<T>::max();
constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

template <typename T>
std::string irType() {
  if (std::is_same_v<T, bool>)
    return "i1";
  return fmt::format("{}{}",
                     std::is_floating_point_v<T> ? "f"
                     : std::is_signed_v<T>       ? "i"
                                                 : "ui",
                     8 * sizeof(T));
}

template <typename T>
bool agrees(T found, T expected, double relative, double absolute) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(expected))
      return std::isnan(found);
    if (relative > 0 && std::isfinite(expected))
      return std::abs(double(found) - expected) <= relative * std::abs(expected) + absolute;
    return found == expected && std::signbit(found) == std::signbit(expected);
  }
  return found == expected;
}

/// Collects one kernel for each function and type, so that they are compiled together.
class Cases {
public:
  template <typename In, typename Out>
  struct Row {
    std::vector<In> inputs;
    Out expected;
  };

  template <typename In, typename Out = In>
  void add(const std::string &fn, std::vector<Row<In, Out>> rows, double relative = 0,
           double absolute = 0) {
    addKernel(fn, irType<In>(), irType<Out>(), rows.front().inputs.size(), rows.size());
    checks.push_back([=](Program &program, Device device, unsigned kernel) {
      std::vector<std::byte> in, out(rows.size() * sizeof(Out));
      for (const Row<In, Out> &row : rows)
        for (In input : row.inputs)
          llvm::append_range(in, std::as_bytes(std::span(&input, 1)));
      program.run(device, kernel, {in, out});
      for (auto [i, row] : llvm::enumerate(rows)) {
        Out found;
        std::memcpy(&found, &out[i * sizeof(Out)], sizeof(Out));
        INFO(fmt::format("{} {} {} is {}, not {}", fn, irType<In>(), row.inputs, found,
                         row.expected));
        CHECK(agrees(found, row.expected, relative, absolute));
      }
    });
  }

  /// Compares with the C library's f64 result on ordinary and extreme inputs.
  template <typename T>
  void addSweep(const std::string &fn, double (*reference)(double), double relative,
                double absolute) {
    std::vector<Row<T, T>> rows;
    for (T x : {0.f, 1e-30f, 1e-3f, .3f, .5f, .9f, 1.f, 1.5f, 2.5f, 3.7f, 10.f, 80.f, 95.f, 1e30f,
                kInf, kNan})
      for (T input : {x, -x})
        rows.push_back({{input}, T(reference(input))});
    add<T>(fn, rows, relative, absolute);
  }

  void check(Device device) {
    Program program(ir);
    for (auto [kernel, check] : llvm::enumerate(checks))
      check(program, device, kernel);
  }

  bool approximate = false;

private:
  void addKernel(const std::string &fn, const std::string &in, const std::string &out, size_t arity,
                 size_t count) {
    ir += fmt::format(R"(
      loop.kernel @f{0} attributes {{sizes = #graph.exprs<[]>, grid = #graph.exprs<[1, 1, 1]>,
                                    block = array<i64: {1}, 1, 1>, sharedBytes = 0 {2}}} {{
      ^bb0(%in: !kernel.buffer<read {3}, {4}>, %out: !kernel.buffer<write {5}, {1}>):
        %i = loop.id threadx : i32
        %arity = kernel.constant {6} : i32
        %at = kernel.apply mul %i, %arity : (i32, i32) -> i32
        %x:{6} = loop.load %in[%at] : (!kernel.buffer<read {3}, {4}>, i32) -> ({7})
        %y = kernel.apply {8} %x#0 {9} : ({7}) -> {5}
        loop.store %y to %out[%i] : ({5}, !kernel.buffer<write {5}, {1}>, i32) -> ()
      }})",
                      checks.size(), count, approximate ? ", approximate" : "", in, arity * count,
                      out, arity, fmt::join(std::vector(arity, in), ", "), fn,
                      arity == 2 ? ", %x#1" : "");
  }

  std::string ir;
  std::vector<std::function<void(Program &, Device, unsigned)>> checks;
};

double rsqrt(double x) { return 1 / std::sqrt(x); }
double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

TEST_CASE("Float functions agree with the C library") {
  using Reference = std::pair<const char *, double (*)(double)>;
  Cases cases;
  for (auto [fn, reference] :
       std::initializer_list<Reference>{{"abs", std::fabs},
                                        {"floor", std::floor},
                                        {"ceil", std::ceil},
                                        {"round", std::rint},
                                        {"trunc", std::trunc},
                                        {"sqrt", std::sqrt},
                                        {"neg", [](double x) { return -x; }}}) {
    cases.addSweep<float>(fn, reference, 0, 0);
    cases.addSweep<double>(fn, reference, 0, 0);
  }
  for (auto [fn, reference] : std::initializer_list<Reference>{{"rsqrt", rsqrt},
                                                               {"exp", std::exp},
                                                               {"expm1", std::expm1},
                                                               {"log", std::log},
                                                               {"log1p", std::log1p},
                                                               {"sin", std::sin},
                                                               {"cos", std::cos},
                                                               {"tan", std::tan},
                                                               {"asin", std::asin},
                                                               {"acos", std::acos},
                                                               {"atan", std::atan},
                                                               {"sinh", std::sinh},
                                                               {"cosh", std::cosh},
                                                               {"tanh", std::tanh},
                                                               {"asinh", std::asinh},
                                                               {"acosh", std::acosh},
                                                               {"atanh", std::atanh},
                                                               {"erf", std::erf},
                                                               {"sigmoid", sigmoid}}) {
    cases.addSweep<float>(fn, reference, 6e-7, 1e-44);
    cases.addSweep<double>(fn, reference, 2e-15, 0);
  }
  cases.check(GENERATE(Device::Host, Device::Gpu));
}

TEST_CASE("Fast functions are accurate enough for f16") {
  Cases cases;
  cases.approximate = true;
  cases.addSweep<float>("exp", std::exp, 1e-5, 1e-37);
  cases.addSweep<float>("sigmoid", sigmoid, 1e-5, 1e-37);
  cases.addSweep<float>("sqrt", std::sqrt, 1e-6, 0);
  cases.addSweep<float>("rsqrt", rsqrt, 1e-6, 0);
  cases.addSweep<float>("tanh", std::tanh, 5e-4, 0);
  cases.addSweep<float>("erf", std::erf, 1e-7, 1e-6);
  cases.add<float>(
      "div", {{{1, 3}, 1.f / 3}, {{2e38f, 2e38f}, 1}, {{0, 1e-40f}, 0}, {{-1, 0}, -kInf}}, 1e-6);
  cases.check(GENERATE(Device::Host, Device::Gpu));
}

TEST_CASE("Float arithmetic keeps NaN and signs") {
  Cases cases;
  cases.add<float>("sign", {{{-3}, -1}, {{0}, 0}, {{kInf}, 1}, {{kNan}, kNan}});
  cases.add<float, bool>("isnan", {{{kNan}, true}, {{kInf}, false}});
  cases.add<float, bool>("isinf", {{{kNan}, false}, {{-kInf}, true}, {{kHighest<float>}, false}});
  cases.add<float>("add", {{{kInf, -kInf}, kNan}, {{1e-45f, 1e-45f}, 3e-45f}});
  cases.add<float>("sub", {{{1, 3}, -2}});
  cases.add<float>("mul", {{{0, kInf}, kNan}, {{-2, 0}, -0.f}});
  cases.add<float>("div", {{{1, 3}, 1.f / 3}, {{0, 0}, kNan}});
  cases.add<float>("min", {{{1, 2}, 1}, {{kNan, 2}, kNan}, {{1, kNan}, kNan}});
  cases.add<float>("max", {{{1, 2}, 2}, {{kNan, 2}, kNan}, {{1, kNan}, kNan}});
  cases.add<double>("max", {{{-kInf, -2}, -2}, {{kNan, 2}, kNan}, {{1, kNan}, kNan}});
  cases.add<float>("rem", {{{-5.5, 2}, -1.5}, {{5.5, -2}, 1.5}, {{1, 0}, kNan}});
  cases.add<float>("mod", {{{-5.5, 2}, .5}, {{5.5, -2}, -.5}, {{5.5, 2}, 1.5}});
  cases.add<float>("floordiv", {{{-5.5, 2}, -3}});
  cases.add<float>("pow", {{{-2, 3}, -8}, {{-2, .5}, kNan}, {{kNan, 0}, 1}, {{0, -1}, kInf}}, 1e-6);
  cases.add<float, bool>("eq", {{{kNan, kNan}, false}, {{0, -0.f}, true}});
  cases.add<float, bool>("lt", {{{kNan, 1}, false}, {{1, 1}, false}, {{0, 1}, true}});
  cases.add<float, bool>("le", {{{kNan, 1}, false}, {{1, 1}, true}});
  cases.check(GENERATE(Device::Host, Device::Gpu));
}

template <typename T>
void addSignedCases(Cases &cases) {
  constexpr T lowest = kLowest<T>, highest = kHighest<T>, width = 8 * sizeof(T);
  cases.add<T>("neg", {{{lowest}, lowest}, {{3}, -3}});
  cases.add<T>("abs", {{{lowest}, lowest}, {{-3}, 3}});
  cases.add<T>("sign", {{{lowest}, -1}, {{0}, 0}, {{9}, 1}});
  cases.add<T>("not", {{{0}, -1}});
  cases.add<T>("add", {{{highest, 1}, lowest}});
  cases.add<T>("sub", {{{lowest, 1}, highest}});
  cases.add<T>("mul", {{{highest, 2}, -2}});
  cases.add<T>("div", {{{-7, 2}, -3}, {{7, 0}, 0}, {{lowest, -1}, lowest}});
  cases.add<T>("floordiv", {{{-7, 2}, -4}, {{-8, 2}, -4}, {{-7, 0}, 0}, {{lowest, -1}, lowest}});
  cases.add<T>("rem", {{{-7, 2}, -1}, {{7, 0}, 7}, {{lowest, -1}, 0}});
  cases.add<T>("mod", {{{-7, 2}, 1}, {{7, -2}, -1}, {{-7, 0}, -7}, {{lowest, -1}, 0}});
  cases.add<T>("pow", {{{-3, 3}, -27}, {{0, 0}, 1}, {{2, -1}, 0}, {{-1, -3}, -1}, {{2, width}, 0}});
  cases.add<T>("min", {{{lowest, 1}, lowest}});
  cases.add<T>("shl", {{{1, width - 1}, lowest}, {{1, width}, 0}, {{1, -1}, 0}});
  cases.add<T>("shr", {{{-8, 1}, -4}, {{8, width}, 0}});
}

TEST_CASE("Integers wrap and never trap") {
  Cases cases;
  addSignedCases<int8_t>(cases);
  addSignedCases<int32_t>(cases);
  addSignedCases<int64_t>(cases);
  cases.add<uint16_t>("mul", {{{65535, 65535}, 1}});
  cases.add<uint32_t>("div", {{{~0u, ~0u}, 1}, {{5, ~0u}, 0}, {{5, 0}, 0}});
  cases.add<uint8_t>("mod", {{{200, 255}, 200}});
  cases.add<uint64_t>("shr", {{{~0ul, 63}, 1}, {{~0ul, 64}, 0}});
  cases.add<uint64_t, bool>("lt", {{{1, ~0ul}, true}});
  cases.add<uint8_t>("and", {{{12, 10}, 8}});
  cases.add<uint8_t>("or", {{{12, 10}, 14}});
  cases.add<bool>("xor", {{{true, true}, false}, {{true, false}, true}});
  cases.add<bool>("not", {{{true}, false}, {{false}, true}});
  cases.add<bool>("max", {{{false, true}, true}, {{false, false}, false}});
  cases.check(GENERATE(Device::Host, Device::Gpu));
}

TEST_CASE("Casts round once") {
  Cases cases;
  cases.add<float, int32_t>("cast", {{{-2.9f}, -2},
                                     {{kNan}, kLowest<int32_t>},
                                     {{3e9}, kHighest<int32_t>},
                                     {{-kInf}, kLowest<int32_t>}});
  cases.add<double, int64_t>("cast", {{{kNan}, kLowest<int64_t>}, {{1e19}, kHighest<int64_t>}});
  cases.add<float, uint8_t>("cast", {{{200.7f}, 200}});
  cases.add<float, bool>("cast", {{{kNan}, true}, {{-0.f}, false}, {{.1f}, true}});
  cases.add<int32_t, bool>("cast", {{{256}, true}});
  cases.add<int32_t, int8_t>("cast", {{{200}, -56}});
  cases.add<uint64_t, float>("cast", {{{~0ul}, 0x1p64f}});
  cases.add<double, float>("convert", {{{1e300}, kInf}});
  cases.add<float>(
      "roundf16",
      {{{2049}, 2048}, {{2051}, 2052}, {{65520}, kInf}, {{6e-8f}, 0x1p-24f}, {{kNan}, kNan}});
  cases.add<float>("roundbf16",
                   {{{257}, 256}, {{259}, 260}, {{kHighest<float>}, kInf}, {{kNan}, kNan}});
  // Through the nearest f32, these would become ties and go down.
  cases.add<double, float>("roundf16",
                           {{{2049 + 1e-9}, 2050}, {{-2049 - 1e-9}, -2050}, {{1e300}, kInf}});
  cases.add<double, float>("roundbf16", {{{257 + 1e-9}, 258}, {{259 - 1e-9}, 258}});
  cases.check(GENERATE(Device::Host, Device::Gpu));
}

} // namespace
} // namespace onnxc::test
