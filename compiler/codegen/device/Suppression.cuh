// Greedy non-maximum suppression over all classes of an image, with results of a fixed size.
//
// A candidate is a key: its score's bits above the complement of its position. So keys differ, the
// largest is the best, and no result depends on the order in which they were collected.
#pragma once

#include "PlainCuda.cuh"

namespace onnxc::suppression {

/// Threads of `suppress`, and the most candidates that it holds at a time.
constexpr int kChunk = 512;
/// As in TensorRT, only so many of an image's best candidates count.
constexpr u32 kMostCandidates = 5000;
constexpr int kDigitBits = 8, kDigits = 1 << kDigitBits;

ONNXC_DEVICE u64 keyOf(f32 score, u32 position) {
  u32 bits = bitCast<u32>(score + 0.f);
  return u64(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~position;
}

/// A thread for each score; the grid's y is the image.
template <typename T>
ONNXC_DEVICE void collect(const T *scores, u64 *keys, u32 *counts, u32 length, u32 classes,
                          f32 threshold, i64 background) {
  u32 position = blockIdx.x * blockDim.x + threadIdx.x;
  u64 first = u64(blockIdx.y) * length;
  if (position >= length)
    return;
  f32 score = scores[first + position];
  if (!(score >= threshold) || position % classes == background)
    return;
  // The profiler repeats a launch without the one that zeroes the counts.
  if (u32 slot = atomicAdd(counts + blockIdx.y, 1u); slot < length)
    keys[first + slot] = keyOf(score, position);
}

/// A bound such that half a chunk to a whole one of the keys lie from it up to `ceiling`. More than
/// a chunk must lie below `ceiling`. Each round settles one digit.
ONNXC_DEVICE u64 findFloor(const u64 *keys, u32 count, u64 ceiling) {
  __shared__ u32 histogram[kDigits];
  u64 prefix = 0;
  u32 taken = 0;
  for (int shift = 64 - kDigitBits; shift >= 0; shift -= kDigitBits) {
    if (threadIdx.x < kDigits)
      histogram[threadIdx.x] = 0;
    __syncthreads();
    ONNXC_UNROLL_BY(4)
    for (u32 i = threadIdx.x; i < count; i += kChunk)
      if (u64 key = keys[i]; key < ceiling && (key ^ prefix) >> shift < kDigits)
        atomicAdd(&histogram[key >> shift & (kDigits - 1)], 1u);
    __syncthreads();
    int digit = kDigits - 1;
    while (digit > 0 && taken + histogram[digit] <= kChunk)
      taken += histogram[digit--];
    __syncthreads();
    if (taken >= kChunk / 2)
      return prefix + (u64(digit + 1) << shift);
    prefix |= u64(digit) << shift;
  }
  return prefix;
}

/// Of two corners, in any order.
ONNXC_DEVICE bool overlaps(float4 a, float4 b, f32 limit) {
  auto common = [](f32 a0, f32 a1, f32 b0, f32 b1) {
    return fmaxf(fminf(fmaxf(a0, a1), fmaxf(b0, b1)) - fmaxf(fminf(a0, a1), fminf(b0, b1)), 0);
  };
  auto area = [](float4 box) { return fabsf((box.z - box.x) * (box.w - box.y)); };
  f32 both = common(a.x, a.z, b.x, b.z) * common(a.y, a.w, b.y, b.w);
  f32 either = area(a) + area(b) - both;
  return (both > 0 && either > 0 ? both / either : 0) >= limit;
}

struct Settings {
  /// Of an image: scores, classes, boxes for each anchor, and results.
  u32 length, classes, variants, most;
  f32 limit;
  bool ignoresClass;
};

/// A block for each image. It takes the best candidates that are left a chunk at a time, so it
/// seldom sorts more than the first.
template <typename T>
ONNXC_DEVICE void suppress(const float4 *boxes, const T *scores, const u64 *keys, const u32 *counts,
                           i32 *numKept, float4 *keptBoxes, f32 *keptScores, i32 *keptClasses,
                           Settings given) {
  constexpr int kWarps = kChunk / kWarpSize;
  __shared__ u64 chunk[kChunk], sorted[kChunk];
  __shared__ float4 chunkBoxes[kChunk];
  __shared__ i32 chunkClasses[kChunk];
  __shared__ u32 filled, openLanes[2][kWarps];
  u64 image = blockIdx.x;
  u32 thread = threadIdx.x, lane = thread % kWarpSize;
  boxes += image * (given.length / max(given.classes, 1u)) * given.variants;
  scores += image * given.length, keys += image * given.length;
  keptBoxes += image * given.most, keptScores += image * given.most;
  keptClasses += image * given.most;

  u32 count = min(counts[image], given.length), wanted = min(count, +kMostCandidates), kept = 0;
  u64 ceiling = ~0ull;
  for (u32 seen = 0; seen < wanted && kept < given.most;) {
    u64 floor = count - seen > kChunk ? findFloor(keys, count, ceiling) : 0;
    if (thread == 0)
      filled = 0;
    __syncthreads();
    ONNXC_UNROLL_BY(4)
    for (u32 i = thread; i < count; i += kChunk)
      if (u64 key = keys[i]; key >= floor && key < ceiling)
        chunk[atomicAdd(&filled, 1u) % kChunk] = key;
    __syncthreads();
    u32 size = min(filled, u32(kChunk));
    if (thread < size) {
      u32 rank = 0;
      for (u32 i = 0; i < size; ++i)
        rank += chunk[i] > chunk[thread];
      sorted[rank] = chunk[thread];
    }
    __syncthreads();

    bool isOpen = thread < min(size, wanted - seen);
    u32 position = isOpen ? ~u32(sorted[thread]) : 0;
    isOpen &= position < given.length;
    i32 label = position % given.classes;
    float4 box = boxes[!isOpen ? 0 : given.variants == 1 ? position / given.classes : position];
    chunkBoxes[thread] = box, chunkClasses[thread] = label;
    auto losesTo = [&](float4 other, i32 otherLabel) {
      return (given.ignoresClass || label == otherLabel) && overlaps(box, other, given.limit);
    };
    for (u32 i = 0; i < kept && isOpen; ++i)
      isOpen = !losesTo(keptBoxes[i], keptClasses[i]);

    for (int turn = 0; kept < given.most; turn ^= 1, ++kept) {
      if (u32 lanes = __ballot_sync(~0u, isOpen); lane == 0)
        openLanes[turn][thread / kWarpSize] = lanes;
      __syncthreads();
      int warp = __ffs(__ballot_sync(~0u, lane < kWarps && openLanes[turn][lane] != 0)) - 1;
      if (warp < 0)
        break;
      u32 best = warp * kWarpSize + __ffs(openLanes[turn][warp]) - 1;
      if (thread == best)
        keptBoxes[kept] = box, keptScores[kept] = scores[position], keptClasses[kept] = label;
      isOpen = isOpen && thread != best && !losesTo(chunkBoxes[best], chunkClasses[best]);
    }
    __syncthreads();
    seen += max(size, 1u), ceiling = floor;
  }

  for (u32 i = kept + thread; i < given.most; i += kChunk)
    keptBoxes[i] = {0, 0, 0, 0}, keptScores[i] = 0, keptClasses[i] = 0;
  if (thread == 0)
    numKept[image] = kept;
}

} // namespace onnxc::suppression
