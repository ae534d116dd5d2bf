// Deformable DETR's attention: a weighted sum of bilinear samples from several levels of features.
#pragma once

#include "PlainCuda.cuh"

namespace onnxc::deformable {

struct Level {
  /// A level that lies outside the pixels starts at -1, and gives NaN.
  i32 height, width, start;
};

struct Sizes {
  i64 images, pixels, queries, heads, features, levels, points;
};

/// A thread has `Width` features of one query's head, so neighbours read one line of each pixel.
template <int Width, typename Value, typename Point, typename Weight>
ONNXC_DEVICE void attend(const Value *values, const Level *levels, const Point *locations,
                         const Weight *weights, Value *results, Sizes n) {
  struct alignas(Width * sizeof(Value) < 16 ? Width * sizeof(Value) : 16) Pack {
    Value lanes[Width];
  };
  i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x, packs = n.features / Width;
  if (thread >= n.images * n.queries * n.heads * packs)
    return;
  i64 row = thread / packs, image = row / (n.queries * n.heads), step = n.heads * packs;
  const Pack *own =
      reinterpret_cast<const Pack *>(values) + image * n.pixels * step + thread % step;
  f32 sums[Width] = {};
  for (i64 level = 0; level < n.levels; ++level) {
    auto [height, width, start] = levels[level];
    if (start < 0) {
      for (f32 &sum : sums)
        sum = kNan;
      break;
    }
    ONNXC_UNROLL_BY(4)
    for (i64 point = 0; point < n.points; ++point) {
      i64 sample = (row * n.levels + level) * n.points + point;
      f32 x = f32(locations[2 * sample]) * width - 0.5f, left = floorf(x);
      f32 y = f32(locations[2 * sample + 1]) * height - 0.5f, top = floorf(y);
      f32 weight = weights[sample];
      ONNXC_UNROLL
      for (int corner = 0; corner < 4; ++corner) {
        f32 column = left + corner % 2, line = top + corner / 2;
        if (!(column >= 0 && column < width && line >= 0 && line < height))
          continue;
        f32 share = weight * (1 - fabsf(x - column)) * (1 - fabsf(y - line));
        Pack pixel = own[(start + i32(line) * width + i32(column)) * step];
        ONNXC_UNROLL
        for (int lane = 0; lane < Width; ++lane)
          sums[lane] = fmaf(share, f32(pixel.lanes[lane]), sums[lane]);
      }
    }
  }
  Pack result;
  ONNXC_UNROLL
  for (int lane = 0; lane < Width; ++lane)
    result.lanes[lane] = sums[lane];
  reinterpret_cast<Pack *>(results)[thread] = result;
}

} // namespace onnxc::deformable
