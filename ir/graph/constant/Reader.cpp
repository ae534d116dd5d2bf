#include "ir/graph/constant/Elements.h"
#include "ir/graph/constant/Storage.h"

#include <cstring>

using namespace mlir;

namespace onnxc::graph {
namespace {

/// A tile of this many rows and columns is read and written within the first cache.
constexpr int64_t kTile = 32;

int64_t countOf(ArrayRef<Stride> axes) {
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
  for (int64_t top = 0; top < rows.size; top += kTile)
    for (int64_t left = 0; left < columns.size; left += kTile)
      for (int64_t row = top; row < std::min(top + kTile, rows.size); ++row)
        for (int64_t at = left, end = std::min(left + kTile, columns.size); at < end; ++at)
          std::memcpy(to + (row * columns.size + at) * Width,
                      from + (row * rows.step + at * columns.step) * Width, Width);
}

/// Copies `count` elements of a view, from its `first` in row-major order.
template <int64_t Width>
void copyRange(const std::byte *from, ArrayRef<Stride> axes, int64_t first, int64_t count,
               std::byte *to) {
  if (axes.size() < 2) {
    int64_t step = axes.empty() ? 0 : axes[0].step;
    return copyMatrix<Width>(from + first * step * Width, {1, 0}, {count, step}, to);
  }
  int64_t inner = countOf(axes.drop_front());
  while (count > 0) {
    const std::byte *slab = from + first / inner * axes[0].step * Width;
    int64_t taken = std::min(count, inner - first % inner);
    if (axes.size() == 2 && taken == inner) {
      taken = count / inner * inner;
      copyMatrix<Width>(slab, {count / inner, axes[0].step}, axes[1], to);
    } else {
      copyRange<Width>(slab, axes.drop_front(), first % inner, taken, to);
    }
    first += taken;
    count -= taken;
    to += taken * Width;
  }
}

} // namespace

const std::byte *ConstantReader::view(const Constant &from, int64_t first, int64_t count,
                                      std::vector<std::byte> &scratch) {
  const auto &storage = Constant::Storage::of(from);
  int64_t width = byteWidth(storage.element);
  if (const auto *held = std::get_if<Held>(&storage.recipe))
    return held->data + first * width;
  scratch.resize(count * width);
  fill(storage, first, count, scratch.data());
  return scratch.data();
}

void ConstantReader::fillStrided(const Strided &strided, int64_t first, int64_t count,
                                 std::byte *to) {
  const auto &source = Constant::Storage::of(strided.source);
  if (count == 1 || (strided.axes.size() == 1 && strided.axes[0].step == 1)) {
    int64_t position = strided.offset;
    for (const Stride &axis : llvm::reverse(strided.axes)) {
      position += first % axis.size * axis.step;
      first /= axis.size;
    }
    return fill(source, position, count, to);
  }

  int64_t lowest = strided.offset;
  int64_t highest = strided.offset;
  for (const Stride &axis : strided.axes)
    (axis.step < 0 ? lowest : highest) += (axis.size - 1) * axis.step;
  std::vector<std::byte> &kept = sources[&strided];
  const std::byte *from =
      kept.empty() ? view(strided.source, lowest, highest - lowest + 1, kept) : kept.data();

  int64_t width = byteWidth(source.element);
  std::array copiers{copyRange<1>, copyRange<2>, copyRange<4>, copyRange<8>};
  copiers[llvm::Log2_64(width)](from + (strided.offset - lowest) * width, strided.axes, first,
                                count, to);
}

void ConstantReader::fillInterleaved(const Interleaved &whole, int64_t first, int64_t count,
                                     std::byte *to) {
  int64_t width = byteWidth(whole.parts[0].elementType());
  int64_t period = 0;
  for (const Constant &part : whole.parts)
    period += part.size() / whole.rounds;
  int64_t end = first + count;
  int64_t lead = 0;
  std::vector<std::byte> scratch;
  for (const Constant &part : whole.parts) {
    int64_t share = part.size() / whole.rounds;
    auto countBefore = [&](int64_t position) {
      return position / period * share + std::clamp<int64_t>(position % period - lead, 0, share);
    };
    int64_t own = countBefore(first);
    int64_t ownEnd = countBefore(end);
    const std::byte *from = view(part, own, ownEnd - own, scratch);
    while (own < ownEnd) {
      int64_t run = std::min(ownEnd - own, share - own % share);
      std::memcpy(to + (own / share * period + lead + own % share - first) * width, from,
                  run * width);
      from += run * width;
      own += run;
    }
    lead += share;
  }
}

void ConstantReader::fill(const Constant::Storage &from, int64_t first, int64_t count,
                          std::byte *to) {
  assert(first >= 0 && count >= 0 && first + count <= from.size);
  int64_t width = byteWidth(from.element);
  if (count == 0)
    return;
  if (const auto *held = std::get_if<Held>(&from.recipe)) {
    std::memcpy(to, held->data + first * width, count * width);
  } else if (const auto *strided = std::get_if<Strided>(&from.recipe)) {
    fillStrided(*strided, first, count, to);
  } else if (const auto *interleaved = std::get_if<Interleaved>(&from.recipe)) {
    fillInterleaved(*interleaved, first, count, to);
  } else {
    constexpr int64_t kPiece = 1 << 17;
    const auto &[fn, operands] = std::get<Computed>(from.recipe);
    std::array<std::vector<std::byte>, 3> scratch;
    for (int64_t done = 0; done < count; done += kPiece) {
      int64_t piece = std::min(kPiece, count - done);
      SmallVector<Elements, 3> values;
      for (auto [operand, bytes] : llvm::zip(operands, scratch))
        values.push_back({operand.elementType(), view(operand, first + done, piece, bytes)});
      applyScalarFn(fn, values, piece, from.element, to + done * width);
    }
  }
}

} // namespace onnxc::graph
