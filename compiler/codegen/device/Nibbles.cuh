// Products with 4-bit weights, in two instructions each.
#pragma once

#include "Scalar.cuh"

namespace onnxc {

/// Adds the products of a word's eight codes, the lowest first, with factors below 2^27.
///
/// A code that is masked where it stands is a subnormal float, so it needs no conversion. The
/// factor makes up for its place, and that is work which all the rows of a thread share.
ONNXC_DEVICE f32 addNibbleProducts(f32 sum, u8 b0, u8 b1, u8 b2, u8 b3, f32 x0, f32 x1, f32 x2,
                                   f32 x3, f32 x4, f32 x5, f32 x6, f32 x7) {
  u32 word = b0 | u32(b1) << 8 | u32(b2) << 16 | u32(b3) << 24;
  const f32 factors[] = {x0, x1, x2, x3, x4, x5, x6, x7};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    int place = 4 * (i % 6);
    f32 code = bitCast<f32>((i < 6 ? word : word >> 24) & 15u << place);
    sum = fn::fma(code, factors[i] * (0x1p100f / f32(1 << place)), sum);
  }
  return sum;
}

ONNXC_DEVICE f32 finishNibbleProducts(f32 sum) { return sum * 0x1p49f; }

} // namespace onnxc
