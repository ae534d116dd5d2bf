// Conversions between the element types.
#include "runtime/numeric/Elements.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace onnxc::numeric {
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
void withStorageOf(ElementType type, Visit visit) {
  switch (type) {
  case ElementType::Bool:
    return visit(Bool{});
  case ElementType::I8:
    return visit(int8_t{});
  case ElementType::I16:
    return visit(int16_t{});
  case ElementType::I32:
    return visit(int32_t{});
  case ElementType::I64:
    return visit(int64_t{});
  case ElementType::U8:
    return visit(uint8_t{});
  case ElementType::U16:
    return visit(uint16_t{});
  case ElementType::U32:
    return visit(uint32_t{});
  case ElementType::U64:
    return visit(uint64_t{});
  case ElementType::F16:
    return visit(F16{});
  case ElementType::BF16:
    return visit(BF16{});
  case ElementType::F32:
    return visit(float{});
  default:
    return visit(double{});
  }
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

int64_t widthOf(ElementType type) {
  int64_t width = 0;
  withStorageOf(type, [&](auto stored) { width = sizeof stored; });
  return width;
}

/// Magnitudes are in the order of their bits, and integers are compared many at a time.
template <typename Bits>
static double largestByBits(Elements from, int64_t count, Bits infinity) {
  Bits largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    Bits bits = 0;
    std::memcpy(&bits, from.data + i * sizeof bits, sizeof bits);
    bits &= std::numeric_limits<Bits>::max();
    largest = std::max(largest, bits < infinity ? bits : Bits{0});
  }
  double value = 0;
  loadElements({from.type, reinterpret_cast<const std::byte *>(&largest)},
               std::span<double>(&value, 1));
  return value;
}

double largestMagnitude(Elements from, int64_t count) {
  if (from.type == ElementType::F32)
    return largestByBits<int32_t>(from, count, kInfinityBits);
  if (from.type == ElementType::F16 || from.type == ElementType::BF16)
    return largestByBits<int16_t>(from, count, from.type == ElementType::F16 ? 0x7c00 : 0x7f80);
  double largest = 0;
  withStorageOf(from.type, [&](auto stored) {
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(&stored, from.data + i * sizeof stored, sizeof stored);
      if (double value = std::abs(castTo<double>(stored)); std::isfinite(value))
        largest = std::max(largest, value);
    }
  });
  return largest;
}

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
void loadElements(Elements from, std::span<Lane> to) {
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
void storeElements(std::span<const Lane> from, ElementType type, std::byte *to) {
  withStorageOf(type, [&](auto stored) {
    std::byte *next = to;
    for (Lane lane : from) {
      stored = castTo<decltype(stored)>(lane);
      std::memcpy(next, &stored, sizeof stored);
      next += sizeof stored;
    }
  });
}

void Sums::add(Elements piece, int64_t size) {
  auto addTo = [&]<typename Lane>(std::vector<Lane> &sums) {
    std::vector<Lane> terms(size);
    loadElements<Lane>(piece, terms);
    sums.resize(count);
    for (Lane term : terms) {
      sums[position / (length * inner) * inner + position % inner] += term;
      ++position;
    }
  };
  isFloat(piece.type) ? addTo(floats) : addTo(integers);
}

std::vector<std::byte> Sums::finish(ElementType type) const {
  std::vector<std::byte> bytes(count * widthOf(type));
  storeElements<double>(floats, type, bytes.data());
  storeElements<uint64_t>(integers, type, bytes.data());
  return bytes;
}

template void loadElements(Elements, std::span<double>);
template void loadElements(Elements, std::span<int64_t>);
template void loadElements(Elements, std::span<uint64_t>);
template void storeElements(std::span<const double>, ElementType, std::byte *);
template void storeElements(std::span<const int64_t>, ElementType, std::byte *);
template void storeElements(std::span<const uint64_t>, ElementType, std::byte *);

} // namespace onnxc::numeric
