#include "passes/fusion/Rows.h"

#include "passes/graph/RmsNorms.h"
#include "passes/layout/Strides.h"

using namespace mlir;

namespace onnxc::fusion {
using namespace graph;

/// One block takes a whole row, so a longer one is better spread over a kernel of its own.
static constexpr int64_t kMaxSharedRow = 1 << 16;
/// With a block for each, they leave much of the GPU idle.
static constexpr int64_t kFewRows = 100;
/// A block keeps this much of each of its columns in registers.
static constexpr int64_t kMaxSharedColumn = 256;
/// What every block of a matmul may reduce again, and one block may read across the grain.
static constexpr int64_t kMaxRepeatedElements = 1 << 15;

static sym::Expr rowLength(ReduceOp reduce) {
  sym::Expr length = 1;
  for (int64_t axis : reduce.getAxes())
    length = length * typeOf(reduce.getInput()).getDim(axis);
  return length;
}

static bool reducesInnermost(ReduceOp reduce) {
  layout::Order order = layout::orderOf(reduce.getInput());
  for (int64_t axis : llvm::reverse(order))
    if (!typeOf(reduce.getInput()).getDim(axis).is(1))
      return llvm::is_contained(reduce.getAxes(), axis);
  return true;
}

bool canShareRows(ReduceOp reduce, const Estimates &estimates) {
  int64_t length = estimates.of(rowLength(reduce));
  return length <= kMaxSharedColumn ||
         (length <= kMaxSharedRow &&
          (reducesInnermost(reduce) ||
           estimates.elements(reduce.getInput()) <= kMaxRepeatedElements));
}

bool canHostRow(const Element &element, Exprs index, ReduceOp reduce, const Estimates &estimates) {
  const Group &group = *element.group;
  sym::SymbolSet rows = Group::axesIn(index), others = group.rootAxes();
  if (!element.mask.isTrue() || !std::ranges::includes(others, rows) ||
      estimates.of(group.points(rows)) > estimates.elements(reduce))
    return false;
  int64_t elements = estimates.elements(reduce.getInput());
  if (isSummedBy(reduce, group.anchor))
    return !element.isFactor && rows == Group::axesIn(group.baseIndex.front()) &&
           rowMajorPosition(index, typeOf(element.value).getShape()) == group.baseIndex.front();
  if (group.anchor)
    return element.isFactor && !isa<AttentionOp>(group.anchor) &&
           estimates.hasFewRows(group.anchor) && elements <= kMaxRepeatedElements;
  // Blocks can share a long row only if nothing else in their kernel waits for its result.
  if (group.rowAxes &&
      (*group.rowAxes != rows ||
       (estimates.of(rowLength(reduce)) > kMaxSharedRow && estimates.elements(reduce) < kFewRows)))
    return false;
  std::erase_if(others, [&](const std::string &name) { return rows.contains(name); });
  return others.empty() ||
         (group.points(others) == rowLength(reduce) && canShareRows(reduce, estimates));
}

std::optional<Shape> walkedRow(const Element &element, ReduceOp reduce) {
  if (element.beforeBroadcast.size() != element.index.size() || element.group->anchor)
    return std::nullopt;
  Shape row = element.index, along, sizes;
  for (int64_t axis : reduce.getAxes()) {
    along.push_back(row[axis] = element.beforeBroadcast[axis]);
    sizes.push_back(typeOf(reduce.getInput()).getDim(axis));
  }
  sym::SymbolSet rows = Group::axesIn(element.index);
  auto isRowAxis = [&](const std::string &name) { return rows.contains(name); };
  if (!element.group->coversOnce(along, sizes) || llvm::any_of(Group::axesIn(along), isRowAxis))
    return std::nullopt;
  return row;
}

} // namespace onnxc::fusion
