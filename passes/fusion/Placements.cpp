#include "passes/fusion/Placements.h"

#include "passes/layout/InPlaceScatters.h"

using namespace mlir;

namespace onnxc::fusion {
using namespace graph;

static kernel::BufferType bufferFor(TensorType type, Access access) {
  return kernel::BufferType::get(type.getContext(), access, type.getElementType(),
                                 type.getNumElements());
}

Placement Placements::of(Value value) {
  if (auto found = placed.find(value); found != placed.end())
    return found->second;
  Placement placement = place(value);
  return placed[value] = placement;
}

Placement Placements::place(Value value) {
  auto type = TensorType::get(layout::roomOf(value), typeOf(value).getElementType());
  layout::Order order = layout::orderOf(value);
  layout::Strided view = layout::dense(type.getShape(), order);
  Location nowhere = builder.getUnknownLoc();
  // Like a weight, an input is complete before the first kernel starts.
  if (auto argument = dyn_cast<BlockArgument>(value))
    return {builder.create<plan::InputOp>(nowhere, bufferFor(type, Access::Weight),
                                          argument.getArgNumber()),
            view};
  if (std::optional<Constant> constant = constantOf(value))
    return {weightOf(constant->transposed(order)), view};
  if (auto output = value.getDefiningOp()->getAttrOfType<IntegerAttr>(layout::kOutputAttr))
    return {builder.create<plan::OutputOp>(nowhere, bufferFor(type, Access::Write), output), view};
  if (ConcatOp concat = layout::concatHolding(value))
    return placeInConcat(value, concat);
  if (ScatterOp scatter = layout::scatterHolding(value))
    return {of(scatter).buffer, view};
  return {builder.create<plan::TemporaryOp>(nowhere, bufferFor(type, Access::Write), ValueRange()),
          view};
}

Placement Placements::placeInConcat(Value part, ConcatOp concat) {
  Placement placement = of(concat);
  auto axis = static_cast<int64_t>(concat.getAxis());
  for (Value earlier : concat.getInputs()) {
    if (earlier == part)
      break;
    placement.view.offset =
        placement.view.offset + typeOf(earlier).getDim(axis) * placement.view.strides[axis];
  }
  return placement;
}

Value Placements::faultOf(CheckOp check) {
  Value &fault = faults[check];
  if (!fault) {
    SmallVector<StringRef> nodes = nodeNames(check.getLoc());
    auto type = kernel::BufferType::get(check.getContext(), Access::Fault, builder.getI64Type(), 2);
    fault = builder.create<plan::FaultOp>(
        builder.getUnknownLoc(), type, nodes.empty() ? "" : nodes.front(), check.getMessage(),
        isa<FloatType>(typeOf(check.getValue()).getElementType()));
  }
  return fault;
}

Value Placements::weightOf(const Constant &constant) {
  Value &weight = weights[constant];
  if (!weight) {
    auto type = TensorType::get(Shape(constant.shape()), constant.elementType());
    Value value = builder.create<ConstantOp>(builder.getUnknownLoc(), type, constant);
    weight = builder.create<plan::WeightOp>(value.getLoc(), bufferFor(type, Access::Weight), value);
  }
  return weight;
}

} // namespace onnxc::fusion
