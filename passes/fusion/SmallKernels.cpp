#include "passes/fusion/SmallKernels.h"

#include "passes/fusion/Normalize.h"
#include "schedules/Footprint.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace onnxc::fusion {

static constexpr int64_t kMostPoints = 1024;
/// A thread does the kernels one after the other, so more would take longer than a launch.
static constexpr size_t kMostOps = 256, kMostKernels = 8, kMostBuffers = 32;

static int64_t pointsOf(kernel::DefOp def) {
  return sym::product(def.getParallelExtents()).constant().value_or(0);
}

static size_t opsOf(kernel::DefOp def) { return def.getBody()->getOperations().size(); }

static bool caresForApproximation(kernel::DefOp def) {
  return llvm::any_of(def.getOps<kernel::ApplyOp>(), [](kernel::ApplyOp op) {
    return op.getType().isF32() && graph::hasApproximateForm(op.getFn());
  });
}

static bool overlap(ArrayRef<Value> a, ArrayRef<Value> b) {
  return std::ranges::find_first_of(a, b) != a.end();
}

bool SmallKernels::isSmall(kernel::DefOp def) {
  return def.getInner().empty() && pointsOf(def) > 0 && pointsOf(def) <= kMostPoints &&
         opsOf(def) <= kMostOps / 2;
}

kernel::StoreOp SmallKernels::scalarIn(Value buffer) const {
  for (const EmittedKernel &member : members) {
    kernel::DefOp def = *member.def;
    for (kernel::StoreOp store : def.getOps<kernel::StoreOp>()) {
      kernel::BufferType type = store.getBuffer().getType();
      size_t position = cast<BlockArgument>(store.getBuffer()).getArgNumber();
      if (member.writes[position - member.reads.size()] == buffer && pointsOf(def) == 1 &&
          type.getNumElements().is(1) && store.getMask().isTrue() &&
          type.getElementType() == store.getValue().getType())
        return store;
    }
  }
  return nullptr;
}

bool SmallKernels::accepts(const EmittedKernel &kernel) const {
  kernel::DefOp def = *kernel.def;
  size_t ops = opsOf(def);
  DenseSet<Value> buffers(llvm::from_range, llvm::concat<const Value>(kernel.reads, kernel.writes));
  for (const EmittedKernel &member : members) {
    kernel::DefOp other = *member.def;
    ops += opsOf(other);
    buffers.insert_range(llvm::concat<const Value>(member.reads, member.writes));
    if ((def.getApproximate() != other.getApproximate() && caresForApproximation(def) &&
         caresForApproximation(other)) ||
        overlap(kernel.writes, member.reads) ||
        // The parts of a wide concat share one function, and each mix of them would need its own.
        overlap(kernel.writes, member.writes))
      return false;
    for (auto [buffer, argument] : llvm::zip(kernel.reads, def.getBody()->getArguments()))
      if (llvm::is_contained(member.writes, buffer) &&
          !(scalarIn(buffer) && llvm::all_of(argument.getUsers(), [](Operation *user) {
              return cast<kernel::LoadOp>(user).getMask().isTrue();
            })))
        return false;
  }
  return ops <= kMostOps && members.size() < kMostKernels &&
         (members.empty() || buffers.size() <= kMostBuffers);
}

EmittedKernel SmallKernels::take() {
  if (members.size() == 1)
    return std::move(std::exchange(members, {}).front());
  llvm::MapVector<Value, Type> reads, writes;
  int64_t points = 0;
  bool approximate = false;
  for (const EmittedKernel &member : members) {
    kernel::DefOp def = *member.def;
    points = std::max(points, pointsOf(def));
    approximate |= def.getApproximate() && caresForApproximation(def);
    TypeRange types = def.getBody()->getArgumentTypes();
    for (auto [buffer, type] : llvm::zip(member.reads, types))
      if (!writes.contains(buffer))
        reads.insert({buffer, type});
    for (auto [buffer, type] : llvm::zip(member.writes, types.drop_front(member.reads.size())))
      writes.insert({buffer, type});
  }

  OpBuilder b(members.front().def->getContext());
  sym::Expr point = points == 1 ? 0 : sym::Expr::symbol("$point");
  Shape none, axis = points == 1 ? none : Shape{point}, extent = points == 1 ? none : Shape{points};
  EmittedKernel all = {b.create<kernel::DefOp>(b.getUnknownLoc(), "kernel", axis, extent, none,
                                               none, none, ArrayRef<int64_t>(), sym::Cond(),
                                               approximate),
                       llvm::to_vector(llvm::make_first_range(reads)),
                       llvm::to_vector(llvm::make_first_range(writes))};
  Block *body = b.createBlock(&all.def->getBodyRegion());
  DenseMap<Value, Value> arguments;
  for (auto [buffer, type] : llvm::concat<std::pair<Value, Type>>(reads, writes))
    arguments[buffer] = body->addArgument(type, b.getUnknownLoc());

  IRMapping copies;
  for (auto [number, member] : llvm::enumerate(members)) {
    kernel::DefOp def = *member.def;
    // A thread past the kernel's end repeats its last point, and stores nothing.
    sym::Expr own = pointsOf(def) == points ? point
                    : pointsOf(def) == 1    ? 0
                                            : min(point, pointsOf(def) - 1);
    sym::Substitution names;
    for (auto [symbol, position] :
         llvm::zip_equal(def.getParallel(), schedules::delinearize(own, def.getParallelExtents())))
      names[symbol.name()] = position;
    for (kernel::SubscriptOp op : def.getOps<kernel::SubscriptOp>())
      names[op.getSymbol().name()] =
          sym::Expr::symbol(fmt::format("{}_{}", op.getSymbol().name(), number));

    auto buffers = llvm::to_vector(llvm::concat<Value>(member.reads, member.writes));
    for (auto [buffer, argument] : llvm::zip_equal(buffers, def.getBody()->getArguments()))
      copies.map(argument, arguments[buffer]);
    for (Operation &op : *def.getBody()) {
      auto load = dyn_cast<kernel::LoadOp>(op);
      if (Value buffer =
              load ? buffers[cast<BlockArgument>(load.getBuffer()).getArgNumber()] : Value();
          buffer && writes.contains(buffer)) {
        copies.map(load.getResult(), copies.lookup(scalarIn(buffer).getValue()));
        continue;
      }
      Operation *copy = b.clone(op, copies);
      substitute(copy, names);
      if (auto store = dyn_cast<kernel::StoreOp>(copy); store && pointsOf(def) < points)
        store.setMask(store.getMask() && point < pointsOf(def));
    }
  }
  members.clear();
  return all;
}

} // namespace onnxc::fusion
