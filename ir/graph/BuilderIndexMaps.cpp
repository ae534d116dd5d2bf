// The builder's ops that only move elements.
#include "ir/graph/Builder.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <fmt/format.h>

using namespace mlir;
using onnxc::sym::Expr;

namespace onnxc::graph {

static bool allZero(ArrayRef<Expr> values) {
  return llvm::all_of(values, [](const Expr &value) { return value.is(0); });
}

Tensor Builder::broadcast(Tensor x, Exprs shape) {
  auto what = [&] {
    return fmt::format("the shape {} must broadcast to {}", toString(x.shape()), toString(shape));
  };
  if (x.shape().size() > shape.size())
    throw InvalidOperands(what());
  Shape aligned(shape.size() - x.rank(), 1);
  llvm::append_range(aligned, x.shape());
  for (auto [from, to] : llvm::zip(aligned, shape))
    if (from != to && !from.is(1))
      require(eq(from, to) || eq(from, 1), what);
  x = reshape(x, aligned);
  return provablyEqual(aligned, shape) ? x : create<BroadcastOp>(shape, x.elementType(), x);
}

Tensor Builder::reshape(Tensor x, Exprs shape) {
  if (provablyEqual(x.shape(), shape))
    return x;
  Expr count = x.type().getNumElements();
  Expr wanted = sym::product(shape);
  require(eq(count, wanted), [&] {
    return fmt::format("the shapes {} and {} must have as many elements, but have {} and {}",
                       toString(x.shape()), toString(shape), count, wanted);
  });
  return create<ReshapeOp>(shape, x.elementType(), x);
}

Tensor Builder::unsqueeze(Tensor x, Axes axes) {
  Shape shape;
  const Expr *next = x.shape().begin();
  for (int64_t axis : llvm::seq(x.rank() + std::ssize(axes)))
    shape.push_back(llvm::is_contained(axes, axis) ? Expr(1) : *next++);
  return reshape(x, shape);
}

Tensor Builder::squeeze(Tensor x, Axes axes) {
  Shape shape;
  for (int64_t axis : llvm::seq(x.rank())) {
    if (!llvm::is_contained(axes, axis))
      shape.push_back(x.dim(axis));
    else
      require(eq(x.dim(axis), 1), [&] {
        return fmt::format("axis {} of the shape {} must have size 1", axis, toString(x.shape()));
      });
  }
  return reshape(x, shape);
}

Tensor Builder::regroup(Tensor x, int64_t first, int64_t end, Exprs sizes) {
  Shape shape(x.shape().take_front(first));
  llvm::append_range(shape, sizes);
  llvm::append_range(shape, x.shape().drop_front(end));
  return reshape(x, shape);
}

Tensor Builder::transpose(Tensor x, Axes perm) {
  if (llvm::is_sorted(perm))
    return x;
  return create<TransposeOp>(applyPermutation(x.shape(), perm), x.elementType(), x, perm);
}

Tensor Builder::swapAxes(Tensor x, int64_t a, int64_t b) {
  auto perm = llvm::to_vector(llvm::seq(x.rank()));
  std::swap(perm[a], perm[b]);
  return transpose(x, perm);
}

Tensor Builder::slice(Tensor x, int64_t axis, const Expr &start, const Expr &size) {
  Shape starts(x.rank(), 0);
  Shape shape(x.shape());
  starts[axis] = start;
  shape[axis] = size;
  return stridedSlice(x, starts, SmallVector<int64_t>(x.rank(), 1), shape);
}

Tensor Builder::stridedSlice(Tensor x, Exprs starts, Axes steps, Exprs shape) {
  Shape first;
  for (const Expr &start : starts)
    first.push_back(analyzer.simplify(start));
  if (allZero(first) && llvm::all_of(steps, [](int64_t step) { return step == 1; }) &&
      provablyEqual(x.shape(), shape))
    return x;
  return create<SliceOp>(shape, x.elementType(), x, Exprs(first), steps);
}

Tensor Builder::pad(Tensor x, PadMode mode, Tensor fill, Exprs low, Exprs high) {
  if (allZero(low) && allZero(high))
    return x;
  Shape shape;
  for (int64_t axis : llvm::seq(x.rank())) {
    const Expr &size = x.dim(axis);
    shape.push_back(low[axis] + size + high[axis]);
    require(shape.back() >= 0, [&] {
      return fmt::format("the pads {} and {} must not remove more than the {} elements of axis {}",
                         low[axis], high[axis], size, axis);
    });
    if (mode != PadMode::Constant)
      require(size > 0 || eq(shape.back(), 0), [&] {
        return fmt::format("axis {}, of size {}, must have elements to pad with", axis, size);
      });
  }
  return create<PadOp>(shape, x.elementType(), x, fill, mode, low, high);
}

Tensor Builder::padWithZeros(Tensor x, Exprs low, Exprs high) {
  if (allZero(low) && allZero(high))
    return x;
  return pad(x, PadMode::Constant, scalar(0, x.elementType()), low, high);
}

Tensor Builder::concat(ArrayRef<Tensor> parts, int64_t axis) {
  Tensor first = parts.front();
  SmallVector<Tensor> inputs;
  for (Tensor part : parts) {
    auto what = [&] {
      return fmt::format("{}{} and {}{} must differ only in the size of axis {}",
                         toString(first.elementType()), toString(first.shape()),
                         toString(part.elementType()), toString(part.shape()), axis);
    };
    if (part.rank() != first.rank() || part.elementType() != first.elementType())
      throw InvalidOperands(what());
    for (int64_t other : llvm::seq(first.rank()))
      if (other != axis)
        require(eq(part.dim(other), first.dim(other)), what);
    if (!part.dim(axis).is(0))
      inputs.push_back(part);
  }
  if (inputs.empty())
    return first;
  // A kernel tests each element against every part, and takes each part as a parameter.
  constexpr size_t kMaxParts = 64, kPartsOfBranch = 16;
  auto varies = [&](Tensor part) { return !part.dim(axis).constant(); };
  if (inputs.size() <= kMaxParts &&
      std::cmp_less_equal(llvm::count_if(inputs, varies), kPartsOfBranch))
    return join(inputs, axis);
  while (inputs.size() > kPartsOfBranch) {
    SmallVector<Tensor> branches;
    for (size_t next = 0; next < inputs.size(); next += kPartsOfBranch) {
      ArrayRef<Tensor> leaves = ArrayRef(inputs).drop_front(next).take_front(kPartsOfBranch);
      branches.push_back(join(leaves, axis));
      if (leaves.size() > 1)
        nameSizes(branches.back());
    }
    inputs = std::move(branches);
  }
  return join(inputs, axis);
}

Tensor Builder::join(ArrayRef<Tensor> parts, int64_t axis) {
  if (parts.size() == 1)
    return parts.front();
  Shape shape(parts.front().shape());
  shape[axis] = sym::sum(llvm::map_to_vector(parts, [&](Tensor part) { return part.dim(axis); }));
  return create<ConcatOp>(shape, parts.front().elementType(), SmallVector<Value>(parts),
                          static_cast<uint64_t>(axis));
}

Tensor Builder::gather(Tensor x, ArrayRef<Tensor> indices, Axes axes, Exprs shape) {
  // Clamping an index keeps it in bounds only on an axis that has elements.
  for (int64_t axis : llvm::seq(x.rank()))
    if (axes[axis] < 0)
      require(x.dim(axis) > 0 || eq(sym::product(shape), 0), [&] {
        return fmt::format("axis {} of the shape {} must have elements to gather", axis,
                           toString(x.shape()));
      });
  SmallVector<Value> spread;
  for (Tensor index : indices)
    spread.push_back(broadcast(index, shape));
  return create<GatherOp>(shape, x.elementType(), x, spread, axes);
}

Tensor Builder::take(Tensor x, Tensor indices, int64_t axis) {
  Shape shape(x.shape().take_front(axis));
  llvm::append_range(shape, indices.shape());
  llvm::append_range(shape, x.shape().drop_front(axis + 1));
  SmallVector<int64_t> axes;
  for (int64_t a : llvm::seq(x.rank()))
    axes.push_back(a < axis ? a : a + indices.rank() - 1);
  axes[axis] = -1;
  Shape indexShape(shape.size(), 1);
  llvm::copy(indices.shape(), indexShape.begin() + axis);
  return gather(x, reshape(indices, indexShape), axes, shape);
}

} // namespace onnxc::graph
