// Sequences and optionals, whose tensors the runtime keeps in lists.
#include "compiler/onnx/flow/FlowBuilder.h"

#include "compiler/onnx/Types.h"
#include "compiler/onnx/model/Error.h"
#include "runtime/format/Model.h"

using namespace mlir;

namespace onnxc::importer {
using format::FlowOp;

static Shape positionAsSizes(const std::optional<Expr> &position) {
  return position ? Shape{*position} : Shape();
}

static Form asSequence(const Form &form) {
  if (!form.isSequence)
    fail("its input must be a sequence");
  return form;
}

Tensor FlowBuilder::nothing(const Form &form) {
  return produce(FlowOp::Clear, {}, form, {}, form.isOptional);
}

Tensor FlowBuilder::insert(Tensor sequence, Tensor tensor, const std::optional<Expr> &position) {
  Form added = formOf(tensor);
  if (added.isList())
    fail("a sequence can hold only tensors");
  added.isSequence = true;
  return produce(FlowOp::Insert, {sequence, tensor},
                 unite(added, asSequence(formOf(sequence)), save().symbols),
                 positionAsSizes(position));
}

Tensor FlowBuilder::erase(Tensor sequence, const std::optional<Expr> &position) {
  return produce(FlowOp::Erase, sequence, asSequence(formOf(sequence)), positionAsSizes(position));
}

Tensor FlowBuilder::take(Tensor sequence, const Expr &position) {
  Form form = asSequence(formOf(sequence));
  return produce(FlowOp::Take, sequence, {form.type, form.shape, form.rank}, position);
}

Tensor FlowBuilder::join(Tensor sequence, int64_t axis, bool addsAxis) {
  Form form = asSequence(formOf(sequence));
  form.isSequence = form.isOptional = false;
  if (form.rank == Form::Rank::Known) {
    int64_t rank = std::ssize(form.shape) + addsAxis;
    if (axis < -rank || axis >= rank)
      fail("axis {} is out of range for rank {}", axis, rank);
    axis = axis < 0 ? axis + rank : axis;
    (addsAxis ? *form.shape.insert(form.shape.begin() + axis, std::nullopt) : form.shape[axis])
        .reset();
  }
  auto ifEmpty = llvm::map_to_vector(
      form.shape, [](const std::optional<Expr> &size) { return size.value_or(0); });
  return produce(addsAxis ? FlowOp::Stack : FlowOp::Concat, sequence, form, ifEmpty, axis);
}

std::pair<Expr, Expr> FlowBuilder::count(Tensor list) {
  constexpr int64_t kTypicalLength = 16;
  Expr length = addVariable("count", kTypicalLength), present = addVariable("present", 1);
  record(FlowOp::Count, list, {}, {}, {length, present});
  return {length, present};
}

Tensor FlowBuilder::setOptional(Tensor value, bool isOptional) {
  Form form = formOf(value);
  if (std::exchange(form.isOptional, isOptional) == isOptional)
    return value;
  if (!isOptional)
    b.require(ne(isPresent(value), 0), [] { return "the optional must have a value"; });
  return produce(FlowOp::Move, value, form);
}

} // namespace onnxc::importer
