// What the routines compute, on constants.
#include "ir/graph/Builder.h"
#include "ir/routine/RoutineOps.h"

#include <complex>
#include <map>
#include <numbers>

using namespace mlir;

namespace onnxc::routine {
using graph::Constant;
using Dims = Constant::Dims;

template <typename Bits, typename T>
static std::vector<T> scanned(ScanOp op, std::vector<T> values, Dims shape) {
  bool multiplies = op.getCombiner() == Combiner::Mul;
  for (int64_t column : llvm::seq(shape[0] * shape[2])) {
    Bits total = multiplies;
    for (int64_t i : llvm::seq(shape[1])) {
      T &value = values[(column / shape[2] * shape[1] + i) * shape[2] + column % shape[2]];
      Bits next = multiplies ? total * Bits(value) : total + Bits(value);
      value = T(op.getExclusive() ? total : next);
      total = next;
    }
  }
  return values;
}

static Constant scan(ScanOp op, const Constant &x) {
  Type element = op.getType().getElementType();
  return isa<FloatType>(element)
             ? Constant::ofFloats(element, x.shape(), scanned<double>(op, x.floats(), x.shape()))
             : Constant::ofInts(element, x.shape(), scanned<uint64_t>(op, x.ints(), x.shape()));
}

/// The second word of an entry that has one is 0.
using Entry = std::array<uint64_t, 2>;

/// Unsigned numbers in the elements' order, as Sort.cuh makes them.
template <typename Key, typename Real>
static std::vector<Key> keysOf(const Constant &x) {
  constexpr Key kSign = ~(~Key{0} >> 1);
  std::vector<Key> keys;
  if (!isa<FloatType>(x.elementType())) {
    bool isSigned = !x.elementType().isUnsignedInteger() && !x.elementType().isInteger(1);
    for (int64_t value : x.ints())
      keys.push_back(Key(value) ^ (isSigned ? kSign : 0));
    return keys;
  }
  for (double value : x.floats()) {
    Key bits = std::bit_cast<Key>(Real(value == 0 ? 0 : value));
    keys.push_back(std::isnan(value) ? ~Key{0} : bits & kSign ? ~bits : bits | kSign);
  }
  return keys;
}

static std::vector<Entry> entriesOf(SortOp op, const Constant &x) {
  std::vector<Entry> entries;
  auto position = [&] { return entries.size() % x.shape()[1]; };
  if (wordsOfEntry(x.elementType()) == 2)
    for (uint64_t key : keysOf<uint64_t, double>(x))
      entries.push_back({op.getDescending() ? ~key : key, position()});
  else
    for (uint32_t key : keysOf<uint32_t, float>(x))
      entries.push_back({uint64_t{op.getDescending() ? ~key : key} << kPositionBits | position()});
  return entries;
}

static std::vector<Entry> entriesOf(MergeOp, const Constant &x) {
  std::vector<Entry> entries(x.shape()[0] * x.shape()[1]);
  for (auto [i, word] : llvm::enumerate(x.ints()))
    entries[i / x.shape()[2]][i % x.shape()[2]] = word;
  return entries;
}

template <typename Op>
static Constant sortSpans(Op op, const Constant &x, Dims shape) {
  std::vector<Entry> entries = entriesOf(op, x);
  std::vector<int64_t> words;
  size_t length = x.shape()[1];
  for (int64_t row : llvm::seq(shape[0])) {
    for (size_t start = 0; start < length; start += op.getSpan()) {
      auto span = MutableArrayRef(entries).slice(row * length + start,
                                                 std::min<size_t>(op.getSpan(), length - start));
      llvm::sort(span);
      for (const Entry &entry : span.take_front(op.getKeep()))
        words.insert(words.end(), entry.begin(), entry.begin() + shape[2]);
    }
    words.resize((row + 1) * shape[1] * shape[2]);
  }
  return Constant::ofInts(op.getType().getElementType(), shape, words);
}

static Constant group(GroupOp op, const Constant &x, Dims shape) {
  std::vector<int64_t> keys = x.ints(), result(shape[0], -1);
  int64_t rows = op.getRowsAttr().getInt(), count = std::ssize(keys), live = 0;
  int64_t tiles = (shape[0] - count - 1) / (rows + 1);
  std::map<int64_t, std::vector<int64_t>> members;
  for (int64_t position : llvm::seq(count))
    members[keys[position]].push_back(position);
  for (const auto &[key, positions] : members) {
    int64_t place = live * rows;
    for (int64_t position : positions) {
      result[position] = place;
      result[count + place++] = position / x.shape()[1];
    }
    std::fill(result.begin() + count + tiles * rows + live, result.end(), key);
    live = llvm::divideCeilSigned(place, rows);
  }
  result.back() = live;
  return Constant::ofInts(op.getType().getElementType(), shape, result);
}

static Constant transform(FftOp op, const Constant &x, Dims shape) {
  int64_t length = x.shape()[1], parts = x.shape()[2];
  double step = (op.getInverse() ? 2 : -2) * std::numbers::pi / static_cast<double>(length);
  std::vector<double> samples = x.floats(), bins;
  for (int64_t place : llvm::seq(shape[0] * shape[1])) {
    std::complex<double> sum;
    for (int64_t i : llvm::seq(length)) {
      const double *sample = &samples[(place / shape[1] * length + i) * parts];
      sum += std::complex(sample[0], parts == 2 ? sample[1] : 0) *
             std::polar(1.0, step * static_cast<double>(place % shape[1] * i % length));
    }
    bins.insert(bins.end(), {sum.real(), sum.imag()});
  }
  return Constant::ofFloats(op.getType().getElementType(), shape, bins);
}

Constant evaluate(Operation *op, ArrayRef<Constant> operands, Dims shape) {
  return TypeSwitch<Operation *, Constant>(op)
      .Case([&](ScanOp typed) { return scan(typed, operands[0]); })
      .Case<SortOp, MergeOp>([&](auto typed) { return sortSpans(typed, operands[0], shape); })
      .Case([&](GroupOp typed) { return group(typed, operands[0], shape); })
      .Case([&](FftOp typed) { return transform(typed, operands[0], shape); })
      .Default([](Operation *other) -> Constant {
        throw graph::InvalidOperands(other->getName().getStringRef().str() + " only runs");
      });
}

double workOf(Operation *op) {
  auto count = [](const sym::Expr &size) {
    return static_cast<double>(size.constant().value_or(INT64_MAX));
  };
  double elements = count(graph::typeOf(op->getOperand(0)).getNumElements());
  return TypeSwitch<Operation *, double>(op)
      .Case([&](ScanOp) { return elements; })
      .Case<SortOp, MergeOp, GroupOp>([&](auto) { return elements * std::log2(elements + 2); })
      .Case([&](FftOp fft) { return elements * count(fft.getType().getDim(1)); })
      .Default(HUGE_VAL);
}

} // namespace onnxc::routine
