#include "runtime/numeric/Views.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>

namespace onnxc::numeric {
namespace {

/// A tile of this many rows and columns is read and written within the first cache.
constexpr int64_t kTile = 32;

int64_t countOf(Axes axes) {
  int64_t count = 1;
  for (const Stride &axis : axes)
    count *= axis.size;
  return count;
}

template <int64_t Width>
void copyMatrix(const std::byte *from, Stride rows, Stride columns, std::byte *to) {
  if (columns.step == 1) {
    for (int64_t row = 0; row < rows.size; ++row)
      std::memcpy(to + row * columns.size * Width, from + row * rows.step * Width,
                  columns.size * Width);
    return;
  }
  // As when a scale is repeated along a channel's weights.
  if (columns.step == 0) {
    for (int64_t row = 0; row < rows.size; ++row) {
      std::array<std::byte, Width> value{};
      std::memcpy(value.data(), from + row * rows.step * Width, Width);
      for (int64_t at = 0; at < columns.size; ++at)
        std::memcpy(to + (row * columns.size + at) * Width, value.data(), Width);
    }
    return;
  }
  for (int64_t top = 0; top < rows.size; top += kTile)
    for (int64_t left = 0; left < columns.size; left += kTile)
      for (int64_t row = top; row < std::min(top + kTile, rows.size); ++row)
        for (int64_t at = left, end = std::min(left + kTile, columns.size); at < end; ++at)
          std::memcpy(to + (row * columns.size + at) * Width,
                      from + (row * rows.step + at * columns.step) * Width, Width);
}

/// Copies `count` elements of a view, from its `first` in row-major order.
template <int64_t Width>
void copyRange(const std::byte *from, Axes axes, int64_t first, int64_t count, std::byte *to) {
  if (axes.size() < 2) {
    int64_t step = axes.empty() ? 0 : axes[0].step;
    return copyMatrix<Width>(from + first * step * Width, {1, 0}, {count, step}, to);
  }
  int64_t inner = countOf(axes.subspan(1));
  while (count > 0) {
    const std::byte *slab = from + first / inner * axes[0].step * Width;
    int64_t taken = std::min(count, inner - first % inner);
    if (axes.size() == 2 && taken == inner) {
      taken = count / inner * inner;
      copyMatrix<Width>(slab, {count / inner, axes[0].step}, axes[1], to);
    } else {
      copyRange<Width>(slab, axes.subspan(1), first % inner, taken, to);
    }
    first += taken;
    count -= taken;
    to += taken * Width;
  }
}

} // namespace

std::pair<int64_t, int64_t> reachOf(int64_t offset, Axes axes) {
  int64_t lowest = offset, highest = offset;
  for (const Stride &axis : axes)
    (axis.step < 0 ? lowest : highest) += (axis.size - 1) * axis.step;
  return {lowest, highest};
}

int64_t locate(int64_t offset, Axes axes, int64_t index) {
  for (size_t axis = axes.size(); axis-- > 0; index /= axes[axis].size)
    offset += index % axes[axis].size * axes[axis].step;
  return offset;
}

void copyStrided(const std::byte *from, Axes axes, int64_t width, int64_t first, int64_t count,
                 std::byte *to) {
  std::array copiers{copyRange<1>, copyRange<2>, copyRange<4>, copyRange<8>};
  copiers[std::countr_zero(static_cast<uint64_t>(width))](from, axes, first, count, to);
}

void copyInterleaved(
    std::span<const int64_t> shares, int64_t width, int64_t first, int64_t count, std::byte *to,
    const std::function<const std::byte *(size_t part, int64_t first, int64_t count)> &view) {
  int64_t period = std::reduce(shares.begin(), shares.end());
  int64_t lead = 0;
  for (size_t part = 0; part < shares.size(); lead += shares[part++]) {
    int64_t share = shares[part];
    auto countBefore = [&](int64_t position) {
      return position / period * share + std::clamp<int64_t>(position % period - lead, 0, share);
    };
    int64_t own = countBefore(first);
    int64_t ownEnd = countBefore(first + count);
    const std::byte *from = view(part, own, ownEnd - own);
    while (own < ownEnd) {
      int64_t run = std::min(ownEnd - own, share - own % share);
      std::memcpy(to + (own / share * period + lead + own % share - first) * width, from,
                  run * width);
      from += run * width;
      own += run;
    }
  }
}

} // namespace onnxc::numeric
