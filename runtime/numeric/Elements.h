// Arithmetic on runs of dense elements, which need no alignment. The compiler folds constants with
// it and a refit packs weights with it, so both get the same bits. Types go up to F64.
#pragma once

#include "runtime/format/model_generated.h"

#include <span>

namespace onnxc::numeric {

using format::ElementType;

struct Elements {
  ElementType type;
  const std::byte *data;
};

int64_t widthOf(ElementType type);
inline bool isFloat(ElementType type) {
  return type >= ElementType::F16 && type <= ElementType::F64;
}
inline bool isUnsigned(ElementType type) {
  return type >= ElementType::U8 && type <= ElementType::U64;
}

/// Both cast each element. `Lane` is double, int64_t or uint64_t.
template <typename Lane>
void loadElements(Elements from, std::span<Lane> to);
template <typename Lane>
void storeElements(std::span<const Lane> from, ElementType type, std::byte *to);

/// Computes `count` elements of `type`.
void apply(format::ScalarFunction fn, std::span<const Elements> operands, int64_t count,
           ElementType type, std::byte *result);

/// Rounds f32 elements to f16. It is most of the arithmetic on a model's weights.
void narrowToF16(const std::byte *from, int64_t count, std::byte *to);

/// Of the finite elements, or 0.
double largestMagnitude(Elements from, int64_t count);

/// base + scale * left * right, for row-major matrices of f32.
void addProduct(const std::byte *base, std::span<const float> left, std::span<const float> right,
                int64_t terms, float scale, std::byte *to);

/// Sums along the middle axis of a sequence that comes in pieces, in order and in 64 bits.
class Sums {
public:
  Sums(int64_t count, int64_t length, int64_t inner) : count(count), length(length), inner(inner) {}

  void add(Elements piece, int64_t size);
  std::vector<std::byte> finish(ElementType type) const;

private:
  int64_t count, length, inner, position = 0;
  /// Only one of them is used.
  std::vector<double> floats;
  std::vector<uint64_t> integers;
};

} // namespace onnxc::numeric
