// The interpreter's ops that combine elements. They accumulate in 64 bits.
#include "ir/graph/Builder.h"
#include "ir/graph/Weights.h"
#include "ir/interpreter/Evaluation.h"

#include <cmath>
#include <numeric>

using namespace mlir;

namespace onnxc::graph {

using Dims = Constant::Dims;

/// Integers are held as their bits, so that they wrap.
template <typename T>
static std::vector<T> lanes(const Constant &constant) {
  if constexpr (std::is_floating_point_v<T>) {
    return constant.floats();
  } else {
    std::vector<int64_t> values = constant.ints();
    return {values.begin(), values.end()};
  }
}

/// `prepare(T{})`, where T suits the operands, gives a function from an index to its element.
template <typename Prepare>
static Constant tabulate(const Evaluation &run, Prepare prepare) {
  Type type = run.operands[0].elementType();
  auto collect = [&](auto values, auto element) {
    forEachIndex(run.shape, [&](Dims index) { values.push_back(element(index)); });
    return values;
  };
  if (isa<FloatType>(type))
    return Constant::ofFloats(type, run.shape, collect(std::vector<double>(), prepare(0.0)));
  return Constant::ofInts(type, run.shape, collect(std::vector<int64_t>(), prepare(uint64_t{0})));
}

template <typename T>
static T combine(Combiner combiner, T total, T next, bool isUnsigned) {
  if (combiner == Combiner::Add || combiner == Combiner::Mul)
    return combiner == Combiner::Add ? total + next : total * next;
  bool grows = total < next;
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(total) || std::isnan(next))
      return total + next;
  } else if (!isUnsigned) {
    grows = static_cast<int64_t>(total) < static_cast<int64_t>(next);
  }
  return grows == (combiner == Combiner::Max) ? next : total;
}

static Constant pool(const Evaluation &run, Combiner combiner, Dims window, Dims strides,
                     Dims dilations, Dims low) {
  const Constant &input = run.operands[0];
  Type type = input.elementType();
  return tabulate(run, [&]<typename T>(T) {
    return [&, x = lanes<T>(input), isUnsigned = type.isUnsignedInteger(),
            identity = lanes<T>(identityOf(combiner, type)).front()](Dims index) {
      T total = identity;
      forEachIndex(window, [&](Dims tap) {
        int64_t at = positionOf(input.shape(), [&](size_t axis) {
          return index[axis] * strides[axis] + tap[axis] * dilations[axis] - low[axis];
        });
        if (at >= 0)
          total = combine(combiner, total, x[at], isUnsigned);
      });
      return total;
    };
  });
}

Constant evaluateOp(ReduceOp op, const Evaluation &run) {
  Index ones(run.shape.size(), 1);
  Index window = ones;
  for (int64_t axis : op.getAxes())
    window[axis] = run.operands[0].shape()[axis];
  // A refit can repeat a sum over neighbouring axes, as in a normalized weight.
  const Constant &x = run.operands[0];
  if (ArrayRef<int64_t> axes = op.getAxes(); op.getCombiner() == Combiner::Add && x.size() > 0 &&
                                             !axes.empty() && !x.elementType().isInteger(1)) {
    auto [first, last] = std::ranges::minmax(axes);
    auto countOf = [](Dims sizes) {
      return std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
    };
    if (last - first + 1 == std::ssize(axes))
      return summed(x.reshaped({countOf(x.shape().take_front(first)), countOf(window),
                                countOf(x.shape().drop_front(last + 1))}),
                    1, x.elementType())
          .reshaped(run.shape);
  }
  return pool(run, op.getCombiner(), window, ones, ones, Index(ones.size(), 0));
}

Constant evaluateOp(PoolOp op, const Evaluation &run) {
  return pool(run, op.getCombiner(), op.getWindow(), op.getStrides(), op.getDilations(),
              run.numbers(op.getLow()));
}

/// With any codes as numbers of the result's type.
static SmallVector<Constant> factorsOf(Operation *product, const Evaluation &run) {
  SmallVector<Constant> factors(run.operands);
  if (std::optional<Factors> codes = codesOf(product))
    for (Constant &operand : factors)
      operand = Constant::elementwise(codes == Factors::Int8 ? ScalarFn::Cast : ScalarFn::FromE4M3,
                                      sumTypeOf(*codes, product->getContext()), operand);
  return factors;
}

Constant evaluateOp(MatmulOp op, const Evaluation &given) {
  SmallVector<Constant> factors = factorsOf(op, given);
  Evaluation run = {factors, given.sizes, given.shape};
  int64_t inner = run.operands[0].shape().back();
  int64_t rows = run.shape.end()[-2];
  int64_t columns = run.shape.back();
  return tabulate(run, [&]<typename T>(T) {
    return [&, lhs = lanes<T>(run.operands[0]), rhs = lanes<T>(run.operands[1])](Dims index) {
      int64_t row = positionOf(Dims(run.shape).drop_back(), [&](size_t a) { return index[a]; });
      T total = 0;
      for (int64_t k = 0; k < inner; ++k)
        total += lhs[row * inner + k] * rhs[(row / rows * inner + k) * columns + index.back()];
      return total;
    };
  });
}

Constant evaluateOp(ConvOp op, const Evaluation &given) {
  SmallVector<Constant> factors = factorsOf(op, given);
  Evaluation run = {factors, given.sizes, given.shape};
  Dims input = run.operands[0].shape();
  Dims weight = run.operands[1].shape();
  auto groups = static_cast<int64_t>(op.getGroups());
  int64_t channels = input[1] / groups;
  int64_t filters = run.shape[1] / groups;
  Index low = run.numbers(op.getLow());
  Dims strides = op.getStrides();
  Dims dilations = op.getDilations();
  bool transposed = op.getTransposed();
  auto sourceOf = [&](int64_t at, int64_t tap, size_t axis) -> int64_t {
    if (!transposed)
      return at * strides[axis] + tap * dilations[axis] - low[axis];
    int64_t scaled = at + low[axis] - tap * dilations[axis];
    return scaled % strides[axis] == 0 ? scaled / strides[axis] : -1;
  };
  return tabulate(run, [&]<typename T>(T) {
    return [&, x = lanes<T>(run.operands[0]), w = lanes<T>(run.operands[1])](Dims index) {
      T total = 0;
      int64_t first = index[1] / filters * channels;
      forEachIndex(weight.drop_front(2), [&](Dims tap) {
        for (int64_t c = 0; c < channels; ++c) {
          int64_t at = positionOf(input, [&](size_t a) {
            return a == 0 ? index[0] : a == 1 ? first + c : sourceOf(index[a], tap[a - 2], a - 2);
          });
          std::array filter =
              transposed ? std::array{first + c, index[1] % filters} : std::array{index[1], c};
          if (at >= 0)
            total +=
                x[at] *
                w[positionOf(weight, [&](size_t a) { return a < 2 ? filter[a] : tap[a - 2]; })];
        }
      });
      return total;
    };
  });
}

static void softmax(MutableArrayRef<double> row, bool nanIsZero) {
  double highest = -HUGE_VAL;
  for (double score : row)
    highest = std::max(highest, score);
  double total = 0;
  for (double &score : row)
    total += score = std::exp(score - highest);
  for (double &weight : row)
    weight = nanIsZero && std::isnan(total) ? 0 : weight / total;
}

Constant evaluateOp(AttentionOp op, const Evaluation &run) {
  auto values = llvm::map_to_vector(run.operands, std::mem_fn(&Constant::floats));
  Dims keyShape = run.operands[1].shape();
  int64_t keys = keyShape[2];
  int64_t depth = keyShape[3];
  int64_t width = run.shape[3];
  Scoring scoring = scoringOf(op);
  std::vector<double> result;
  int64_t row = 0;
  forEachIndex(Dims(run.shape).drop_back(), [&](Dims index) {
    int64_t firstKey = (index[0] * keyShape[1] + index[1] / (run.shape[1] / keyShape[1])) * keys;
    int64_t length = op.getLengths() ? static_cast<int64_t>(values.back()[index[0]]) : keys;
    std::vector<double> weights(keys);
    for (auto [key, score] : llvm::enumerate(weights)) {
      for (int64_t d = 0; d < depth; ++d)
        score += values[0][row * depth + d] * values[1][(firstKey + key) * depth + d];
      if (op.getMask() && values[4][row * keys + key] == 0)
        score = 0;
      score *= scoring.scale;
      if (scoring.cap != 0)
        score = scoring.cap * std::tanh(score);
      score += op.getBias() ? values[3][row * keys + key] : 0;
      if (std::cmp_greater_equal(key, length) ||
          scoring.sees(static_cast<int64_t>(key) - index[2]).evaluate(run.sizes) == false)
        score = -HUGE_VAL;
    }
    if (op.getSink())
      weights.push_back(values[3 + op.getPerScore().size()][index[0] * run.shape[1] + index[1]]);
    softmax(weights, op.getNanIsZero());
    for (int64_t feature = 0; feature < width; ++feature) {
      double &total = result.emplace_back();
      for (auto [key, weight] : llvm::enumerate(weights))
        total += weight *
                 (std::cmp_less(key, length) ? values[2][(firstKey + key) * width + feature] : 0);
    }
    ++row;
  });
  return Constant::ofFloats(op.getType().getElementType(), run.shape, result);
}

} // namespace onnxc::graph
