#include "schedules/Kernel.h"

#include <fmt/format.h>

using namespace mlir;

namespace onnxc::schedules {

Kernel::Kernel(kernel::DefOp def, sym::Valuation typical)
    : definition(def), allAxes(def), usualSizes(std::move(typical)) {
  llvm::append_range(allStores, def.getOps<kernel::StoreOp>());
  liveOps = cone(valuesOf(allStores));
  llvm::append_range(liveOps, allStores);

  for (Operation *op : liveOps) {
    unsigned depth = 0;
    for (Value operand : op->getOperands())
      depth = std::max(depth, depths.lookup(operand.getDefiningOp()));
    depths[op] = depth + (kernel::isReduction(op) ? 1 : 0);
    if (kernel::isReduction(op))
      allReductions.push_back(op);
    TypeSwitch<Operation *>(op).Case<kernel::LoadOp, kernel::StoreOp>([&](auto access) {
      allAccesses.push_back(
          {op, access.getBuffer().getType(), access.getOffset(), access.getMask(), allAxes.of(op)});
    });
  }
  groupInnerAxes();
}

SmallVector<Value> Kernel::valuesOf(ArrayRef<kernel::StoreOp> stores) {
  SmallVector<Value> values;
  for (kernel::StoreOp store : stores) {
    values.push_back(store.getValue());
    llvm::append_range(values, store.getSubscripts());
  }
  return values;
}

void Kernel::groupInnerAxes() {
  for (Operation *op : liveOps) {
    AxisSet looped = allAxes.loopedBy(op), unseen = looped;
    SmallVector<AxisSet> finer;
    for (AxisSet group : groups) {
      finer.append({group & looped, group - looped});
      unseen = unseen - group;
    }
    finer.push_back(unseen);
    llvm::erase(finer, AxisSet());
    groups = finer;
  }
}

SmallVector<Operation *> Kernel::cone(ValueRange roots, function_ref<bool(Operation *)> isKnown) {
  llvm::SetVector<Operation *> found;
  SmallVector<Value> pending(roots);
  while (!pending.empty()) {
    Operation *op = pending.pop_back_val().getDefiningOp();
    if (op && !(isKnown && isKnown(op)) && found.insert(op))
      llvm::append_range(pending, op->getOperands());
  }
  SmallVector<Operation *> ops(found.begin(), found.end());
  llvm::sort(ops, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  return ops;
}

SmallVector<MemoryAccess> Kernel::loadsBehind(Value value) const {
  SmallVector<Operation *> ops = cone(value);
  SmallVector<MemoryAccess> loads;
  llvm::copy_if(allAccesses, std::back_inserter(loads),
                [&](const MemoryAccess &access) { return llvm::is_contained(ops, access.op); });
  return loads;
}

bool Kernel::readsOnlyWeights(Value value) const {
  return llvm::all_of(loadsBehind(value), std::mem_fn(&MemoryAccess::isWeight));
}

SmallVector<Value> Kernel::reductionsBehind(Value value) {
  llvm::SetVector<Value> found;
  cone(value, [&](Operation *op) {
    if (kernel::isReduction(op))
      found.insert(op->getResult(0));
    return kernel::isReduction(op);
  });
  return SmallVector<Value>(found.getArrayRef());
}

kernel::LoadOp Kernel::loadOf(Value value) {
  auto apply = value.getDefiningOp<kernel::ApplyOp>();
  bool changesNothing = apply && apply.getFn() == ScalarFn::Convert &&
                        apply.getInputs().front().getType() == value.getType();
  return changesNothing ? loadOf(apply.getInputs().front()) : value.getDefiningOp<kernel::LoadOp>();
}

kernel::ApplyOp Kernel::applied(Value value, ScalarFn fn) {
  auto apply = value.getDefiningOp<kernel::ApplyOp>();
  return apply && apply.getFn() == fn ? apply : nullptr;
}

bool Kernel::isInteger(Value value, int64_t number) {
  auto constant = value ? value.getDefiningOp<kernel::ConstantOp>() : nullptr;
  auto integer = constant ? dyn_cast<IntegerAttr>(constant.getValue()) : nullptr;
  return integer && integer.getValue() == number;
}

SmallVector<Operation *> Kernel::siblingsOf(Operation *reduction) const {
  auto key = [&](Operation *op) {
    return std::tuple(allAxes.loopedBy(op), allAxes.of(op) & allAxes.inner(), depths.lookup(op));
  };
  return llvm::filter_to_vector(allReductions,
                                [&](Operation *other) { return key(other) == key(reduction); });
}

static auto opsWithResults(kernel::DefOp def) {
  return llvm::make_filter_range(*def.getBody(),
                                 [](Operation &op) { return op.getNumResults() == 1; });
}

int64_t Kernel::numberOf(Value value) const {
  for (auto [number, op] : llvm::enumerate(opsWithResults(definition)))
    if (op.getResult(0) == value)
      return static_cast<int64_t>(number);
  llvm_unreachable("the value is not of this kernel");
}

Value Kernel::valueNumbered(int64_t number) const {
  return std::next(opsWithResults(definition).begin(), number)->getResult(0);
}

std::string Kernel::nameOf(Value value) const { return fmt::format("%{}", numberOf(value)); }

Value Kernel::valueNamed(std::string_view name) const {
  for (auto [number, op] : llvm::enumerate(opsWithResults(definition)))
    if (name == fmt::format("%{}", number))
      return op.getResult(0);
  return {};
}

int64_t Kernel::typical(const sym::Expr &expr) const {
  // Leaves room for the products that rules form of their estimates.
  constexpr int64_t kHuge = int64_t{1} << 40;
  return std::clamp<int64_t>(expr.evaluate(usualSizes).value_or(kHuge), 1, kHuge);
}

int64_t Kernel::typicalStride(const MemoryAccess &access, unsigned axis) const {
  sym::Valuation point = usualSizes;
  for (const std::string &symbol : access.offset.symbols())
    point.try_emplace(symbol, 0);
  // Away from the edges, where padding clamps, and at an even place, where a pack would start.
  int64_t &position = point[allAxes.symbol(axis).name()];
  position = typical(allAxes.extent(axis)) / 4 * 2;
  std::optional<int64_t> here = access.offset.evaluate(point);
  ++position;
  std::optional<int64_t> next = access.offset.evaluate(point);
  return here && next ? std::abs(*next - *here) : 0;
}

std::optional<unsigned> Kernel::contiguousAxis(const MemoryAccess &access) const {
  SmallVector<unsigned> used = allAxes.in(access.offset).members();
  for (unsigned axis : llvm::reverse(used))
    if (typicalStride(access, axis) == 1)
      return axis;
  return std::nullopt;
}

} // namespace onnxc::schedules
