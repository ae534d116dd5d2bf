#include "compiler/onnx/ops/Siblings.h"

#include "compiler/onnx/ops/Batcher.h"

using namespace mlir;

namespace onnxc::importer {

/// Fewer run side by side on the streams, at their real sizes.
constexpr size_t kLeastSiblings = 6;

Tensor concatSiblings(ArrayRef<Tensor> parts, int64_t axis, FlowBuilder &flow) {
  Batcher::Values values(parts.begin(), parts.end());
  auto isAlike = [&](Tensor part) {
    return part.rank() == parts[0].rank() && !part.dim(axis).constant();
  };
  if (parts.size() < kLeastSiblings || !flow.isNeeded() || !llvm::all_of(parts, isAlike) ||
      llvm::any_of(llvm::seq(parts[0].rank()),
                   [&](int64_t each) { return Batcher::isRagged(values, each) != (each == axis); }))
    return {};
  graph::Builder &b = parts[0].builder();
  Location own = b.getLocation();
  Tensor rows, isOwn;
  try {
    Batcher batcher(b, flow, std::ssize(parts));
    rows = moveAxis(batcher.batch(values), axis + 1, 1);
    isOwn = batcher.isOwn(Batcher::dimsOf(values, axis));
  } catch (Batcher::Unlike) {
    rows = {};
  } catch (
      const graph::InvalidOperands &) { // A limit that each part meets may not hold of their bound.
    rows = {};
  }
  b.setLocation(own);
  if (!rows)
    return {};
  rows = b.regroup(rows, 0, 2, rows.dim(0) * rows.dim(1));
  return moveAxis(b.take(rows, positionsOfTrue(flatten(isOwn), flow), 0), 0, axis);
}

} // namespace onnxc::importer
