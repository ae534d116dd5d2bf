#include "passes/layout/Strides.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace onnxc::layout {
using namespace graph;

Order rowMajor(int64_t rank) { return llvm::to_vector<4>(llvm::seq(rank)); }

Order channelsLast(int64_t rank) {
  Order order = rowMajor(rank);
  if (rank > 2)
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Order orderOf(Value value) {
  if (Operation *op = value.getDefiningOp())
    if (auto order = op->getAttrOfType<DenseI64ArrayAttr>(kOrderAttr))
      return Order(order.asArrayRef());
  return rowMajor(typeOf(value).getRank());
}

void setOrder(Value value, const Order &order) {
  if (llvm::is_sorted(order))
    value.getDefiningOp()->removeAttr(kOrderAttr);
  else
    value.getDefiningOp()->setAttr(kOrderAttr, DenseI64ArrayAttr::get(value.getContext(), order));
}

void markStored(Value value, const Order &order) {
  setOrder(value, order);
  value.getDefiningOp()->setAttr(kStoredAttr, UnitAttr::get(value.getContext()));
  value.getDefiningOp()->removeAttr(kPrologueAttr);
}

Exprs roomOf(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  auto room = argument ? cast<func::FuncOp>(argument.getOwner()->getParentOp())
                             .getArgAttrOfType<ExprsAttr>(argument.getArgNumber(), kRoomAttr)
                       : value.getDefiningOp()->getAttrOfType<ExprsAttr>(kRoomAttr);
  return room ? room.getValue() : typeOf(value).getShape();
}

sym::Cond isNew(Value value, Exprs index) {
  sym::Cond all;
  if (auto from = value.getDefiningOp()->getAttrOfType<ExprsAttr>(kNewFromAttr))
    for (auto [subscript, first] : llvm::zip_equal(index, from.getValue()))
      all = first.is(0) ? all : all && subscript >= first;
  return all;
}

sym::Expr Strided::at(Exprs index) const {
  sym::Expr position = offset;
  for (auto [subscript, stride] : llvm::zip_equal(index, strides))
    position = position + subscript * stride;
  return position;
}

Strided dense(Exprs shape, ArrayRef<int64_t> order) {
  Strided view{.offset = 0, .strides = Shape(shape.size())};
  sym::Expr stride = 1;
  for (int64_t axis : llvm::reverse(order)) {
    view.strides[axis] = stride;
    stride = stride * shape[axis];
  }
  return view;
}

bool isDense(const Strided &view, Exprs shape, ArrayRef<int64_t> order,
             const sym::Analyzer &facts) {
  Strided wanted = dense(shape, order);
  return llvm::all_of(order, [&](int64_t axis) {
    return shape[axis].is(1) || facts.canProveEqual(view.strides[axis], wanted.strides[axis]);
  });
}

std::optional<Strided> reshape(const Strided &view, Exprs from, Exprs to,
                               const sym::Analyzer &facts) {
  // Runs of axes that lie in memory as one, from the innermost on.
  struct Run {
    sym::Expr size, stride;
  };
  SmallVector<Run> runs;
  for (auto [size, stride] : llvm::zip(llvm::reverse(from), llvm::reverse(view.strides))) {
    if (size.is(1))
      continue;
    if (!runs.empty() && facts.canProveEqual(stride, runs.back().size * runs.back().stride))
      runs.back().size = runs.back().size * size;
    else
      runs.push_back({size, stride});
  }
  if (runs.empty())
    runs.push_back({1, 1});

  // The element counts agree, so the last run needs no proof.
  Strided result{.offset = view.offset, .strides = Shape(to.size())};
  size_t run = 0;
  sym::Expr taken = 1;
  for (size_t axis = to.size(); axis-- > 0;) {
    result.strides[axis] = runs[run].stride * taken;
    taken = taken * to[axis];
    if (run + 1 < runs.size() && facts.canProveEqual(taken, runs[run].size)) {
      ++run;
      taken = 1;
    }
  }
  return run + 1 == runs.size() ? std::optional(result) : std::nullopt;
}

bool isView(Operation *op) { return isa<ReshapeOp, TransposeOp, SliceOp, BroadcastOp>(op); }

ConcatOp concatHolding(Value part) {
  for (Operation *user : part.getUsers())
    if (user->hasAttr(kInPlaceAttr))
      return cast<ConcatOp>(user);
  return nullptr;
}

ViewChain::ViewChain(Value value) : base(value) {
  for (Operation *op; (op = base.getDefiningOp()) && isView(op) && !op->hasAttr(kStoredAttr);) {
    views.push_back(op);
    base = op->getOperand(0);
  }
  std::ranges::reverse(views);
}

std::optional<Strided> ViewChain::follow(Strided view, const sym::Analyzer &facts) const {
  for (Operation *op : views) {
    Exprs from = typeOf(op->getOperand(0)).getShape(), to = typeOf(op->getResult(0)).getShape();
    if (auto transpose = dyn_cast<TransposeOp>(op)) {
      view.strides = applyPermutation(Exprs(view.strides), transpose.getPerm());
    } else if (auto slice = dyn_cast<SliceOp>(op)) {
      view.offset = view.at(slice.getStarts());
      for (auto [stride, step] : llvm::zip(view.strides, slice.getSteps()))
        stride = stride * step;
    } else if (isa<BroadcastOp>(op)) {
      for (auto [stride, before, after] : llvm::zip(view.strides, from, to))
        if (!facts.canProveEqual(before, after))
          stride = facts.simplify(sym::select(sym::eq(before, 1), 0, stride));
    } else if (std::optional<Strided> reshaped = reshape(view, from, to, facts)) {
      view = *reshaped;
    } else {
      return std::nullopt;
    }
  }
  return view;
}

Shape asBatchOfMatrices(Exprs shape) {
  return {sym::product(shape.drop_back(2)), shape[shape.size() - 2], shape.back()};
}

} // namespace onnxc::layout
