#include "compiler/onnx/Bounds.h"

using namespace mlir;

namespace onnxc::importer {
namespace {
using namespace graph;
using sym::Expr;
using Bound = std::optional<Expr>;

/// Past these, little is proved and expressions grow.
constexpr size_t kMaxOps = 64, kMaxParts = 8;
constexpr int64_t kMaxScanned = 1 << 16;

Bound lesser(const Bound &a, const Bound &b) { return a && b ? Bound(sym::min(*a, *b)) : Bound(); }
Bound greater(const Bound &a, const Bound &b) { return a && b ? Bound(sym::max(*a, *b)) : Bound(); }

Bounds unite(ArrayRef<Bounds> parts) {
  if (parts.empty() || parts.size() > kMaxParts)
    return {};
  Bounds all = parts.front();
  for (const Bounds &part : parts.drop_front())
    all = {lesser(all.least, part.least), greater(all.greatest, part.greatest)};
  return all;
}

/// Nothing for 64 bits, whose limits would overflow any sum.
Bounds boundsOfType(Type element) {
  unsigned bits = element.getIntOrFloatBitWidth();
  if (bits == 64)
    return {};
  if (bits == 1 || element.isUnsignedInteger())
    return {0, static_cast<int64_t>(llvm::maxUIntN(bits))};
  return {llvm::minIntN(bits), llvm::maxIntN(bits)};
}

class BoundsFinder {
public:
  explicit BoundsFinder(const sym::Analyzer &facts) : facts(facts) {}

  Bounds of(Value value) {
    Type element = typeOf(value).getElementType();
    if (!isa<IntegerType>(element) || element.isUnsignedInteger(64))
      return {};
    Bounds widest = boundsOfType(element);
    Operation *op = value.getDefiningOp();
    if (auto found = known.find(value); found != known.end())
      return found->second;
    if (!op || element.isInteger(1) || ++numVisited > kMaxOps)
      return widest;
    Bounds bounds = derive(op);
    for (Bound *bound : {&bounds.least, &bounds.greatest})
      *bound =
          *bound && (*bound)->kind() != Expr::Kind::Overflow ? facts.simplify(**bound) : Bound();
    // What may not fit its type may wrap.
    bool fits =
        !widest.least || !widest.greatest ||
        (bounds.least && bounds.greatest &&
         facts.canProve(*bounds.least >= *widest.least && *bounds.greatest <= *widest.greatest));
    return known[value] = fits ? bounds : widest;
  }

private:
  Bounds ofAll(ValueRange values) {
    return unite(llvm::map_to_vector(values, [&](Value value) { return of(value); }));
  }

  static Bounds scan(const Constant &constant) {
    if (constant.size() == 0 || (!constant.isSplat() && constant.size() > kMaxScanned))
      return {};
    auto [least, greatest] =
        std::ranges::minmax(constant.isSplat() ? std::vector{constant.intAt(0)} : constant.ints());
    return {least, greatest};
  }

  /// Of terms so small that no tensor has enough of them to wrap, as in a count of flags.
  Bounds sum(ReduceOp reduce) {
    constexpr int64_t kLargestTerm = 1 << 16;
    auto [least, greatest] = of(reduce.getInput());
    if (!least || !greatest ||
        !facts.canProve(*least >= -kLargestTerm && *greatest <= kLargestTerm))
      return {};
    Expr count = 1;
    for (int64_t axis : reduce.getAxes())
      count = count * typeOf(reduce.getInput()).getDim(axis);
    return {*least * count, *greatest * count};
  }

  Bounds derive(Operation *op) {
    auto picks = [](Combiner how) { return how == Combiner::Max || how == Combiner::Min; };
    return TypeSwitch<Operation *, Bounds>(op)
        .Case([&](ConstantOp constant) { return scan(constant.getValue()); })
        .Case([&](SizesOp sizes) {
          return unite(llvm::map_to_vector(sizes.getValues(),
                                           [](const Expr &size) { return Bounds{size, size}; }));
        })
        .Case([&](IotaOp iota) { return Bounds{0, iota.getType().getDim(0) - 1}; })
        .Case<BroadcastOp, ReshapeOp, TransposeOp, SliceOp, GatherOp>(
            [&](auto move) { return of(move.getInput()); })
        .Case<PadOp, ConcatOp>([&](auto) { return ofAll(op->getOperands()); })
        .Case([&](ScatterOp scatter) {
          return !scatter.getCombiner() || picks(*scatter.getCombiner())
                     ? ofAll({scatter.getInput(), scatter.getUpdates()})
                     : Bounds();
        })
        .Case([&](ReduceOp reduce) {
          bool hasTerms = llvm::all_of(reduce.getAxes(), [&](int64_t axis) {
            return facts.canProve(typeOf(reduce.getInput()).getDim(axis) > 0);
          });
          if (reduce.getCombiner() == Combiner::Add)
            return sum(reduce);
          return picks(reduce.getCombiner()) && hasTerms ? of(reduce.getInput()) : Bounds();
        })
        .Case([&](ElementwiseOp elementwise) { return apply(elementwise); })
        .Default(Bounds());
  }

  Bounds apply(ElementwiseOp op) {
    using enum ScalarFn;
    if (op.getFn() == Select)
      return ofAll(op.getInputs().drop_front());
    Bounds a = of(op.getInputs().front()), b = of(op.getInputs().back());
    auto either = [&](Bound Bounds::*side, const Bound &both) {
      return both ? both : a.*side ? a.*side : b.*side;
    };
    if (op.getFn() == Cast)
      return a;
    if (op.getFn() == Min)
      return {lesser(a.least, b.least), either(&Bounds::greatest, lesser(a.greatest, b.greatest))};
    if (op.getFn() == Max)
      return {either(&Bounds::least, greater(a.least, b.least)), greater(a.greatest, b.greatest)};
    if (!b.least || !b.greatest)
      return {};
    if (op.getFn() == Mod && facts.canProve(*b.least > 0))
      return {0, *b.greatest - 1};
    if (op.getFn() == And && facts.canProve(*b.least >= 0))
      return {0, *b.greatest};
    // With one bound missing, a sum may wrap and break the other.
    if (!a.least || !a.greatest)
      return {};
    if (op.getFn() == Add)
      return {*a.least + *b.least, *a.greatest + *b.greatest};
    if (op.getFn() == Sub)
      return {*a.least - *b.greatest, *a.greatest - *b.least};
    if (op.getFn() == Neg)
      return {-*a.greatest, -*a.least};
    if (op.getFn() == Mul && facts.canProve(*a.least >= 0 && *b.least >= 0))
      return {*a.least * *b.least, *a.greatest * *b.greatest};
    if (!facts.canProve(*a.least >= 0 && *b.least > 0))
      return {};
    if (op.getFn() == Div || op.getFn() == FloorDiv)
      return {*a.least / *b.greatest, *a.greatest / *b.least};
    return op.getFn() == Rem ? Bounds{0, *b.greatest - 1} : Bounds();
  }

  const sym::Analyzer &facts;
  DenseMap<Value, Bounds> known;
  size_t numVisited = 0;
};

} // namespace

Bounds boundsOf(Value integers, const sym::Analyzer &facts) {
  return BoundsFinder(facts).of(integers);
}

} // namespace onnxc::importer
