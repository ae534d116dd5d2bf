// The transforms that stay pending on a large constant.
#include "ir/graph/GraphOps.h"
#include "ir/graph/constant/Storage.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace onnxc::graph {
namespace {

using Storage = Constant::Storage;
using Dims = Constant::Dims;

/// A constant's elements are those of `source` at `offset + sum(index * steps)`.
struct View {
  Constant source;
  int64_t offset = 0;
  SmallVector<int64_t> steps;
};

/// The step along each axis of `shape`, if that only splits `axes`.
std::optional<SmallVector<int64_t>> splitSteps(ArrayRef<Stride> axes, Dims shape) {
  SmallVector<int64_t> steps(shape.size());
  Stride rest{1, 0};
  for (auto [size, step] : llvm::reverse(llvm::zip(shape, steps))) {
    if (rest.size == 1 && size != 1) {
      rest = axes.back();
      axes = axes.drop_back();
    }
    if (rest.size % size != 0)
      return std::nullopt;
    step = rest.step;
    rest = {rest.size / size, rest.step * size};
  }
  return steps;
}

/// Looks through a view, so that views of views do not nest.
View viewOf(const Constant &constant) {
  if (const auto *strided = std::get_if<Strided>(&Storage::of(constant).recipe))
    if (auto steps = splitSteps(strided->axes, constant.shape()))
      return {strided->source, strided->offset, *steps};
  View view{constant, 0, SmallVector<int64_t>(constant.shape().size())};
  int64_t inner = constant.size() == 0 ? 0 : 1;
  for (auto [size, step] : llvm::reverse(llvm::zip(constant.shape(), view.steps)))
    step = std::exchange(inner, inner * size);
  return view;
}

Constant makeView(const View &view, Dims shape) {
  Type element = view.source.elementType();
  if (llvm::is_contained(shape, 0))
    return Constant::ofBytes(element, shape, {});
  SmallVector<Stride> axes;
  for (auto [size, step] : llvm::zip(shape, view.steps)) {
    if (size == 1)
      continue;
    if (!axes.empty() && axes.back().step == size * step)
      axes.back() = {axes.back().size * size, step};
    else
      axes.push_back({size, step});
  }
  if (axes.size() == 1 && axes[0] == Stride{view.source.size(), 1})
    return view.source.reshaped(shape);
  // A source that is reordered must be at hand as a whole, which a computed one is not.
  const auto *computed = std::get_if<Computed>(&Storage::of(view.source).recipe);
  if (!computed)
    return Storage::make(element, shape,
                         Strided{view.source.reshaped(view.source.size()), view.offset, axes});
  SmallVector<Constant> operands;
  for (const Constant &operand : computed->operands)
    operands.push_back(makeView({operand, view.offset, view.steps}, shape));
  return Constant::elementwise(computed->fn, element, operands);
}

Constant firstOf(const Constant &constant) {
  size_t rank = constant.shape().size();
  SmallVector<int64_t> ones(rank, 1);
  return constant.sliced(SmallVector<int64_t>(rank, 0), ones, ones);
}

/// Applies an axis-wise `transform` to the operands of a computed constant. There it composes with
/// their own views, such as the broadcast of a scale.
template <typename Transform>
std::optional<Constant> transformOperands(const Constant &constant, Transform transform) {
  const auto *computed = std::get_if<Computed>(&Storage::of(constant).recipe);
  if (!computed)
    return std::nullopt;
  SmallVector<Constant> operands;
  for (const Constant &operand : computed->operands)
    operands.push_back(transform(operand.reshaped(constant.shape())));
  return Constant::elementwise(computed->fn, constant.elementType(), operands);
}

} // namespace

Constant Constant::reshaped(Dims shape) const {
  if (shape == this->shape())
    return *this;
  Storage result = Storage::of(Storage::make(elementType(), shape, storage->recipe));
  assert(result.size == size());
  result.trace = storage->trace;
  result.identity = storage->identity;
  return Storage::wrap(std::move(result));
}

Constant Constant::transposed(Dims perm) const {
  if (auto result = transformOperands(*this, [&](const Constant &x) { return x.transposed(perm); }))
    return *result;
  View view = viewOf(*this);
  view.steps = applyPermutation(view.steps, perm);
  return makeView(view, applyPermutation(shape(), perm));
}

Constant Constant::sliced(Dims starts, Dims steps, Dims shape) const {
  if (auto result = transformOperands(
          *this, [&](const Constant &x) { return x.sliced(starts, steps, shape); }))
    return *result;
  View view = viewOf(*this);
  for (auto [start, step, size, own] : llvm::zip_equal(starts, steps, shape, view.steps)) {
    view.offset += start * own;
    own *= size > 1 ? step : 0;
  }
  return makeView(view, shape);
}

Constant Constant::broadcast(Dims shape) const {
  View view = viewOf(*this);
  for (auto [size, step] : llvm::zip_equal(this->shape(), view.steps))
    if (size == 1)
      step = 0;
  return makeView(view, shape);
}

Constant Constant::concat(ArrayRef<Constant> parts, int64_t axis) {
  SmallVector<int64_t> shape(parts[0].shape());
  shape[axis] = 0;
  Interleaved recipe{.rounds = 1};
  for (const Constant &part : parts) {
    shape[axis] += part.shape()[axis];
    if (part.size() != 0)
      recipe.parts.push_back(part);
  }
  if (recipe.parts.size() < 2)
    return (recipe.parts.empty() ? parts[0] : recipe.parts[0]).reshaped(shape);
  for (int64_t size : ArrayRef(shape).take_front(axis))
    recipe.rounds *= size;
  return Storage::make(parts[0].elementType(), shape, std::move(recipe));
}

Constant Constant::elementwise(ScalarFn fn, Type element, ArrayRef<Constant> operands) {
  Dims shape = operands[0].shape();
  if (operands[0].size() > 1 && llvm::all_of(operands, std::mem_fn(&Constant::isSplat)))
    return elementwise(fn, element, llvm::map_to_vector(operands, firstOf)).broadcast(shape);
  return Storage::make(element, shape, Computed{fn, SmallVector<Constant, 2>(operands)});
}

Constant withoutRepeats(const Constant &constant) {
  if (constant.size() == 0)
    return constant;
  SmallVector<int64_t> shape(constant.shape());
  SmallVector<int64_t> starts(shape.size(), 0);
  SmallVector<int64_t> ones(shape.size(), 1);
  View view = viewOf(constant);
  for (auto [size, step] : llvm::zip(shape, view.steps)) {
    int64_t whole = std::exchange(size, 1);
    bool repeats =
        constant.size() > kMaxSmallConstant
            ? step == 0 || constant.isSplat()
            : constant.sliced(starts, ones, shape).broadcast(constant.shape()) == constant;
    size = repeats ? 1 : whole;
  }
  return constant.sliced(starts, ones, shape);
}

} // namespace onnxc::graph
