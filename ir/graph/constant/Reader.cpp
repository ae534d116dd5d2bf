#include "ir/graph/constant/Elements.h"
#include "ir/graph/constant/Storage.h"

#include <cstring>

using namespace mlir;

namespace onnxc::graph {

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
  if (count == 1 || (strided.axes.size() == 1 && strided.axes[0].step == 1))
    return fill(source, numeric::locate(strided.offset, strided.axes, first), count, to);

  auto [lowest, highest] = numeric::reachOf(strided.offset, strided.axes);
  std::vector<std::byte> &kept = sources[&strided];
  const std::byte *from =
      kept.empty() ? view(strided.source, lowest, highest - lowest + 1, kept) : kept.data();
  int64_t width = byteWidth(source.element);
  numeric::copyStrided(from + (strided.offset - lowest) * width, strided.axes, width, first, count,
                       to);
}

void ConstantReader::fillInterleaved(const Interleaved &whole, int64_t first, int64_t count,
                                     std::byte *to) {
  SmallVector<int64_t> shares;
  for (const Constant &part : whole.parts)
    shares.push_back(part.size() / whole.rounds);
  std::vector<std::byte> scratch;
  numeric::copyInterleaved(shares, byteWidth(whole.parts[0].elementType()), first, count, to,
                           [&](size_t part, int64_t start, int64_t length) {
                             return view(whole.parts[part], start, length, scratch);
                           });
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
      SmallVector<numeric::Elements, 3> values;
      for (auto [operand, bytes] : llvm::zip(operands, scratch))
        values.push_back(
            {storageOf(operand.elementType()), view(operand, first + done, piece, bytes)});
      numeric::apply(functionOf(fn), values, piece, storageOf(from.element), to + done * width);
    }
  }
}

} // namespace onnxc::graph
