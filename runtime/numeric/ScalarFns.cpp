// The scalar functions, computed in 64 bits and then rounded or wrapped to the result's type.
#include "runtime/numeric/Elements.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <map>

namespace onnxc::numeric {
namespace {

using format::ScalarFunction;
using enum ScalarFunction;

/// Few enough that the lanes of all operands stay in the first cache.
constexpr int64_t kBatch = 512;

/// The operands of a function. Its results replace the first.
template <typename Lane>
struct Lanes {
  std::array<std::array<Lane, kBatch>, 3> operands;
  int64_t count = 0;

  template <typename Fn>
  void map(Fn fn) {
    auto &[a, b, c] = operands;
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (std::is_invocable_v<Fn, Lane>)
        a[i] = fn(a[i]);
      else if constexpr (std::is_invocable_v<Fn, Lane, Lane>)
        a[i] = fn(a[i], b[i]);
      else
        a[i] = fn(a[i], b[i], c[i]);
    }
  }
};

using Unary = double (*)(double);

Unary unaryFloatFn(ScalarFunction fn) {
  static const std::map<ScalarFunction, Unary> kFunctions = {
      {Neg, [](double x) { return -x; }},
      {Abs, std::fabs},
      {Sign, [](double x) { return x == 0 || std::isnan(x) ? x : std::copysign(1.0, x); }},
      {Floor, std::floor},
      {Ceil, std::ceil},
      {Round, std::nearbyint},
      {Trunc, std::trunc},
      {Sqrt, std::sqrt},
      {Rsqrt, [](double x) { return 1 / std::sqrt(x); }},
      {Exp, std::exp},
      {Expm1, std::expm1},
      {Log, std::log},
      {Log1p, std::log1p},
      {Sin, std::sin},
      {Cos, std::cos},
      {Tan, std::tan},
      {Asin, std::asin},
      {Acos, std::acos},
      {Atan, std::atan},
      {Sinh, std::sinh},
      {Cosh, std::cosh},
      {Tanh, std::tanh},
      {Asinh, std::asinh},
      {Acosh, std::acosh},
      {Atanh, std::atanh},
      {Erf, std::erf},
      {Sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }},
      {IsNan, [](double x) { return std::isnan(x) ? 1.0 : 0.0; }},
      {IsInf, [](double x) { return std::isinf(x) ? 1.0 : 0.0; }}};
  return kFunctions.at(fn);
}

/// From a remainder with the dividend's sign to one with the divisor's.
template <typename T>
T withSignOf(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

void compute(ScalarFunction fn, Lanes<double> &lanes, unsigned) {
  switch (fn) {
  case Add:
    return lanes.map(std::plus<>());
  case Sub:
    return lanes.map(std::minus<>());
  case Mul:
    return lanes.map(std::multiplies<>());
  case Div:
    return lanes.map(std::divides<>());
  case FloorDiv:
    return lanes.map([](double a, double b) { return std::floor(a / b); });
  case Rem:
    return lanes.map([](double a, double b) { return std::fmod(a, b); });
  case Mod:
    return lanes.map([](double a, double b) { return withSignOf(std::fmod(a, b), b); });
  case Pow:
    return lanes.map([](double a, double b) { return std::pow(a, b); });
  case Min:
    return lanes.map([](double a, double b) { return std::isnan(b) ? b : std::min(a, b); });
  case Max:
    return lanes.map([](double a, double b) { return std::isnan(b) ? b : std::max(a, b); });
  default:
    return lanes.map(unaryFloatFn(fn));
  }
}

template <typename T>
T quotient(T a, T b) {
  if (std::is_signed_v<T> && b == T(-1))
    return static_cast<T>(-static_cast<uint64_t>(a));
  return b == 0 ? 0 : a / b;
}

template <typename T>
T remainderOf(T a, T b) {
  return static_cast<T>(a - static_cast<uint64_t>(quotient(a, b)) * b);
}

template <typename T>
T power(T base, T exponent) {
  if (exponent < 0 && base != 1 && base != T(-1))
    return 0;
  uint64_t result = 1;
  uint64_t square = base;
  for (uint64_t rest = exponent; rest != 0; rest >>= 1, square *= square)
    result *= rest & 1 ? square : 1;
  return static_cast<T>(result);
}

template <std::integral T>
void compute(ScalarFunction fn, Lanes<T> &lanes, unsigned width) {
  switch (fn) {
  case Neg:
    return lanes.map(std::negate<uint64_t>());
  case Abs:
    return lanes.map([](T a) { return a < 0 ? -static_cast<uint64_t>(a) : a; });
  case Sign:
    return lanes.map([](T a) { return int{a > 0} - int{a < 0}; });
  case Floor:
  case Ceil:
  case Round:
  case Trunc:
    return;
  case Not:
    return lanes.map([&](T a) { return width == 1 ? a ^ 1 : ~a; });
  case Add:
    return lanes.map(std::plus<uint64_t>());
  case Sub:
    return lanes.map(std::minus<uint64_t>());
  case Mul:
    return lanes.map(std::multiplies<uint64_t>());
  case Div:
    return lanes.map(quotient<T>);
  case FloorDiv:
    return lanes.map([](T a, T b) {
      T rest = remainderOf(a, b);
      return quotient(a, b) - (withSignOf(rest, b) == rest ? 0 : 1);
    });
  case Rem:
    return lanes.map(remainderOf<T>);
  case Mod:
    return lanes.map([](T a, T b) { return withSignOf(remainderOf(a, b), b); });
  case Pow:
    return lanes.map(power<T>);
  case Min:
    return lanes.map([](T a, T b) { return std::min(a, b); });
  case Max:
    return lanes.map([](T a, T b) { return std::max(a, b); });
  case And:
    return lanes.map(std::bit_and<>());
  case Or:
    return lanes.map(std::bit_or<>());
  case Xor:
    return lanes.map(std::bit_xor<>());
  case Shl:
    return lanes.map([&](uint64_t a, uint64_t b) { return b < width ? a << b : 0; });
  case Shr:
    return lanes.map([&](T a, uint64_t b) { return b < width ? a >> b : 0; });
  default:
    return lanes.map([real = unaryFloatFn(fn)](T a) {
      double value = real(static_cast<double>(a));
      return std::abs(value) < 0x1p63 ? static_cast<int64_t>(value) : 0;
    });
  }
}

// float8e4m3fn has a sign, four bits of exponent and three of fraction, and no infinity.
constexpr int kE4M3Sign = 0x80, kE4M3Nan = 0x7f, kE4M3LeastExponent = -6;
constexpr double kE4M3Largest = 448;

double fromE4M3(int code) {
  int exponent = (code & kE4M3Nan) >> 3, fraction = code & 7;
  double magnitude = (code & kE4M3Nan) == kE4M3Nan
                         ? NAN
                         : std::ldexp(exponent == 0 ? fraction : 8 + fraction,
                                      std::max(exponent - 1, 0) + kE4M3LeastExponent - 3);
  return code & kE4M3Sign ? -magnitude : magnitude;
}

double toE4M3(double x) {
  if (std::isnan(x))
    return kE4M3Nan;
  double magnitude = std::min(std::abs(x), kE4M3Largest);
  int exponent = std::max(std::ilogb(magnitude), kE4M3LeastExponent);
  // A fraction that rounds up to 16 carries into the exponent.
  return (std::signbit(x) ? kE4M3Sign : 0) + (exponent - kE4M3LeastExponent) * 8 +
         std::nearbyint(std::ldexp(magnitude, 3 - exponent));
}

/// For the functions between floats and codes.
double recode(ScalarFunction fn, double x, ElementType result) {
  if (fn != Saturate)
    return fn == FromE4M3 ? fromE4M3(static_cast<int>(x)) : toE4M3(x);
  double least = isUnsigned(result) ? 0 : INT8_MIN;
  return std::isnan(x) ? 0 : std::clamp(std::nearbyint(x), least, least + UINT8_MAX);
}

bool recodes(ScalarFunction fn) { return fn == Saturate || fn == ToE4M3 || fn == FromE4M3; }

template <typename Lane>
void applyInLanes(ScalarFunction fn, std::span<const Elements> operands, int64_t count,
                  ElementType type, std::byte *result) {
  Lanes<Lane> lanes;
  for (int64_t done = 0; done < count; done += kBatch) {
    lanes.count = std::min(kBatch, count - done);
    for (size_t i = 0; i < operands.size(); ++i)
      loadElements({operands[i].type, operands[i].data + done * widthOf(operands[i].type)},
                   std::span<Lane>(lanes.operands[i].data(), lanes.count));
    if (fn == Eq)
      lanes.map(std::equal_to<>());
    else if (fn == Lt)
      lanes.map(std::less<>());
    else if (fn == Le)
      lanes.map(std::less_equal<>());
    else if (fn == Select)
      lanes.map([](Lane condition, Lane a, Lane b) { return condition != 0 ? a : b; });
    else if (recodes(fn))
      lanes.map([&](Lane a) { return recode(fn, static_cast<double>(a), type); });
    else if (fn != Cast && fn != Convert)
      compute(fn, lanes, type == ElementType::Bool ? 1 : widthOf(type) * 8);
    storeElements(std::span<const Lane>(lanes.operands[0].data(), lanes.count), type,
                  result + done * widthOf(type));
  }
}

/// Folding a norm into a weight. The product of two floats is exact in 64 bits, so it rounds alike.
void multiplyF32(const std::byte *left, const std::byte *right, int64_t count, std::byte *result) {
  for (int64_t i = 0; i < count; ++i) {
    float a = 0, b = 0;
    std::memcpy(&a, left + i * sizeof a, sizeof a);
    std::memcpy(&b, right + i * sizeof b, sizeof b);
    a *= b;
    std::memcpy(result + i * sizeof a, &a, sizeof a);
  }
}

} // namespace

void apply(ScalarFunction fn, std::span<const Elements> operands, int64_t count, ElementType type,
           std::byte *result) {
  using enum ElementType;
  ElementType source = operands.back().type;
  if ((fn == Cast || fn == Convert) && source == F32 && type == F16)
    narrowToF16(operands[0].data, count, result);
  else if (fn == Mul && operands[0].type == F32 && source == F32 && type == F32)
    multiplyF32(operands[0].data, operands[1].data, count, result);
  else if (isFloat(source) || recodes(fn))
    applyInLanes<double>(fn, operands, count, type, result);
  else if (isUnsigned(source))
    applyInLanes<uint64_t>(fn, operands, count, type, result);
  else
    applyInLanes<int64_t>(fn, operands, count, type, result);
}

} // namespace onnxc::numeric
