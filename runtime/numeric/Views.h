// Copies of strided and interleaved views.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

namespace onnxc::numeric {

struct Stride {
  int64_t size, step;

  bool operator==(const Stride &) const = default;
};
using Axes = std::span<const Stride>;

/// The lowest and the highest position that a view reads.
std::pair<int64_t, int64_t> reachOf(int64_t offset, Axes axes);
/// Where a view's element at the row-major position `index` is.
int64_t locate(int64_t offset, Axes axes, int64_t index);

/// Copies `count` elements of `width` bytes, from a view's `first` in row-major order.
void copyStrided(const std::byte *from, Axes axes, int64_t width, int64_t first, int64_t count,
                 std::byte *to);

/// The same for a sequence that takes `shares[i]` elements of each part in turn. `view` gives a
/// range of one part, which must last until its next call.
void copyInterleaved(
    std::span<const int64_t> shares, int64_t width, int64_t first, int64_t count, std::byte *to,
    const std::function<const std::byte *(size_t part, int64_t first, int64_t count)> &view);

} // namespace onnxc::numeric
