#include "compiler/artifact/LibraryCalls.h"

#include "ir/graph/constant/Elements.h"
#include "ir/library/LibraryOps.h"

using namespace mlir;

namespace onnxc::artifact {

BufferNumbers numberBuffers(func::FuncOp plan) {
  BufferNumbers numbers;
  for (Operation &op : plan.front())
    if (isa<plan::InputOp, plan::OutputOp, plan::WeightOp, plan::FaultOp, plan::TemporaryOp>(op))
      numbers.try_emplace(op.getResult(0), numbers.size());
  return numbers;
}

namespace {

struct Describer {
  plan::CallOp call;
  const BufferNumbers &buffers;
  SizeProgram &sizes;
  bool allowTf32;

  std::unique_ptr<format::ViewT> view(Value value) const {
    if (!value)
      return nullptr;
    auto op = value.getDefiningOp<plan::ViewOp>();
    auto described = std::make_unique<format::ViewT>();
    described->buffer = buffers.at(op.getBuffer());
    described->type = graph::storageOf(op.getType().getElementType());
    described->offset = sizes.add(op.getOffset());
    described->dims = sizes.add(op.getType().getShape());
    described->strides = sizes.add(op.getStrides());
    return described;
  }

  template <typename Op, typename Call>
  void addEpilogue(Op op, Call &described) {
    described.y = view(call.getView());
    described.bias = view(op.getBias());
    described.residual = view(op.getResidual());
    Activation activation = op.getActivation();
    described.activation = activation == Activation::Relu       ? format::Activation::Relu
                           : activation == Activation::GeluTanh ? format::Activation::GeluTanh
                                                                : format::Activation::None;
    described.allow_tf32 = allowTf32;
  }

  format::ConvCallT describe(library::ConvOp op) {
    format::ConvCallT conv;
    conv.x = view(op.getInput());
    conv.w = view(op.getWeight());
    addEpilogue(op, conv);
    conv.transposed = op.getTransposed();
    conv.groups = static_cast<int64_t>(op.getGroups());
    conv.strides = op.getStrides();
    conv.dilations = op.getDilations();
    conv.pads_low = sizes.add(op.getLow());
    conv.pads_high = sizes.add(op.getHigh());
    return conv;
  }

  format::MatmulCallT describe(library::MatmulOp op) {
    format::MatmulCallT matmul;
    matmul.a = view(op.getLhs());
    matmul.b = view(op.getRhs());
    addEpilogue(op, matmul);
    return matmul;
  }

  format::AttentionCallT describe(library::AttentionOp op) {
    format::AttentionCallT attention;
    attention.q = view(op.getQuery());
    attention.k = view(op.getKey());
    attention.v = view(op.getValue());
    attention.y = view(call.getView());
    attention.bias = view(op.getBias());
    attention.scale = op.getScale().convertToFloat();
    return attention;
  }
};

} // namespace

format::CallUnion describeCall(plan::CallOp call, const BufferNumbers &buffers, SizeProgram &sizes,
                               bool allowTf32) {
  Describer describer{call, buffers, sizes, allowTf32};
  format::CallUnion described;
  TypeSwitch<Operation *>(call.getValue().getDefiningOp())
      .Case<library::ConvOp, library::MatmulOp, library::AttentionOp>(
          [&](auto op) { described.Set(describer.describe(op)); })
      .Default([](Operation *op) {
        throw format::Error(
            fmt::format("the runtime cannot call {}", op->getName().getStringRef().str()));
      });
  return described;
}

} // namespace onnxc::artifact
