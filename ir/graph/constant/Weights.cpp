#include "ir/graph/Weights.h"

#include "ir/graph/constant/Elements.h"
#include "ir/graph/constant/Storage.h"

#include <numeric>

using namespace mlir;

namespace onnxc::graph {

using Storage = Constant::Storage;
using enum Assumption::Kind;

/// Traces are walked and destroyed recursively. What lies deeper cannot be refitted.
constexpr int kMaxTraceDepth = 200;

Derivation Storage::derivation() const {
  using Op = Derivation::Op;
  if (trace)
    return trace->derivation;
  if (const auto *strided = std::get_if<Strided>(&recipe)) {
    Derivation view{Op::Strided, {strided->source}, {strided->offset}};
    for (const Stride &axis : strided->axes)
      view.numbers.append({axis.size, axis.step});
    return view;
  }
  if (const auto *computed = std::get_if<Computed>(&recipe))
    return {Op::Computed, computed->operands, {}, computed->fn};
  if (const auto *whole = std::get_if<Interleaved>(&recipe))
    return {Op::Interleaved, {whole->parts.begin(), whole->parts.end()}, {whole->rounds}};
  return {Op::Literal};
}

Constant Storage::derived(const Constant &value, Derivation derivation) {
  Trace trace;
  llvm::hash_code identity = llvm::hash_combine(value.elementType(), value.size(), derivation.op,
                                                derivation.fn, ArrayRef(derivation.numbers));
  for (const Constant &operand : derivation.operands) {
    identity = llvm::hash_combine(identity, of(operand).identity);
    if (const Trace *inner = of(operand).trace.get()) {
      trace.ledger = inner->ledger;
      trace.isOpaque |= inner->isOpaque;
      trace.depth = std::max(trace.depth, inner->depth + 1);
    }
  }
  bool isHeld = std::holds_alternative<Held>(of(value).recipe);
  if (value.size() == 0 || (isHeld && trace.depth == 0))
    return value;
  if (isHeld && trace.depth > kMaxTraceDepth) {
    for (const Constant &operand : derivation.operands)
      assume(operand, {Unchanged});
    return value;
  }
  Storage result = of(value);
  result.identity = identity;
  if (trace.depth > 0) {
    trace.derivation = std::move(derivation);
    result.trace = std::make_shared<const Trace>(std::move(trace));
  }
  return wrap(std::move(result));
}

Constant WeightLedger::trace(const Constant &value, size_t weight, bool isOpaque) {
  if (value.size() == 0)
    return value;
  Storage source = Storage::of(value);
  source.identity = llvm::hash_combine(this, weight);
  source.trace = std::make_shared<const Trace>(Trace{
      {Derivation::Op::Source, {}, {static_cast<int64_t>(weight)}}, weak_from_this(), isOpaque});
  Constant traced = Storage::wrap(std::move(source));
  // The passes would look at these anyway, and would find thousands of them equal to each other.
  if (isOpaque || value.size() > kMaxSmallConstant ||
      !(value.isSplat() || value.elementType().isInteger(64)))
    return traced;
  add(traced, {Unchanged});
  return value;
}

void WeightLedger::add(const Constant &subject, const Assumption &assumption) {
  std::scoped_lock lock(mutex);
  if (seen.emplace(Storage::of(subject).identity, assumption.kind, assumption.low, assumption.high,
                   assumption.other ? Storage::of(*assumption.other).identity : 0)
          .second)
    assumptions.emplace_back(subject, assumption);
}

Constant untraced(const Constant &constant) {
  if (!Storage::of(constant).trace)
    return constant;
  Storage plain = Storage::of(constant);
  if (auto *strided = std::get_if<Strided>(&plain.recipe))
    strided->source = untraced(strided->source);
  else if (auto *computed = std::get_if<Computed>(&plain.recipe))
    llvm::transform(computed->operands, computed->operands.begin(), untraced);
  else if (auto *whole = std::get_if<Interleaved>(&plain.recipe))
    llvm::transform(whole->parts, whole->parts.begin(), untraced);
  return Storage::make(plain.element, plain.shape, std::move(plain.recipe));
}

bool isOpaque(const Constant &constant) {
  const Trace *trace = Storage::of(constant).trace.get();
  return trace && trace->isOpaque;
}

uint64_t sourceOf(const Constant &constant) {
  const Storage &storage = Storage::of(constant);
  const auto *view = std::get_if<Strided>(&storage.recipe);
  return view ? sourceOf(view->source) : storage.identity;
}

void assume(const Constant &subject, const Assumption &assumption) {
  const Trace *trace = Storage::of(subject).trace.get();
  if (!trace && assumption.other)
    trace = Storage::of(*assumption.other).trace.get();
  if (std::shared_ptr<WeightLedger> ledger = trace ? trace->ledger.lock() : nullptr)
    ledger->add(subject, assumption);
}

bool isKnownZero(const Constant &constant) {
  if (isOpaque(constant) || !llvm::all_of(untraced(constant).floats(), std::logical_not()))
    return false;
  assume(constant, {Unchanged});
  return true;
}

std::optional<double> knownOnlyValue(const Constant &constant) {
  std::vector<double> values = untraced(constant).floats();
  if (isOpaque(constant) || values.empty() || !llvm::all_equal(values))
    return std::nullopt;
  assume(constant, {Unchanged});
  return values.front();
}

bool isLargestWithin(const Constant &constant, double low, double high) {
  double largest = untraced(constant).largestMagnitude();
  if (largest != 0 && (largest < low || largest > high))
    return false;
  assume(constant, {Largest, low, high});
  return true;
}

bool holdsThroughout(const Constant &flags) {
  if (llvm::is_contained(untraced(flags).ints(), 0))
    return false;
  assume(flags, {Unchanged});
  return true;
}

Constant summed(const Constant &constant, int64_t axis, Type element) {
  SmallVector<int64_t> shape(constant.shape());
  int64_t length = std::exchange(shape[axis], 1);
  int64_t inner = std::reduce(shape.begin() + axis, shape.end(), int64_t{1}, std::multiplies());
  numeric::Sums sums(constant.size() / length, length, inner);
  untraced(constant).read([&](Constant::Bytes bytes) {
    sums.add({storageOf(constant.elementType()), bytes.data()},
             std::ssize(bytes) / byteWidth(constant.elementType()));
  });
  return Storage::derived(Constant::ofBytes(element, shape, sums.finish(storageOf(element))),
                          {Derivation::Op::Summed, {constant}, {length, inner}});
}

} // namespace onnxc::graph
