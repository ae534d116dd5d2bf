// A global pool of a depthwise convolution's or a pool's epilogue  ->  that of each patch of the
// image, and then their merge.
//
// A block of the window's kernel computes one patch of some channels, and so can pool it without
// reading it again. An image that is one patch needs no merge.
#include "ir/library/LibraryOps.h"
#include "passes/fusion/Lineage.h"
#include "passes/graph/Match.h"
#include "passes/layout/Marks.h"
#include "passes/layout/Strides.h"
#include "passes/plan/Passes.h"

using namespace mlir;

namespace onnxc::fusion {
namespace {
using namespace graph;
using layout::Exprs;

/// In positions. Smaller patches leave too much to the merge, and larger ones do not fit a block.
constexpr int64_t kLeastPatch = 12, kSmallPatch = 32, kLargePatch = 128;
/// The GPU is busy with about this many patches of single channels.
constexpr int64_t kEnoughPatches = 3200;
/// A patch may be so many times as large if that saves the merge.
constexpr int64_t kWholeImageFactor = 2;

/// `length` positions of `axis`, and all of the later axes.
struct Patch {
  int64_t axis, length, positions;
};

bool slidesOverChannelsLast(Operation *anchor, const Lineage &lineage) {
  if (auto pool = dyn_cast<PoolOp>(anchor))
    return isa_and_present<ConvOp, library::Convolution>(lineage.of(pool.getInput()).latest) &&
           pool.getWindow().size() > 2 && pool.getWindow()[1] == 1 &&
           pool.getWindow().back() > pool.getStrides().back();
  auto conv = dyn_cast<ConvOp>(anchor);
  if (!conv || conv.getTransposed() || conv.getGroups() == 1)
    return false;
  auto groups = static_cast<int64_t>(conv.getGroups());
  TensorType weight = typeOf(conv.getWeight());
  return weight.getDim(0).is(groups) && weight.getDim(1).is(1) &&
         !sym::product(weight.getShape().drop_front(2)).is(1);
}

/// What `reduce` takes all positions of, for each image and channel; or null.
Value pooledImage(ReduceOp reduce, const Rewriter &r) {
  Value image = reduce.getInput();
  while (isa_and_present<ReshapeOp>(image.getDefiningOp()))
    image = image.getDefiningOp()->getOperand(0);
  Exprs whole = typeOf(image).getShape(), result = reduce.getType().getShape();
  bool isGlobal =
      whole.size() > 2 && result.size() > 2 &&
      r.equal(whole.take_front(2), typeOf(reduce.getInput()).getShape().take_front(2)) &&
      r.equal(whole.take_front(2), result.take_front(2)) &&
      sym::product(result.drop_front(2)).is(1);
  return isGlobal && isa<FloatType>(reduce.getType().getElementType()) ? image : nullptr;
}

/// As a norm's mean is, whose kernel then holds the image anyway.
bool isSpreadAgain(Operation *reduce) {
  llvm::SetVector<Operation *> ops;
  ops.insert_range(reduce->getUsers());
  for (size_t next = 0; next < ops.size(); ++next)
    if (isa<ElementwiseOp, ReshapeOp>(ops[next]))
      ops.insert_range(ops[next]->getUsers());
  return llvm::any_of(ops, llvm::IsaPred<BroadcastOp>);
}

/// The largest that tiles the image, and has at most `most` positions.
Patch patchWithin(Exprs shape, int64_t most) {
  Patch patch = {std::ssize(shape), 1, 1};
  while (patch.axis > 2) {
    std::optional<int64_t> size = shape[--patch.axis].constant();
    patch.length = std::clamp<int64_t>(size.value_or(1), 1, most / patch.positions);
    while (size.value_or(1) % patch.length != 0)
      --patch.length;
    patch.positions *= patch.length;
    if (patch.length != size)
      break;
  }
  return patch;
}

std::optional<Patch> choosePatch(Value image, const Estimates &estimates) {
  Exprs shape = typeOf(image).getShape();
  int64_t most = std::clamp(estimates.elements(image) / kEnoughPatches, kSmallPatch, kLargePatch);
  Patch whole = patchWithin(shape, kWholeImageFactor * most);
  if (sym::product(shape.drop_front(2)).is(whole.positions))
    return whole;
  for (Patch patch : {patchWithin(shape, most), patchWithin(shape, 2 * kLargePatch)})
    if (patch.positions >= kLeastPatch)
      return patch;
  return std::nullopt;
}

void split(ReduceOp reduce, Value image, const Patch &patch, Rewriter &r) {
  graph::Builder &b = r.at(reduce);
  Tensor x = b.atLeastF32(b.tensor(image));
  x = b.regroup(x, patch.axis, patch.axis + 1, {x.dim(patch.axis) / patch.length, patch.length});
  auto from = [&](int64_t axis) { return llvm::to_vector(llvm::seq(axis, x.rank())); };
  Value patches = b.reduce(reduce.getCombiner(), x, from(patch.axis + 1));
  patches.getDefiningOp()->setAttr(layout::kPoolsPatchAttr, b.ops().getUnitAttr());
  Tensor merged = b.reduce(reduce.getCombiner(), b.tensor(patches), from(2));
  r.replace(reduce, b.convert(b.reshape(merged, reduce.getType().getShape()),
                              reduce.getType().getElementType()));
}

void addNote(Operation *anchor, StringRef note) {
  llvm::SetVector<StringRef> notes;
  if (auto earlier = anchor->getAttrOfType<ArrayAttr>(kNotesAttr))
    notes.insert_range(earlier.getAsValueRange<StringAttr>());
  notes.insert(note);
  anchor->setAttr(kNotesAttr, mlir::Builder(anchor).getStrArrayAttr(notes.getArrayRef()));
}

void splitPools(Rewriter &r) {
  Estimates estimates(r.function());
  Lineage lineage(r.function(), estimates);
  // The lineage knows only the ops that are there now.
  SmallVector<std::tuple<ReduceOp, Value, Patch>> found;
  for (ReduceOp reduce : r.function().getOps<ReduceOp>()) {
    Value image = pooledImage(reduce, r);
    if (!image || estimates.elements(image) <= estimates.elements(reduce))
      continue;
    const Ancestry &ancestry = lineage.of(image);
    Operation *anchor = ancestry.latest;
    if (!ancestry.isEpilogue || ancestry.lastView != anchor ||
        !slidesOverChannelsLast(anchor, lineage))
      continue;
    std::optional<Patch> patch = choosePatch(anchor->getResult(0), estimates);
    if (isSpreadAgain(reduce)) {
      addNote(anchor, "the global pool is left to the kernel that spreads it over the image");
    } else if (!patch) {
      addNote(anchor, "the global pool is a call of its own: no patch of a fixed size is known to "
                      "tile the image");
    } else {
      anchor->setAttr(layout::kPatchAttr,
                      DenseI64ArrayAttr::get(anchor->getContext(), {patch->axis, patch->length}));
      found.emplace_back(reduce, image, *patch);
    }
  }
  for (auto [reduce, image, patch] : found)
    split(reduce, image, patch, r);
}

} // namespace
} // namespace onnxc::fusion

std::unique_ptr<Pass> onnxc::createSplitPoolsPass() {
  return createRewritePass("split-pools", "Pool each patch in the window's kernel that computes it",
                           fusion::splitPools);
}
