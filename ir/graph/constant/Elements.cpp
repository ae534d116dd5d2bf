// Conversions between the element types.
#include "ir/graph/constant/Elements.h"

#include <bit>
#include <cmath>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

using namespace mlir;

namespace onnxc::graph {
namespace {

constexpr uint32_t kSignBit = 0x8000'0000;
constexpr uint32_t kInfinityBits = 0x7f80'0000;

struct F16 {
  uint16_t bits;

  static F16 nearest(float value) {
    uint32_t magnitude = std::bit_cast<uint32_t>(value) & ~kSignBit;
    uint32_t sign = std::signbit(value) ? 0x8000 : 0;
    if (magnitude >= std::bit_cast<uint32_t>(0x1p16F))
      return {static_cast<uint16_t>(sign | (magnitude > kInfinityBits ? 0x7e00 : 0x7c00))};
    // Floats near 0.5 are as far apart as subnormal halves, so this addition rounds.
    if (magnitude < std::bit_cast<uint32_t>(0x1p-14F))
      return {static_cast<uint16_t>(sign | std::bit_cast<uint32_t>(std::abs(value) + 0.5F))};
    uint32_t rebased = magnitude - ((127U - 15U) << 23);
    return {static_cast<uint16_t>(sign | ((rebased + 0xfff + ((rebased >> 13) & 1)) >> 13))};
  }

  float widen() const {
    uint32_t shifted = (bits & 0x7fffU) << 13;
    float magnitude = (bits & 0x7c00) == 0x7c00 ? std::bit_cast<float>(shifted | kInfinityBits)
                                                : std::bit_cast<float>(shifted) * 0x1p112F;
    return bits & 0x8000 ? -magnitude : magnitude;
  }
};

struct BF16 {
  uint16_t bits;

  static BF16 nearest(float value) {
    auto wide = std::bit_cast<uint32_t>(value);
    if (std::isnan(value))
      return {static_cast<uint16_t>((wide >> 16) | 0x40)};
    return {static_cast<uint16_t>((wide + 0x7fff + ((wide >> 16) & 1)) >> 16)};
  }

  float widen() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

/// A file may hold any byte for true, which a C++ bool may not.
struct Bool {
  uint8_t byte;

  uint8_t widen() const { return byte != 0; }
};

/// Rounding this again gives what rounding `value` once would.
float roundToOdd(double value) {
  auto near = static_cast<float>(value);
  if (near == value || !std::isfinite(near))
    return near;
  auto bits = std::bit_cast<uint32_t>(near);
  return std::bit_cast<float>((std::abs(near) > std::abs(value) ? bits - 1 : bits) | 1);
}

template <typename To>
To saturate(double value) {
  using Limits = std::numeric_limits<To>;
  if (std::isnan(value) || value <= static_cast<double>(Limits::min()))
    return Limits::min();
  return value >= static_cast<double>(Limits::max()) ? Limits::max() : static_cast<To>(value);
}

template <typename To, typename From>
To castTo(From value) {
  if constexpr (std::is_class_v<From>)
    return castTo<To>(value.widen());
  else if constexpr (std::is_same_v<To, Bool>)
    return {value != 0};
  else if constexpr (std::is_class_v<To>)
    return To::nearest(roundToOdd(static_cast<double>(value)));
  else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>)
    return sizeof(To) < 4 ? static_cast<To>(saturate<int32_t>(value)) : saturate<To>(value);
  else
    return static_cast<To>(value);
}

/// Calls `visit` with a value of the C++ type that stores `type`.
template <typename Visit>
void withStorageOf(Type type, Visit visit) {
  unsigned bits = type.getIntOrFloatBitWidth();
  bool isUnsigned = type.isUnsignedInteger();
  if (type.isF16())
    visit(F16{});
  else if (type.isBF16())
    visit(BF16{});
  else if (isa<FloatType>(type))
    bits == 32 ? visit(float{}) : visit(double{});
  else if (bits == 1)
    visit(Bool{});
  else if (bits == 8)
    isUnsigned ? visit(uint8_t{}) : visit(int8_t{});
  else if (bits == 16)
    isUnsigned ? visit(uint16_t{}) : visit(int16_t{});
  else if (bits == 32)
    isUnsigned ? visit(uint32_t{}) : visit(int32_t{});
  else
    isUnsigned ? visit(uint64_t{}) : visit(int64_t{});
}

#ifdef __x86_64__
/// Returns how many elements it did.
[[gnu::target("avx,f16c")]] int64_t narrowVectors(const std::byte *from, int64_t count,
                                                  std::byte *to) {
  constexpr int64_t kLanes = 8;
  int64_t done = 0;
  for (; done + kLanes <= count; done += kLanes) {
    __m256 wide;
    std::memcpy(&wide, from + done * sizeof(float), sizeof wide);
    __m128i narrow = _mm256_cvtps_ph(wide, _MM_FROUND_TO_NEAREST_INT);
    std::memcpy(to + done * sizeof(F16), &narrow, sizeof narrow);
  }
  return done;
}
#endif

} // namespace

void narrowToF16(const std::byte *from, int64_t count, std::byte *to) {
  int64_t done = 0;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) // Every such processor has F16C.
    done = narrowVectors(from, count, to);
#endif
  for (; done < count; ++done) {
    float wide = 0;
    std::memcpy(&wide, from + done * sizeof wide, sizeof wide);
    F16 narrow = F16::nearest(wide);
    std::memcpy(to + done * sizeof narrow, &narrow, sizeof narrow);
  }
}

template <typename Lane>
void loadElements(Elements from, MutableArrayRef<Lane> to) {
  withStorageOf(from.type, [&](auto stored) {
    const std::byte *next = from.data;
    for (Lane &lane : to) {
      std::memcpy(&stored, next, sizeof stored);
      lane = castTo<Lane>(stored);
      next += sizeof stored;
    }
  });
}

template <typename Lane>
void storeElements(ArrayRef<Lane> from, Type type, std::byte *to) {
  withStorageOf(type, [&](auto stored) {
    std::byte *next = to;
    for (Lane lane : from) {
      stored = castTo<decltype(stored)>(lane);
      std::memcpy(next, &stored, sizeof stored);
      next += sizeof stored;
    }
  });
}

template void loadElements(Elements, MutableArrayRef<double>);
template void loadElements(Elements, MutableArrayRef<int64_t>);
template void loadElements(Elements, MutableArrayRef<uint64_t>);
template void storeElements(ArrayRef<double>, Type, std::byte *);
template void storeElements(ArrayRef<int64_t>, Type, std::byte *);
template void storeElements(ArrayRef<uint64_t>, Type, std::byte *);

} // namespace onnxc::graph
