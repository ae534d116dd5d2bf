#include "compiler/onnx/ops/Batcher.h"

#include "ir/symbolic/Interval.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace onnxc::importer {
using namespace graph;

/// Of a batch, at the typical sizes.
constexpr int64_t kMostElements = 1 << 24;
constexpr int kMaxDepth = 200;

void Batcher::expect(bool holds) {
  if (!holds)
    throw Unlike();
}

Batcher::Sizes Batcher::dimsOf(ArrayRef<Value> values, int64_t axis) {
  return llvm::map_to_vector(values, [&](Value value) { return typeOf(value).getDim(axis); });
}

bool Batcher::isRagged(ArrayRef<Value> values, int64_t axis) {
  return !llvm::all_equal(dimsOf(values, axis));
}

bool Batcher::isRaggedFrom(ArrayRef<Value> values, int64_t first) {
  return llvm::any_of(
      llvm::seq(std::min(first, typeOf(values[0]).getRank()), typeOf(values[0]).getRank()),
      [&](int64_t axis) { return isRagged(values, axis); });
}

Tensor Batcher::batch(const Values &values) {
  std::vector<const void *> key;
  for (Value value : values)
    key.push_back(value.getAsOpaquePointer());
  if (auto found = batches.find(key); found != batches.end()) {
    expect(static_cast<bool>(found->second));
    return found->second;
  }
  Tensor &result = batches[key];
  expect(llvm::all_of(values, [&](Value value) {
    return typeOf(value).getRank() == typeOf(values[0]).getRank() &&
           typeOf(value).getElementType() == typeOf(values[0]).getElementType();
  }));
  Shape room = roomOf(values);
  if (llvm::all_equal(values))
    return result = b.broadcast(b.tensor(values[0]), room);
  try {
    llvm::SaveAndRestore deeper(depth, depth + 1);
    expect(depth < kMaxDepth &&
           sym::product(room).evaluate(typical).value_or(INT64_MAX) <= kMostElements);
    return result = fit(rebuild(values, room), room);
  } catch (Unlike) {
    expect(!isRaggedFrom(values, 0));
  }
  return result =
             b.concat(llvm::map_to_vector(
                          values, [&](Value value) { return b.unsqueeze(b.tensor(value), {0}); }),
                      0);
}

SmallVector<SmallVector<std::string>> Batcher::ownVariables(Sizes &sizes) const {
  auto isShared = [&](const std::string &symbol) {
    return llvm::all_of(sizes, [&](const Expr &size) { return size.uses(symbol); });
  };
  for (const Definition &definition : llvm::reverse(definitions))
    if (!isShared(definition.symbol))
      for (Expr &size : sizes)
        if (size.uses(definition.symbol))
          size = size.substitute({{definition.symbol, definition.value}});
  SmallVector<SmallVector<std::string>> all;
  for (const Expr &size : sizes) {
    SmallVector<std::string> &own = all.emplace_back();
    llvm::copy_if(size.symbols(), std::back_inserter(own), std::not_fn(isShared));
    expect(llvm::all_of(own, [&](const std::string &name) { return flow.originOf(name); }));
    llvm::sort(own, [&](const std::string &x, const std::string &y) {
      return flow.originOf(x)->number < flow.originOf(y)->number;
    });
  }
  return all;
}

Expr Batcher::roomOf(Sizes sizes) const {
  while (!llvm::all_equal(sizes)) {
    auto variables = ownVariables(sizes);
    expect(llvm::none_of(variables, [](const auto &own) { return own.empty(); }));
    for (auto [size, own] : llvm::zip(sizes, variables)) {
      sym::Substitution bounds;
      for (const std::string &name : own)
        bounds.emplace(name, flow.originOf(name)->most);
      size = sym::upperBound(size, {own.begin(), own.end()}).substitute(bounds);
      size = b.facts().simplify(size);
    }
  }
  expect(sizes.front().kind() != Expr::Kind::Overflow);
  return sizes.front();
}

Shape Batcher::roomOf(const Values &values) const {
  Shape room = {count};
  for (int64_t axis : llvm::seq(typeOf(values[0]).getRank()))
    room.push_back(roomOf(dimsOf(values, axis)));
  return room;
}

Tensor Batcher::stack(Sizes sizes) {
  auto variables = ownVariables(sizes);
  if (llvm::all_of(variables, [](const auto &own) { return own.empty(); }))
    return llvm::all_equal(sizes) ? b.broadcast(b.materialize(sizes[0], i64), Expr(count))
                                  : b.sizes(sizes, count, i64);
  for (auto [size, own] : llvm::zip(sizes, variables)) {
    expect(own.size() == variables[0].size());
    sym::Substitution asFirst;
    for (auto [name, first] : llvm::zip(own, variables[0]))
      asFirst.emplace(name, Expr::symbol(first));
    expect(size.substitute(asFirst) == sizes[0]);
  }
  std::map<std::string, Tensor> vectors;
  for (auto [number, name] : llvm::enumerate(variables[0])) {
    Values sources;
    int64_t element = flow.originOf(name)->element;
    for (const auto &own : variables) {
      expect(flow.originOf(own[number])->element == element);
      sources.push_back(flow.originOf(own[number])->values);
    }
    vectors[name] = pick(rowsOf(batch(sources)), 1, element);
  }
  return evaluate(sizes[0], vectors);
}

Tensor Batcher::column(const Sizes &sizes, int64_t rank) {
  return b.unsqueeze(stack(sizes), axisRange(1, rank));
}

Tensor Batcher::evaluate(const Expr &size, const std::map<std::string, Tensor> &vectors) {
  using Kind = Expr::Kind;
  if (llvm::none_of(vectors, [&](const auto &entry) { return size.uses(entry.first); }))
    return b.materialize(size, i64);
  if (size.kind() == Kind::Symbol)
    return vectors.at(size.name());
  Tensors operands = llvm::map_to_vector<4>(
      size.operands(), [&](const Expr &operand) { return evaluate(operand, vectors); });
  if (size.kind() == Kind::Select)
    return b.select(evaluate(size.condition(), vectors), operands[0], operands[1]);
  ScalarFn fn = size.kind() == Kind::Sum        ? ScalarFn::Add
                : size.kind() == Kind::Product  ? ScalarFn::Mul
                : size.kind() == Kind::FloorDiv ? ScalarFn::FloorDiv
                : size.kind() == Kind::Mod      ? ScalarFn::Mod
                : size.kind() == Kind::Min      ? ScalarFn::Min
                                                : ScalarFn::Max;
  for (Tensor operand : llvm::drop_begin(operands))
    operands[0] = b.binary(fn, operands[0], operand);
  return operands[0];
}

Tensor Batcher::evaluate(const sym::Cond &condition, const std::map<std::string, Tensor> &vectors) {
  using Kind = sym::Cond::Kind;
  Kind kind = condition.kind();
  if (kind == Kind::Zero || kind == Kind::NonZero || kind == Kind::NonNegative) {
    Tensor value = evaluate(condition.expr(), vectors);
    return kind == Kind::Zero      ? b.equal(value, 0)
           : kind == Kind::NonZero ? ~b.equal(value, 0)
                                   : value >= 0;
  }
  expect(kind == Kind::And || kind == Kind::Or);
  Tensor all = evaluate(condition.operands().front(), vectors);
  for (const sym::Cond &operand : condition.operands().subspan(1))
    all = kind == Kind::And ? all & evaluate(operand, vectors) : all | evaluate(operand, vectors);
  return all;
}

Tensor Batcher::fit(Tensor x, ArrayRef<Expr> room) {
  Shape more;
  for (auto [has, wanted] : llvm::zip_equal(x.shape(), room))
    more.push_back(b.facts().simplify(wanted - has));
  return llvm::all_of(more, [](const Expr &size) { return size.is(0); })
             ? x
             : b.padWithZeros(x, Shape(room.size(), 0), more);
}

Tensor Batcher::filled(const Values &values, ArrayRef<int64_t> axes, const Operand &fill) {
  Tensor x = batch(values);
  for (int64_t axis : axes) {
    Shape shape(x.rank(), 1);
    shape[0] = count, shape[axis + 1] = x.dim(axis + 1);
    if (isRagged(values, axis))
      x = b.select(b.reshape(isOwn(dimsOf(values, axis)), shape), x, fill);
  }
  return x;
}

} // namespace onnxc::importer
