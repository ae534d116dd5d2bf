#include "runtime/host/LibraryCalls.h"

#include "runtime/host/Elements.h"
#include "runtime/host/Product.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace onnxc::host {
namespace {

using namespace runtime;

/// Indices of a tensor of rank 5 or less.
using Position = std::array<int64_t, 5>;

struct Tensor {
  const Operand &operand;
  std::byte *data;

  int64_t offsetOf(const Position &position) const {
    return std::inner_product(operand.strides.begin(), operand.strides.end(), position.begin(),
                              int64_t{0});
  }
  template <typename T>
  void load(const Position &first, size_t axis, int64_t count, T *to) const {
    Elements{operand.type, data}.load(offsetOf(first), operand.strides[axis], count, to);
  }
  template <typename T>
  void store(const Position &first, size_t axis, int64_t count, const T *from) const {
    Elements{operand.type, data}.store(offsetOf(first), operand.strides[axis], count, from);
  }
  /// Adds to `values`, repeating the tensor along its dimensions of size 1.
  template <typename T>
  void addTo(Position first, size_t axis, int64_t count, T *values) const {
    for (size_t i = 0; i < operand.dims.size(); ++i)
      first[i] = operand.dims[i] == 1 ? 0 : first[i];
    std::vector<T> terms(count);
    Elements{operand.type, data}.load(
        offsetOf(first), operand.dims[axis] == 1 ? 0 : operand.strides[axis], count, terms.data());
    std::transform(terms.begin(), terms.end(), values, values, std::plus());
  }
};

template <typename T>
T activate(format::Activation activation, T x) {
  if (activation == format::Activation::Relu)
    return x < 0 ? 0 : x;
  if (activation == format::Activation::GeluTanh)
    return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  return x;
}

/// Finishes and stores `count` results along `axis`, which is also the bias's.
template <typename T>
void finish(const Operand &y, const Epilogue &epilogue, const Addresses &at, const Position &first,
            size_t axis, int64_t count, T *values) {
  if (epilogue.residual)
    Tensor{*epilogue.residual, at.residual}.addTo(first, axis, count, values);
  if (epilogue.bias)
    Tensor{*epilogue.bias, at.bias}.addTo({first[axis]}, 0, count, values);
  for (int64_t i = 0; i < count; ++i)
    values[i] = activate(epilogue.activation, values[i]);
  Tensor{y, at.y}.store(first, axis, count, values);
}

template <typename T>
void computeAs(const MatmulProblem &matmul, const Addresses &at) {
  Tensor a{matmul.a, at.inputs[0]}, b{matmul.b, at.inputs[1]};
  int64_t columns = matmul.y.dims[2], depth = matmul.a.dims[2];
  auto loadRow = [&](int64_t batch, int64_t row, T *to) {
    a.load({batch % matmul.a.dims[0], row, 0}, 2, depth, to);
  };
  auto loadColumn = [&](int64_t batch, int64_t column, T *to) {
    b.load({batch, 0, column}, 1, depth, to);
  };
  auto storeRow = [&](int64_t batch, int64_t row, T *values) {
    finish(matmul.y, matmul.epilogue, at, {batch, row, 0}, 2, columns, values);
  };
  Product<T>{.batches = matmul.y.dims[0],
             .rows = matmul.y.dims[1],
             .columns = columns,
             .depth = depth,
             .sharedColumns = matmul.b.dims[0] == 1 || matmul.b.strides[0] == 0,
             .loadRow = loadRow,
             .loadColumn = loadColumn,
             .storeRow = storeRow}
      .run();
}

int64_t spatialVolume(const Dims &dims) {
  return std::accumulate(dims.begin() + 2, dims.end(), int64_t{1}, std::multiplies());
}

/// The position whose spatial indices count up to `index`, and whose batch holds what is left.
Position unflatten(int64_t index, const Dims &dims) {
  Position position{};
  for (size_t axis = dims.size() - 1; axis >= 2; index /= dims[axis--])
    position[axis] = index % dims[axis];
  position[0] = index;
  return position;
}

/// Where a tap of the filter reads x for a position of y, unless it falls on padding or, in a
/// transposed convolution, between two elements.
std::optional<Position> sourceOf(const ConvProblem &conv, Position position, const Position &tap) {
  for (size_t i = 0; i < conv.strides.size(); ++i) {
    int64_t &index = position[i + 2];
    int64_t shift = tap[i + 2] * conv.dilations[i] - conv.padsLow[i];
    if (conv.transposed && (index - shift) % conv.strides[i] != 0)
      return std::nullopt;
    index = conv.transposed ? (index - shift) / conv.strides[i] : index * conv.strides[i] + shift;
    if (index < 0 || index >= conv.x.dims[i + 2])
      return std::nullopt;
  }
  return position;
}

/// Each group is a batch, each position of y a row, and each output channel a column.
template <typename T>
void computeAs(const ConvProblem &conv, const Addresses &at) {
  Tensor x{conv.x, at.inputs[0]}, w{conv.w, at.inputs[1]};
  int64_t channels = conv.x.dims[1] / conv.groups, columns = conv.y.dims[1] / conv.groups;
  std::vector<Position> taps(spatialVolume(conv.w.dims));
  for (int64_t i = 0; i < std::ssize(taps); ++i)
    taps[i] = unflatten(i, conv.w.dims);

  auto loadRow = [&](int64_t group, int64_t row, T *to) {
    Position position = unflatten(row, conv.y.dims);
    position[1] = group * channels;
    for (const Position &tap : taps) {
      if (std::optional<Position> source = sourceOf(conv, position, tap))
        x.load(*source, 1, channels, to);
      to += channels;
    }
  };
  auto loadColumn = [&](int64_t group, int64_t column, T *to) {
    for (Position tap : taps) {
      tap[0] = conv.transposed ? group * channels : group * columns + column;
      tap[1] = conv.transposed ? column : 0;
      w.load(tap, conv.transposed ? 0 : 1, channels, to);
      to += channels;
    }
  };
  auto storeRow = [&](int64_t group, int64_t row, T *values) {
    Position position = unflatten(row, conv.y.dims);
    position[1] = group * columns;
    finish(conv.y, conv.epilogue, at, position, 1, columns, values);
  };
  Product<T>{.batches = conv.groups,
             .rows = conv.y.dims[0] * spatialVolume(conv.y.dims),
             .columns = columns,
             .depth = std::ssize(taps) * channels,
             .loadRow = loadRow,
             .loadColumn = loadColumn,
             .storeRow = storeRow}
      .run();
}

/// Scores that are all -inf give zeros.
template <typename T>
void softmax(std::span<const T> scores, T *to) {
  T largest = std::numeric_limits<T>::lowest();
  for (T score : scores)
    largest = std::max(largest, score);
  T sum = 0;
  for (size_t i = 0; i < scores.size(); ++i)
    sum += to[i] = std::exp(scores[i] - largest);
  for (size_t i = 0; i < scores.size() && sum != 0; ++i)
    to[i] /= sum;
}

template <typename T>
void computeAs(const AttentionProblem &attention, const Addresses &at) {
  Tensor q{attention.q, at.inputs[0]}, k{attention.k, at.inputs[1]}, v{attention.v, at.inputs[2]};
  Tensor y{attention.y, at.y};
  int64_t heads = attention.q.dims[1], batches = attention.q.dims[0] * heads;
  int64_t queries = attention.q.dims[2], keys = attention.k.dims[2];
  int64_t features = attention.q.dims[3], values = attention.v.dims[3];
  auto in = [&](const Tensor &tensor, int64_t batch, int64_t position, int64_t feature) {
    int64_t headsPerGroup = heads / tensor.operand.dims[1];
    return Position{batch / heads, batch % heads / headsPerGroup, position, feature};
  };
  std::vector<T> weights(batches * queries * keys);
  auto weightsOf = [&](int64_t batch, int64_t row) {
    return weights.data() + (batch * queries + row) * keys;
  };

  Product<T> scores{.batches = batches, .rows = queries, .columns = keys, .depth = features};
  scores.loadRow = [&](int64_t batch, int64_t row, T *to) {
    q.load(in(q, batch, row, 0), 3, features, to);
  };
  scores.loadColumn = [&](int64_t batch, int64_t key, T *to) {
    k.load(in(k, batch, key, 0), 3, features, to);
  };
  scores.storeRow = [&](int64_t batch, int64_t row, T *products) {
    std::for_each_n(products, keys, [&](T &product) { product *= attention.scale(); });
    if (attention.bias)
      Tensor{*attention.bias, at.bias}.addTo(in(q, batch, row, 0), 3, keys, products);
    softmax<T>({products, products + keys}, weightsOf(batch, row));
  };
  scores.run();

  Product<T> mix{.batches = batches, .rows = queries, .columns = values, .depth = keys};
  mix.loadRow = [&](int64_t batch, int64_t row, T *to) {
    std::copy_n(weightsOf(batch, row), keys, to);
  };
  mix.loadColumn = [&](int64_t batch, int64_t feature, T *to) {
    v.load(in(v, batch, 0, feature), 2, keys, to);
  };
  mix.storeRow = [&](int64_t batch, int64_t row, T *from) {
    y.store(in(y, batch, row, 0), 3, values, from);
  };
  mix.run();
}

} // namespace

void compute(const Problem &problem, const Addresses &addresses) {
  std::visit(
      [&](const auto &call) {
        if (call.y.type == format::ElementType::F64)
          computeAs<double>(call, addresses);
        else
          computeAs<float>(call, addresses);
      },
      problem);
}

} // namespace onnxc::host
