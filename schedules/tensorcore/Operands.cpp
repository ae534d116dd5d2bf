#include "schedules/tensorcore/Operands.h"

using namespace mlir;

namespace onnxc::schedules {

std::string_view templateTypeOf(Factors factors) {
  return factors == Factors::F16 ? "f16" : factors == Factors::BF16 ? "bf16" : "tf32";
}

bool requireTensorCores(Schedule &s, Factors factors) {
  if (factors == Factors::Exact)
    return s.fail("tensor cores would round the factors");
  return s.target().hasAsyncCopy() || s.fail("the tensor-core templates need sm_80");
}

bool loadsPacks(Schedule &s, kernel::LoadOp load, Factors factors, AxisSet axes) {
  if (!load || !load.getSubscripts().empty() || axes.empty())
    return false;
  Type element = load.getBuffer().getType().getElementType();
  if (!(factors == Factors::F16    ? element.isF16()
        : factors == Factors::BF16 ? element.isBF16()
                                   : element.isF32()))
    return false;
  int64_t width = kPackBytes / graph::byteWidth(element);
  const sym::Expr &axis = s.axes().symbol(axes.members().back());
  const sym::Expr &extent = s.axes().extent(axes.members().back());
  if ((load.getOffset() - axis).uses(axis.name()) || !s.facts().expect(eq(extent % width, 0)))
    return false;

  sym::Expr pack = sym::Expr::symbol("$pack"), lane = sym::Expr::symbol("$lane");
  sym::Analyzer facts = s.facts().analyzer();
  facts.assumeIndex(lane, width);
  return facts.canProve(eq(load.getOffset().substitute({{axis.name(), 0}}) % width, 0)) &&
         !facts.simplify(load.getMask().substitute({{axis.name(), pack * width + lane}}))
              .uses(lane.name());
}

bool readsOnlyWeights(const Kernel &kernel, Value value) {
  return llvm::all_of(kernel.loadsBehind(value), std::mem_fn(&MemoryAccess::isWeight));
}

static SmallVector<sym::Expr> extentsOf(Evaluator &values, AxisSet axes) {
  return llvm::map_to_vector(axes.members(),
                             [&](unsigned axis) { return values.axes().extent(axis); });
}

sym::Cond bindPoint(Evaluator &values, AxisSet axes, const sym::Expr &point, const sym::Cond &valid,
                    int64_t extra) {
  SmallVector<sym::Expr> extents = extentsOf(values, axes);
  if (extra != 0)
    extents.back() = extents.back() + extra;
  sym::Cond exists = valid && point < sym::product(extents);
  for (auto [axis, position] : llvm::zip_equal(axes.members(), delinearize(point, extents)))
    values.bind(axis, position, exists);
  return exists;
}

sym::Cond bindRun(Evaluator &values, AxisSet axes, const sym::Expr &run, int64_t width,
                  const sym::Expr &lane, const sym::Cond &valid) {
  SmallVector<sym::Expr> extents = extentsOf(values, axes);
  if (axes.empty() || !values.indices().canProve(eq(extents.back() % width, 0)))
    return bindPoint(values, axes, run * width + lane, valid);
  extents.back() = values.indices().simplify(extents.back() / width);
  sym::Cond exists = valid && run < sym::product(extents);
  SmallVector<sym::Expr> positions = delinearize(run, extents);
  positions.back() = positions.back() * width + lane;
  for (auto [axis, position] : llvm::zip_equal(axes.members(), positions))
    values.bind(axis, position, exists);
  return exists;
}

sym::Expr slopeOf(const sym::Expr &formula, const sym::Expr &axis) {
  return formula.substitute({{axis.name(), axis + 1}}) - formula;
}

Value templateNumber(KernelBuilder &b, const sym::Expr &expr) {
  return b.scalars.cast(b.indices.value(b.indices.simplify(expr)), b.builder.getI32Type());
}

sym::Expr namePosition(KernelBuilder &b, const sym::Expr &position, const sym::Expr &count) {
  return count.is(1) ? 0 : b.indices.name(b.indices.value(b.indices.simplify(position)), count);
}

KernelBuilder::Values storedValues(const Kernel &kernel) {
  return llvm::map_to_vector(kernel.stores(),
                             [](kernel::StoreOp store) { return store.getValue(); });
}

int64_t loadAhead(const Kernel &kernel, kernel::DotOp dot, Evaluator &values, int64_t room,
                  bool onlyWeights) {
  for (Operation *op :
       Kernel::cone(storedValues(kernel), [&](Operation *op) { return op == dot; })) {
    auto load = dyn_cast<kernel::LoadOp>(op);
    if (!load || values.has(load) || !load.getSubscripts().empty() ||
        !values.bound().contains(kernel.axes().of(op)) ||
        (onlyWeights && !readsOnlyWeights(kernel, load)))
      continue;
    int64_t bytes = graph::byteWidth(load.getBuffer().getType().getElementType());
    for (const Dim &dim : values.dimsOf(kernel.axes().of(op)))
      bytes *= dim.extent;
    if (bytes > room)
      continue;
    room -= bytes;
    values.evaluate(load);
  }
  return room;
}

KernelBuilder::Values callTemplate(KernelBuilder &b, StringRef header, const std::string &callee,
                                   ValueRange inputs, TypeRange results, ArrayRef<Lambda> lambdas) {
  auto call = b.create<loop::IntrinsicOp>(results, header, callee, inputs, lambdas.size());
  for (auto [region, lambda] : llvm::zip_equal(call.getLambdas(), lambdas))
    b.fillRegion(region, lambda.parameters, lambda.body);
  return call.getResults();
}

bool parseParameters(Schedule &s, ArrayRef<std::string> words, ArrayRef<Parameter> parameters) {
  constexpr int kLargest = 4096;
  std::set<std::string_view> given;
  for (StringRef word : words) {
    auto [name, number] = word.split('=');
    const Parameter *found =
        llvm::find_if(parameters, [&](const Parameter &p) { return name == StringRef(p.name); });
    if (found == parameters.end())
      return s.fail("`{}` is no parameter; they are {}", name.str(),
                    fmt::join(llvm::map_range(parameters, std::mem_fn(&Parameter::name)), ", "));
    if (number.getAsInteger(10, *found->value) || *found->value < 0 || *found->value > kLargest)
      return s.fail("`{}` needs a number from 0 to {}", name.str(), kLargest);
    if (!given.insert(found->name).second)
      return s.fail("`{}` is given twice", name.str());
  }
  for (const Parameter &parameter : parameters)
    if (!given.contains(parameter.name))
      return s.fail("the parameter `{}` is missing", parameter.name);
  return true;
}

std::string printParameters(ArrayRef<Parameter> parameters) {
  std::string text;
  for (const Parameter &parameter : parameters)
    text += fmt::format(" {}={}", parameter.name, *parameter.value);
  return text;
}

} // namespace onnxc::schedules
