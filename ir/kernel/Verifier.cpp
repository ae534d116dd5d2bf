#include "ir/kernel/Axes.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace onnxc::kernel {
namespace {

class Verifier {
public:
  explicit Verifier(DefOp def) : def(def) {}

  LogicalResult run() {
    if (failed(verifySignature()))
      return failure();
    Axes axes(def);
    for (Operation &op : *def.getBody()) {
      if (failed(verifyOp(&op)) || failed(verifyLooping(&op, axes)))
        return failure();
    }
    return success();
  }

private:
  LogicalResult declare(ArrayRef<sym::Expr> symbols, bool isAxis) {
    for (const sym::Expr &symbol : symbols) {
      if (symbol.kind() != sym::Expr::Kind::Symbol || symbol.name().starts_with('$') != isAxis)
        return def.emitOpError() << symbol.str() << " cannot name "
                                 << (isAxis ? "an axis" : "a size");
      if (!declared.insert(symbol.name()).second)
        return def.emitOpError() << "declares " << symbol.str() << " twice";
    }
    return success();
  }

  template <typename Formula>
  LogicalResult verifyUses(Operation *op, const Formula &formula, ValueRange subscripts = {}) {
    sym::SymbolSet used = formula.symbols();
    for (Value subscript : subscripts) {
      auto definition = subscript.getDefiningOp<SubscriptOp>();
      if (!definition)
        return op->emitOpError("uses a value that is no kernel.subscript");
      used.erase(definition.getSymbol().str());
    }
    for (const std::string &name : used)
      if (!declared.contains(name))
        return op->emitOpError() << "uses the unknown symbol " << name;
    return success();
  }

  LogicalResult verifySignature() {
    if (def.getParallel().size() != def.getParallelExtents().size() ||
        def.getInner().size() != def.getInnerExtents().size() ||
        def.getSizes().size() != def.getTypical().size())
      return def.emitOpError("needs an extent for each axis and a typical value for each size");
    if (def.getParallel().size() + def.getInner().size() > AxisSet::kCapacity)
      return def.emitOpError() << "has more than " << AxisSet::kCapacity << " axes";
    if (!llvm::all_of(def.getBody()->getArgumentTypes(), llvm::IsaPred<BufferType>))
      return def.emitOpError("takes only buffers");
    if (failed(declare(def.getSizes(), /*isAxis=*/false)))
      return failure();
    for (const sym::Expr &extent :
         llvm::concat<const sym::Expr>(def.getParallelExtents(), def.getInnerExtents()))
      if (failed(verifyUses(def, extent)))
        return failure();
    return success(succeeded(declare(def.getParallel(), /*isAxis=*/true)) &&
                   succeeded(declare(def.getInner(), /*isAxis=*/true)));
  }

  template <typename Op>
  LogicalResult verifyAccess(Op op, Type scalar, ValueRange subscripts) {
    BufferType buffer = op.getBuffer().getType();
    if ((buffer.getAccess() == Access::Write) != std::is_same_v<Op, StoreOp> ||
        buffer.getAccess() == Access::Fault)
      return op.emitOpError() << "cannot take a " << stringifyAccess(buffer.getAccess())
                              << " buffer";
    if (scalar != scalarTypeOf(buffer.getElementType()))
      return op.emitOpError() << "needs a value of type " << scalarTypeOf(buffer.getElementType());
    return success(succeeded(verifyUses(op, op.getOffset(), subscripts)) &&
                   succeeded(verifyUses(op, op.getMask(), subscripts)));
  }

  LogicalResult verifyOp(Operation *op) {
    for (Type type : op->getResultTypes())
      if (!type.isIntOrFloat() || scalarTypeOf(type) != type)
        return op->emitOpError() << "cannot give " << type << " in a kernel";
    return TypeSwitch<Operation *, LogicalResult>(op)
        .Case([&](LoadOp load) { return verifyAccess(load, load.getType(), load.getSubscripts()); })
        .Case([&](StoreOp store) {
          return verifyAccess(store, store.getValue().getType(), store.getSubscripts());
        })
        .Case([&](IndexOp index) { return verifyUses(op, index.getExpr(), index.getSubscripts()); })
        .Case([&](TestOp test) { return verifyUses(op, test.getCond(), test.getSubscripts()); })
        .Case([&](SubscriptOp subscript) -> LogicalResult {
          sym::Expr symbol = subscript.getSymbol();
          if (symbol.kind() != sym::Expr::Kind::Symbol || !symbol.name().starts_with('$') ||
              declared.contains(symbol.name()))
            return op->emitOpError() << symbol.str() << " cannot name a subscript";
          return verifyUses(op, subscript.getExtent());
        })
        .Case([&](CheckOp check) -> LogicalResult {
          if (check.getFault().getType().getAccess() != Access::Fault)
            return op->emitOpError("needs a fault buffer");
          return success();
        })
        .Case<ReduceOp, DotOp, AttendOp, ConstantOp, ApplyOp>([](auto) { return success(); })
        .Default([&](Operation *) -> LogicalResult {
          // As a routine's call and a plugin's launch have.
          if (op->hasTrait<OpTrait::HasParent<DefOp>::Impl>())
            return success();
          return op->emitOpError("cannot be in a kernel");
        });
  }

  LogicalResult verifyLooping(Operation *op, const Axes &axes) {
    ArrayRef<sym::Expr> listed = TypeSwitch<Operation *, ArrayRef<sym::Expr>>(op)
                                     .Case<ReduceOp, DotOp, AttendOp, StoreOp>(
                                         [](auto looping) { return looping.getAxes(); })
                                     .Default(ArrayRef<sym::Expr>());
    for (const sym::Expr &axis : listed)
      if (!llvm::is_contained(def.getInner(), axis))
        return op->emitOpError() << "loops over " << axis.str() << ", which is no inner axis";
    AxisSet unbound = axes.of(op) - axes.parallel() - axes.loopedBy(op);
    if (isa<StoreOp>(op) && !unbound.empty())
      return op->emitOpError() << "depends on " << axes.symbol(unbound.members().front()).str()
                               << " but does not loop over it";
    return success();
  }

  DefOp def;
  sym::SymbolSet declared;
};

} // namespace

LogicalResult DefOp::verify() { return Verifier(*this).run(); }

} // namespace onnxc::kernel
