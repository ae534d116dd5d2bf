#include "schedules/lowering/DeviceCalls.h"

using namespace mlir;

namespace onnxc::schedules {
using sym::Expr;

DeviceCalls::DeviceCalls(KernelBuilder &b)
    : b(b), axes(b.kernel.axes()), i32(b.builder.getI32Type()), f32(b.builder.getF32Type()),
      object(b.builder.getNoneType()) {}

Values DeviceCalls::call(const DeviceFunction &function, ValueRange inputs,
                         ArrayRef<Lambda> lambdas, TypeRange results) const {
  auto op = b.create<loop::IntrinsicOp>(results, StringRef(function.header), function.name, inputs,
                                        lambdas.size());
  for (auto [region, lambda] : llvm::zip_equal(op.getLambdas(), lambdas))
    b.fillRegion(region, lambda.parameters, lambda.body);
  return op.getResults();
}

Value DeviceCalls::make(const DeviceFunction &function, ValueRange inputs,
                        ArrayRef<Lambda> lambdas) const {
  return call(function, inputs, lambdas, object).front();
}

Lambda DeviceCalls::procedure(unsigned parameters, std::function<void(ValueRange)> body) const {
  return {SmallVector<Type>(parameters, i32), [body = std::move(body)](ValueRange arguments) {
            body(arguments);
            return Values();
          }};
}

void DeviceCalls::when(const sym::Cond &condition, function_ref<void()> body) const {
  sym::Cond test = b.indices.simplify(condition);
  if (test.isTrue())
    return body();
  if (test.isFalse())
    return;
  auto branch = b.create<loop::IfOp>(TypeRange(), b.indices.test(test), ValueRange());
  b.fillRegion(branch.getBodyRegion(), {}, [&](ValueRange) {
    body();
    return Values();
  });
}

Value DeviceCalls::number(const Expr &expr) const {
  return b.scalars.cast(b.indices.value(b.indices.simplify(expr)), i32);
}

Value DeviceCalls::plus(Value address, const Expr &bytes) const {
  if (b.indices.simplify(bytes).is(0))
    return address;
  return b.scalars.apply(ScalarFn::Add, {address, number(bytes)});
}

Expr DeviceCalls::named(const Expr &position, const Expr &count) const {
  Expr simple = count.is(1) ? 0 : b.indices.simplify(position);
  return simple.constant() ? simple : b.indices.name(b.indices.value(simple), count);
}

Expr DeviceCalls::lane() const { return b.id(LaunchUnit::ThreadX) % Target::kWarpSize; }

int64_t DeviceCalls::loadAhead(Evaluator &values, ValueRange roots, int64_t room,
                               bool onlyWeights) const {
  for (Operation *op : Kernel::cone(roots, kernel::isReduction)) {
    auto load = dyn_cast<kernel::LoadOp>(op);
    if (!load || values.has(load) || !load.getSubscripts().empty() ||
        !values.bound().contains(axes.of(op)) || (onlyWeights && !b.kernel.readsOnlyWeights(load)))
      continue;
    int64_t bytes = graph::byteWidth(load.getBuffer().getType().getElementType());
    for (const Dim &dim : values.dimsOf(axes.of(op)))
      bytes *= dim.extent;
    if (bytes > room)
      continue;
    room -= bytes;
    values.evaluate(load);
  }
  return room;
}

std::string_view spellElement(Type element) {
  if (element.isInteger())
    return !element.isInteger(8) ? "i32" : element.isUnsignedInteger() ? "u8" : "i8";
  return element.isF16() ? "f16" : element.isBF16() ? "bf16" : element.isF32() ? "f32" : "e4m3";
}

static SmallVector<Expr> extentsOf(Evaluator &values, AxisSet axes) {
  return llvm::map_to_vector(axes.members(),
                             [&](unsigned axis) { return values.axes().extent(axis); });
}

sym::Cond bindPoint(Evaluator &values, AxisSet axes, const Expr &point, const sym::Cond &valid,
                    int64_t extra) {
  SmallVector<Expr> extents = extentsOf(values, axes);
  if (extra != 0)
    extents.back() = extents.back() + extra;
  sym::Cond exists = valid && point < sym::product(extents);
  for (auto [axis, position] : llvm::zip_equal(axes.members(), delinearize(point, extents)))
    values.bind(axis, position, exists);
  return exists;
}

std::string_view spellScale(Value scale) {
  kernel::LoadOp load = Kernel::loadOf(scale);
  return load && load.getBuffer().getType().getElementType().isF16() ? "f16" : "f32";
}

sym::Cond bindRun(Evaluator &values, AxisSet axes, const Expr &run, int64_t width, const Expr &lane,
                  const sym::Cond &valid) {
  SmallVector<Expr> extents = extentsOf(values, axes);
  if (axes.empty() || !values.indices().canProve(eq(extents.back() % width, 0)))
    return bindPoint(values, axes, run * width + lane, valid);
  extents.back() = values.indices().simplify(extents.back() / width);
  sym::Cond exists = valid && run < sym::product(extents);
  SmallVector<Expr> positions = delinearize(run, extents);
  positions.back() = positions.back() * width + lane;
  for (auto [axis, position] : llvm::zip_equal(axes.members(), positions))
    values.bind(axis, position, exists);
  return exists;
}

} // namespace onnxc::schedules
