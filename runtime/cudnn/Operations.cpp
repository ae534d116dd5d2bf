#include "runtime/cudnn/Operations.h"

#include "runtime/executor/Failure.h"
#include "runtime/executor/Frame.h"

#include <algorithm>
#include <numeric>

namespace onnxc::cudnn {
namespace {

using namespace runtime;
using format::ElementType;

void require(bool holds, const char *need) {
  if (!holds)
    fail(ONNXC_FAILED, "cuDNN needs {}", need);
}

cudnnDataType_t dataType(ElementType type) {
  return type == ElementType::F16    ? CUDNN_DATA_HALF
         : type == ElementType::BF16 ? CUDNN_DATA_BFLOAT16
         : type == ElementType::F32  ? CUDNN_DATA_FLOAT
                                     : CUDNN_DATA_DOUBLE;
}

/// The dimensions from the innermost to the outermost.
std::vector<size_t> orderOf(size_t rank, bool channelsLast) {
  std::vector<size_t> order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  if (channelsLast)
    std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  return order;
}

/// cuDNN tells layouts by their strides, even those of dimensions of size 1, which we leave open.
Operand withUnitStrides(Operand operand, bool channelsLast = false) {
  int64_t next = 1;
  for (size_t axis : orderOf(operand.dims.size(), channelsLast)) {
    if (operand.dims[axis] == 1)
      operand.strides[axis] = next;
    require(operand.strides[axis] > 0, "operands that do not repeat elements");
    next = std::max(next, operand.strides[axis] * operand.dims[axis]);
  }
  return operand;
}

Operand dense(ElementType type, const Dims &dims, bool channelsLast = false) {
  Operand operand{type, dims, Dims(dims.size()), kTensorAlignment};
  int64_t next = 1;
  for (size_t axis : orderOf(dims.size(), channelsLast))
    operand.strides[axis] = std::exchange(next, next * dims[axis]);
  return operand;
}

class GraphBuilder {
public:
  explicit GraphBuilder(ElementType resultType)
      : wide(resultType == ElementType::F64 ? ElementType::F64 : ElementType::F32) {}

  Descriptor tensor(const Operand &operand, int64_t id) const {
    return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, dataType(operand.type))
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, operand.dims)
        .set(CUDNN_ATTR_TENSOR_STRIDES, operand.strides)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, operand.alignment)
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, id >= FirstVirtual)
        .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, id == Scale)
        .finalize();
  }

  Descriptor intermediate(const Operand &operand) { return tensor(operand, nextVirtual++); }

  Descriptor pointwise(cudnnPointwiseMode_t mode, const Descriptor &x,
                       const std::optional<Descriptor> &other, const Descriptor &y) {
    Descriptor kind(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    kind.set(CUDNN_ATTR_POINTWISE_MODE, mode).set(CUDNN_ATTR_POINTWISE_MATH_PREC, dataType(wide));
    if (int32_t propagate = 1; mode == CUDNN_POINTWISE_RELU_FWD)
      kind.setRaw(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, 1, &propagate);
    Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, kind.finalize())
        .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x)
        .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
    if (other)
      operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *other);
    return add(operation, y);
  }

  Descriptor reduce(int reduction, const Descriptor &x, const Descriptor &y) {
    Descriptor kind(CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    kind.setRaw(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 1, &reduction)
        .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, dataType(wide));
    return add(Descriptor(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
                   .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, kind.finalize())
                   .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x)
                   .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, y),
               y);
  }

  Descriptor matmul(const Descriptor &a, const Descriptor &b, const Descriptor &y) {
    Descriptor kind(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    kind.set(CUDNN_ATTR_MATMUL_COMP_TYPE, dataType(wide));
    return add(Descriptor(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
                   .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, kind.finalize())
                   .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a)
                   .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b)
                   .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, y),
               y);
  }

  /// The transposed form is the gradient of a convolution from y to x.
  Descriptor convolve(const ConvProblem &conv, const Descriptor &x, const Descriptor &w,
                      const Descriptor &y) {
    Descriptor kind(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    kind.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, dataType(wide))
        .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION)
        .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t{std::ssize(conv.strides)})
        .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, conv.padsLow)
        .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, conv.padsHigh)
        .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, conv.dilations)
        .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, conv.strides)
        .finalize();
    if (conv.transposed)
      return add(scaled(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                        CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                        CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA)
                     .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, kind)
                     .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, x)
                     .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, w)
                     .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, y),
                 y);
    return add(scaled(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA)
                   .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, kind)
                   .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, x)
                   .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, w)
                   .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, y),
               y);
  }

  /// What sums and intermediates are kept in.
  const ElementType wide;
  std::vector<Descriptor> operations;

private:
  /// An operation that overwrites its result.
  Descriptor scaled(cudnnBackendDescriptorType_t type, Descriptor::Name alpha,
                    Descriptor::Name beta) const {
    Descriptor operation(type);
    return wide == ElementType::F64 ? operation.set(alpha, 1.0).set(beta, 0.0)
                                    : operation.set(alpha, 1.0F).set(beta, 0.0F);
  }

  Descriptor add(Descriptor operation, const Descriptor &result) {
    operations.push_back(operation.finalize());
    return result;
  }

  int64_t nextVirtual = FirstVirtual;
};

/// With a height of 1, a 1-D convolution gets all the engines of a 2-D one.
void addHeight(ConvProblem &conv) {
  auto insert = [](Dims &values, int position, int64_t value) {
    values.insert(values.begin() + position, value);
  };
  std::vector<Operand *> operands = {&conv.x, &conv.w, &conv.y};
  if (conv.epilogue.residual)
    operands.push_back(&*conv.epilogue.residual);
  for (Operand *operand : operands) {
    insert(operand->dims, 2, 1);
    insert(operand->strides, 2, 0);
  }
  insert(conv.strides, 0, 1);
  insert(conv.dilations, 0, 1);
  insert(conv.padsLow, 0, 0);
  insert(conv.padsHigh, 0, 0);
}

/// Nothing where both layouts are the same bytes.
std::optional<bool> isChannelsLast(const Operand &operand) {
  bool isOnePosition =
      std::all_of(operand.dims.begin() + 2, operand.dims.end(), [](int64_t n) { return n == 1; });
  if (operand.dims[1] == 1 || isOnePosition)
    return std::nullopt;
  return operand.strides[1] == 1;
}

/// cuDNN derives a transposed convolution's input size from its result's, rounding down. Output
/// padding that arrives as a negative pad is implied by that.
void dropOutputPadding(ConvProblem &conv) {
  for (size_t i = 0; i < conv.strides.size(); ++i) {
    int64_t span = (conv.w.dims[i + 2] - 1) * conv.dilations[i] + 1;
    int64_t high =
        (conv.x.dims[i + 2] - 1) * conv.strides[i] + span - conv.padsLow[i] - conv.y.dims[i + 2];
    // Equal pads have more engines.
    bool lowServes = conv.padsLow[i] >= high && conv.padsLow[i] - high < conv.strides[i];
    conv.padsHigh[i] = lowServes ? conv.padsLow[i] : std::max<int64_t>(high, 0);
  }
}

// The order of residual, bias and activation is the one that has precompiled engines.
std::vector<Descriptor> convolution(ConvProblem conv) {
  if (conv.strides.size() == 1)
    addHeight(conv);
  if (conv.transposed)
    dropOutputPadding(conv);
  for (const Dims &pads : {conv.padsLow, conv.padsHigh})
    require(std::ranges::min(pads) >= 0, "pads that are not negative");
  bool channelsLast = isChannelsLast(conv.y).value_or(
      isChannelsLast(conv.x).value_or(isChannelsLast(conv.w).value_or(true)));
  GraphBuilder graph(conv.y.type);
  auto tensor = [&](const Operand &operand, TensorId id) {
    return graph.tensor(withUnitStrides(operand, isChannelsLast(operand).value_or(channelsLast)),
                        id);
  };

  const Epilogue &epilogue = conv.epilogue;
  bool activates = epilogue.activation != format::Activation::None;
  int remaining = epilogue.residual.has_value() + epilogue.bias.has_value() + activates;
  auto next = [&] {
    return remaining-- == 0 ? tensor(conv.y, Result)
                            : graph.intermediate(dense(graph.wide, conv.y.dims, channelsLast));
  };
  Descriptor value = graph.convolve(conv, tensor(conv.x, Input0), tensor(conv.w, Input1), next());
  if (epilogue.residual)
    value =
        graph.pointwise(CUDNN_POINTWISE_ADD, value, tensor(*epilogue.residual, Residual), next());
  if (epilogue.bias) {
    Operand bias = *epilogue.bias;
    bias.dims = bias.strides = Dims(conv.y.dims.size(), 1);
    bias.dims[1] = epilogue.bias->dims[0];
    bias.strides[1] = epilogue.bias->strides[0];
    value = graph.pointwise(CUDNN_POINTWISE_ADD, value, tensor(bias, Bias), next());
  }
  if (activates)
    graph.pointwise(epilogue.activation == format::Activation::Relu
                        ? CUDNN_POINTWISE_RELU_FWD
                        : CUDNN_POINTWISE_GELU_APPROX_TANH_FWD,
                    value, std::nullopt, next());
  return graph.operations;
}

// cuDNN recognizes attention by this very sequence.
std::vector<Descriptor> attention(const AttentionProblem &attention) {
  GraphBuilder graph(attention.y.type);
  auto tensor = [&](const Operand &operand, TensorId id) {
    return graph.tensor(withUnitStrides(operand), id);
  };
  const Dims &q = attention.q.dims;
  Dims scoreDims = {q[0], q[1], q[2], attention.k.dims[2]};
  auto scores = [&] { return graph.intermediate(dense(graph.wide, scoreDims)); };
  auto rows = [&] { return graph.intermediate(dense(graph.wide, {q[0], q[1], q[2], 1})); };

  Operand keys = withUnitStrides(attention.k);
  std::swap(keys.dims[2], keys.dims[3]);
  std::swap(keys.strides[2], keys.strides[3]);
  Descriptor x = graph.matmul(tensor(attention.q, Input0), graph.tensor(keys, Input1), scores());
  x = graph.pointwise(CUDNN_POINTWISE_MUL, x, tensor(dense(ElementType::F32, {1, 1, 1, 1}), Scale),
                      scores());
  if (attention.bias) {
    Operand bias = *attention.bias;
    for (size_t axis = 0; axis < bias.dims.size(); ++axis)
      if (bias.strides[axis] == 0)
        bias.dims[axis] = 1;
    require(bias.dims[3] == scoreDims[3] && (bias.dims[3] == 1 || bias.strides[3] == 1),
            "a bias that is contiguous along the keys");
    x = graph.pointwise(CUDNN_POINTWISE_ADD, x, tensor(bias, Bias), scores());
  }
  Descriptor largest = graph.reduce(CUDNN_REDUCE_TENSOR_MAX, x, rows());
  x = graph.pointwise(CUDNN_POINTWISE_SUB, x, largest, scores());
  x = graph.pointwise(CUDNN_POINTWISE_EXP, x, std::nullopt, scores());
  Descriptor sum = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, x, rows());
  // The fused engines know softmax only with its statistics, even where nothing keeps them.
  graph.pointwise(CUDNN_POINTWISE_ADD, largest,
                  graph.pointwise(CUDNN_POINTWISE_LOG, sum, std::nullopt, rows()), rows());
  x = graph.pointwise(CUDNN_POINTWISE_DIV, x, sum,
                      graph.intermediate(dense(attention.q.type, scoreDims)));
  graph.matmul(x, tensor(attention.v, Input2), tensor(attention.y, Result));
  return graph.operations;
}

} // namespace

std::vector<Descriptor> operationsOf(const Problem &problem) {
  if (const auto *conv = std::get_if<ConvProblem>(&problem))
    return convolution(*conv);
  return attention(std::get<AttentionProblem>(problem));
}

} // namespace onnxc::cudnn
