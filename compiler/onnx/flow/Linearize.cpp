#include "compiler/onnx/flow/Linearizer.h"

using namespace mlir;

namespace onnxc::importer {
using format::FlowOp;
using graph::Shape;
using graph::Tensor;
using graph::typeOf;
using sym::Expr;

LinearFlow Linearizer::run() && {
  // For the gate, if it is needed.
  emit(FlowOp::Move);
  newCut();
  for (Recorded &step : draft.steps) {
    size_t start = steps.size();
    bool hadGate = flow.gate != nullptr;
    lower(step);
    if (flow.gate && !hadGate)
      flow.firstGated = start;
  }
  joinReads(flow, draft.function);
  if (flow.gate)
    openGate();
  return std::move(flow);
}

Recorded &Linearizer::emit(FlowOp op, ArrayRef<Value> reads, ArrayRef<Value> writes,
                           ArrayRef<Expr> sizes, ArrayRef<Expr> variables) {
  return steps.emplace_back(
      Recorded{{.op = op, .sizes = Shape(sizes), .variables = Shape(variables), .node = node},
               Values(reads),
               Values(writes),
               place.scope});
}

Recorded &Linearizer::newCut() {
  Recorded &call = emit(FlowOp::Call);
  call.requirements = place.requirements;
  call.checked = call.requirements.size();
  return call;
}

Recorded &Linearizer::cut() {
  const Recorded &last = steps.back();
  return last.op == FlowOp::Call && last.scope == place.scope && last.writes.empty() ? steps.back()
                                                                                     : newCut();
}

Value Linearizer::addRegister(ArrayRef<Expr> shape, Type element) {
  return draft.function.front().addArgument(graph::TensorType::get(shape, element),
                                            ops.getUnknownLoc());
}

Linearizer::Values Linearizer::hold(ArrayRef<Value> values) {
  Values held = llvm::map_to_vector(values, [&](Value value) {
    return addRegister(typeOf(value).getShape(), typeOf(value).getElementType());
  });
  cut();
  emit(FlowOp::Move, values, held);
  return held;
}

void Linearizer::reserve(ArrayRef<Value> registers) {
  for (Value each : registers)
    emit(FlowOp::Reserve, {}, each, typeOf(each).getShape()).number =
        graph::byteWidth(typeOf(each).getElementType());
}

Value Linearizer::copyOf(Value value, ArrayRef<Expr> shape) {
  return ops.create<graph::ReshapeOp>(
      nameOfNode(), graph::TensorType::get(shape, typeOf(value).getElementType()), value);
}

void Linearizer::write(Recorded &call, ArrayRef<Value> values, ArrayRef<Value> registers) {
  llvm::append_range(call.reads, values);
  llvm::append_range(call.writes, registers);
}

Value Linearizer::addHome(ArrayRef<Expr> variables, int64_t skipped) {
  Value vector = addRegister(Expr(skipped + std::ssize(variables)), i64);
  for (const Expr &variable : variables)
    flow.homes[variable.name()] = {vector, skipped++};
  return vector;
}

void Linearizer::lower(Recorded &step) {
  node = step.node;
  b.setLocation(nameOfNode());
  switch (step.op) {
  case FlowOp::Call:
    return lowerCall(step);
  case FlowOp::Read:
  case FlowOp::ReadSigned:
    if (residence.holds(step.variables.front()))
      return lowerRead(step);
    step.message = residence.reasons.at(step.variables.front().name());
    break;
  case FlowOp::Set:
    if (residence.holds(step.variables.front()))
      return lowerDraw(step);
    break;
  case FlowOp::Measure:
    return measure(step.reads, step.variables);
  case FlowOp::If:
    return lowerIf(step);
  case FlowOp::While:
    return residence.steers(step) ? lowerLoopOnDevice(step) : lowerLoopOnCpu(step);
  case FlowOp::Return:
    addShapes(step);
    break;
  default:
    break;
  }
  steps.push_back(std::move(step));
}

std::unique_ptr<llvm::SaveAndRestore<Linearizer::Place>> Linearizer::lower(Region &region) {
  auto outer = std::make_unique<llvm::SaveAndRestore<Place>>(place);
  std::string own = node;
  auto first = llvm::find_if(region.steps, [](const Recorded &x) { return x.op == FlowOp::Call; });
  place.scope = first->scope;
  place.requirements.assign(first->requirements.begin(),
                            first->requirements.begin() + static_cast<ptrdiff_t>(first->checked));
  for (Recorded &step : region.steps)
    lower(step);
  node = own;
  b.setLocation(nameOfNode());
  return outer;
}

Tensor Linearizer::check(Tensor holds, Tensor value, StringRef message, const Expr &shown) {
  b.setLocation(ops.getUnknownLoc());
  Tensor flag = b.check(holds, value, 0,
                        escaped(fmt::format("{}; here {}", message.str(), shown)) + " = {value}");
  b.setLocation(nameOfNode());
  return flag;
}

void Linearizer::lowerCall(Recorded &call) {
  auto first = call.requirements.begin() + static_cast<ptrdiff_t>(call.checked);
  auto end = std::stable_partition(first, call.requirements.end(), [&](const auto &requirement) {
    return residence.holds(requirement.condition.symbols());
  });
  place.requirements.assign(call.requirements.begin(), first);
  Tensor all;
  for (const auto &[condition, message] : llvm::make_range(first, end)) {
    sym::SymbolSet used = condition.symbols();
    Expr shown = Expr::symbol(*llvm::find_if(
        used, [&](const std::string &symbol) { return residence.symbols.contains(symbol); }));
    if (llvm::is_contained(settled, condition))
      continue;
    Tensor flag = check(b.tensor(vectorOf(asNumber(condition))) > 0, b.tensor(vectorOf(shown)),
                        message, shown);
    all = all ? all & flag : flag;
  }
  if (all) {
    flow.gate = flow.gate ? flow.gate : addRegister(Expr(1), i64);
    write(newCut(), copyOf(b.cast(all, i64)), flow.gate);
  }
  call.checked = end - call.requirements.begin();
  place.requirements = call.requirements;
  steps.push_back(std::move(call));
}

void Linearizer::openGate() {
  place = {};
  steps.front() = {
      {.op = FlowOp::Reserve, .sizes = {1}, .number = sizeof(int64_t)}, {}, {flow.gate}};
  // The model's first segment can do it, if that comes before the first check.
  bool isEarly = steps[2].op == FlowOp::Call && flow.firstGated > 2;
  write(steps[isEarly ? 2 : 1], copyOf(vectorOf(Expr(1))), flow.gate);
  for (Recorded &step : llvm::drop_begin(steps, flow.firstGated))
    if (step.op == FlowOp::While)
      step.reads.push_back(flow.gate);
}

void Linearizer::lowerRead(const Recorded &read) {
  Tensor values = b.tensor(read.reads.front());
  values = b.reshape(values, values.type().getNumElements());
  Shape variables = read.variables;
  if (read.op == FlowOp::ReadSigned) {
    values = b.concat({b.max(values, 0), -b.clamp(values, -INT64_MAX, 0)}, 0);
    for (size_t i = 0, half = variables.size() / 2; i < variables.size(); ++i)
      variables[i] = read.variables[i % half * 2 + i / half];
  } else if (read.mayBeNegative) {
    values = b.select(b.check(values >= 0, values, 0, "the size {value} must not be negative"),
                      values, 0);
  }
  if (auto claim = residence.claims.find(variables.front().name());
      claim != residence.claims.end()) {
    const Expr &most = draft.bounds.at(claim->first);
    values = b.select(check(values <= most, values, claim->second, variables.front()), values, 0);
    settled.push_back(variables.front() <= most);
  }
  emit(FlowOp::Move, Value(values), addHome(variables));
}

void Linearizer::lowerDraw(const Recorded &set) {
  for (const Expr &variable : {seed, set.variables.front()})
    emit(FlowOp::State, {},
         flow.homes.contains(variable.name()) ? flow.homes.at(variable.name()).vector
                                              : addHome(variable),
         {}, variable);
  write(newCut(), copyOf(vectorOf(set.sizes)), flow.homes.at(set.variables.front().name()).vector);
}

void Linearizer::addShapes(Recorded &end) {
  flow.endOfGated = steps.size();
  Shape all;
  for (Value output : end.reads)
    llvm::append_range(all, typeOf(output).getShape());
  end.number = residence.holds(symbolsIn(all));
  if (end.number == 0 && (!draft.hasOpenShapes || !residence.isCapturable))
    return;
  Tensor shapes = b.tensor(vectorOf(all));
  if (flow.gate) {
    end.reads = hold(end.reads);
    flow.endOfGated = steps.size();
    shapes = shapes * b.tensor(flow.gate);
    cut();
  }
  end.reads.push_back(shapes);
}

LinearFlow linearize(Draft &draft, const Residence &residence, const Expr &seed) {
  return Linearizer(draft, residence, seed).run();
}

} // namespace onnxc::importer
