#include "schedules/SizesOnDevice.h"

#include "schedules/lowering/Indices.h"

using namespace mlir;

namespace onnxc::schedules {
using sym::Expr;

namespace {

struct Segment {
  graph::DeviceSizes device;
  sym::SymbolSet onDevice;
  std::vector<graph::Definition> definitions;
};

class Prologue {
public:
  Prologue(loop::KernelOp kernel, const Segment &segment)
      : kernel(kernel), segment(segment), sizes(kernel.getSizes()), builder(kernel.getContext()),
        scalars(builder, kernel.getLoc(), kernel.getBody()),
        indices(scalars, builder.getI64Type(), {}) {}

  void write() {
    Block &body = *kernel.getBody();
    // `Scalars` builds only at a block's end.
    Block rest;
    rest.getOperations().splice(rest.end(), body.getOperations());
    builder.setInsertionPointToEnd(&body);
    size_t first = body.getNumArguments() - sizes.size();
    BitVector replaced(body.getNumArguments());
    graph::Shape kept;
    for (auto [number, size] : llvm::enumerate(graph::Shape(sizes))) {
      if (size.kind() == Expr::Kind::Symbol && !segment.onDevice.contains(size.name())) {
        values[size.name()] = body.getArgument(first + number);
        indices.defineSize(size, values[size.name()]);
      }
    }
    for (auto [number, size] : llvm::enumerate(graph::Shape(sizes))) {
      if (sym::intersect(size.symbols(), segment.onDevice)) {
        body.getArgument(first + number).replaceAllUsesWith(compute(size));
        replaced.set(first + number);
      }
    }
    addExit();
    for (auto [number, size] : llvm::enumerate(sizes))
      if (first + number >= replaced.size() || !replaced[first + number])
        kept.push_back(size);
    replaced.resize(body.getNumArguments());
    body.eraseArguments(replaced);
    kernel.setSizes(kept);
    body.getOperations().splice(body.end(), rest.getOperations());
  }

private:
  Value addSize(std::string_view symbol) {
    sizes.push_back(Expr::symbol(symbol));
    return kernel.getBody()->addArgument(builder.getI64Type(), kernel.getLoc());
  }

  Value read(std::string_view symbol, int64_t element) {
    return builder.create<loop::SizeAtOp>(kernel.getLoc(), builder.getI64Type(), addSize(symbol),
                                          element);
  }

  Value valueOf(const std::string &symbol) {
    if (values.contains(symbol))
      return values[symbol];
    auto source = llvm::find_if(segment.device.sources,
                                [&](const auto &each) { return each.symbol == symbol; });
    auto definition =
        llvm::find_if(segment.definitions, [&](const auto &each) { return each.symbol == symbol; });
    Value value = !segment.onDevice.contains(symbol)       ? addSize(symbol)
                  : source != segment.device.sources.end() ? read(symbol, source->element)
                                                           : compute(definition->value);
    indices.defineSize(Expr::symbol(symbol), value);
    return values[symbol] = value;
  }

  Value compute(const Expr &expr) {
    for (const std::string &symbol : expr.symbols())
      valueOf(symbol);
    return indices.value(expr);
  }

  void addExit() {
    Value isIdle;
    auto orIf = [&](ScalarFn comparison, Value a, Value b) {
      Value holds = scalars.apply(comparison, {a, b});
      isIdle = isIdle ? scalars.apply(ScalarFn::Or, {isIdle, holds}) : holds;
    };
    if (segment.device.gate)
      orIf(ScalarFn::Eq, read(kGateSymbol, 0), indices.value(0));
    for (auto [unit, blocks] : llvm::enumerate(kernel.getGrid()))
      if (sym::intersect(blocks.symbols(), segment.onDevice))
        orIf(ScalarFn::Le, compute(blocks),
             builder.create<loop::IdOp>(kernel.getLoc(), builder.getI64Type(),
                                        static_cast<LaunchUnit>(unit)));
    if (isIdle)
      builder.create<loop::ExitOp>(kernel.getLoc(), isIdle);
  }

  loop::KernelOp kernel;
  const Segment &segment;
  graph::Shape sizes;
  OpBuilder builder;
  Scalars scalars;
  Indices indices;
  std::map<std::string, Value> values;
};

} // namespace

void readSizesOnDevice(ArrayRef<loop::KernelOp> kernels, func::FuncOp plan) {
  Segment segment = {graph::DeviceSizes::of(plan), graph::symbolsOnDevice(plan),
                     graph::Sizes::of(plan).definitions};
  if (segment.device.gate || !segment.onDevice.empty())
    for (loop::KernelOp kernel : kernels)
      Prologue(kernel, segment).write();
}

} // namespace onnxc::schedules
