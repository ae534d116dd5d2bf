// Sizes that depend on data. As little as possible is read, so that sizes which follow from one
// value stay provably related, and those that follow from shapes stay known.
#include "compiler/onnx/flow/FlowBuilder.h"

#include "compiler/onnx/Bounds.h"
#include "compiler/onnx/Ranges.h"
#include "compiler/onnx/Types.h"
#include "compiler/onnx/model/Error.h"
#include "runtime/format/Model.h"

using namespace mlir;

namespace onnxc::importer {
using format::FlowOp;

namespace {
using namespace graph;

bool isMove(Operation *op) {
  return isa<BroadcastOp, ReshapeOp, TransposeOp, SliceOp, ConcatOp>(op);
}

/// Only a hint for how to read: an overflow that makes it wrong is refused when the model runs.
bool looksNonNegative(Value value, Folder &folder, const sym::Analyzer &facts, int budget = 12) {
  Type element = typeOf(value).getElementType();
  Operation *op = value.getDefiningOp();
  if (element.isInteger(1) || element.isUnsignedInteger() || isa_and_nonnull<IotaOp>(op))
    return true;
  if (std::optional<Shape> sizes = folder.sizesOf(value))
    return llvm::all_of(*sizes, [&](const Expr &size) { return facts.canProve(size >= 0); });
  if (std::optional<Constant> splat = splatOf(value))
    return splat->floatAt(0) >= 0;
  if (!op || budget == 0 || op->getNumOperands() == 0)
    return false;
  auto holds = [&](Value operand) {
    return looksNonNegative(operand, folder, facts, budget - !isMove(op));
  };
  auto elementwise = dyn_cast<ElementwiseOp>(op);
  if (!elementwise)
    return isa<GatherOp>(op) ? holds(op->getOperand(0)) : llvm::all_of(op->getOperands(), holds);
  using enum ScalarFn;
  ScalarFn fn = elementwise.getFn();
  if (fn == Max)
    return llvm::any_of(op->getOperands(), holds);
  return llvm::is_contained({Abs, Exp, Sigmoid, Sqrt}, fn) ||
         (llvm::is_contained({Add, Mul, Div, Min, Floor, Ceil, Round, Cast, Convert, Select}, fn) &&
          llvm::all_of(op->getOperands(), holds));
}

/// The limits of a type are not.
bool isOfUse(const std::optional<Expr> &bound) {
  int64_t number = bound ? bound->constant().value_or(0) : INT64_MAX;
  return number > -INT32_MAX && number < INT32_MAX;
}

/// The values to read, so that the folder can follow the rest.
struct Frontier {
  Folder &folder;
  llvm::MapVector<Value, Sign> sources;
  llvm::SetVector<Value> between;

  /// False if the value is of no use even when it is read.
  bool reach(Value value, Sign sign, int depth = 0) {
    constexpr int kMaxDepth = 12;
    constexpr int64_t kMaxElements = 32;
    if (folder.follows(value) || between.contains(value))
      return true;
    if (typeOf(value).getNumElements().constant().value_or(INT64_MAX) > kMaxElements && depth > 0)
      return false;
    Operation *op = value.getDefiningOp();
    auto elementwise = dyn_cast_or_null<ElementwiseOp>(op);
    using enum ScalarFn;
    bool isArithmetic =
        elementwise &&
        llvm::is_contained({Cast, Add, Sub, Mul, Div, Neg, Ceil, Floor}, elementwise.getFn());
    if (op && depth < kMaxDepth && (isMove(op) || isArithmetic)) {
      Frontier further = *this;
      bool keepsSign = isa<ReshapeOp, ConcatOp>(op) || (elementwise && elementwise.getFn() == Cast);
      if (llvm::all_of(op->getOperands(), [&](Value operand) {
            return further.reach(operand, keepsSign ? sign : importer::Sign::Any, depth + 1);
          })) {
        sources = std::move(further.sources);
        between = std::move(further.between);
        between.insert(value);
        return true;
      }
    }
    if (!isa<IntegerType>(typeOf(value).getElementType()))
      return false;
    sources.insert({value, sign});
    return true;
  }
};

} // namespace

/// Exporters write a NonZero for each tensor that one mask selects from.
bool FlowBuilder::shareRead(Tensor values) {
  SmallVector<Value, 1> &equals = valuesRead[equal.leaderOf(values)];
  // What was read in a region is forgotten after it.
  for (Value earlier : equals) {
    if (Folder::Elements elements = folder.known.lookup(earlier)) {
      folder.known[values] = elements;
      return true;
    }
  }
  equals.push_back(values);
  return false;
}

void FlowBuilder::read(Tensor values, Sign sign) {
  if (shareRead(values))
    return;
  int64_t count = *values.type().getNumElements().constant();
  int64_t typical = values.elementType().isInteger(1) ? 1 : graph::typicalLength(count);
  auto [least, greatest] = boundsOf(values, facts);
  Tensor wide = b.cast(values, b.ops().getI64Type());
  if (!isOfUse(least) || !isOfUse(greatest)) {
    auto limit = [&](std::optional<Expr> &end, std::optional<int64_t> number, ScalarFn toward) {
      if (isOfUse(end) || !isOfUse(number))
        return;
      Tensor holds = b.equal(b.binary(toward, wide, *number), wide);
      wide =
          b.select(b.check(holds, wide, 0, "the size {value} comes of casting NaN to an integer"),
                   wide, *number);
      end = *number;
    };
    auto [low, high] = rangeUnlessNan(values, facts);
    limit(least, low, ScalarFn::Max);
    limit(greatest, high, ScalarFn::Min);
  }
  bool mayBeNegative = !least || !facts.canProve(*least >= 0);
  bool isSigned = mayBeNegative && sign == Sign::Any && !looksNonNegative(values, folder, facts);
  StringRef stem = values.elementType().isInteger(1) ? "condition" : "size";
  Shape assigned, elements;
  for (; count > 0; --count) {
    elements.push_back(assigned.emplace_back(addVariable(stem, typical)));
    if (isSigned)
      elements.back() = elements.back() - assigned.emplace_back(addVariable("negative size", 0));
  }
  if (!elements.empty()) {
    cut();
    record(isSigned ? FlowOp::ReadSigned : FlowOp::Read, wide, {}, {}, assigned).mayBeNegative =
        mayBeNegative;
  }
  for (auto [number, variable] : llvm::enumerate(assigned)) {
    bool isMinus = isSigned && number % 2 == 1;
    if (const std::optional<Expr> &end = isMinus ? least : greatest) {
      Expr most = facts.simplify(max(isMinus ? -*end : *end, 0));
      assume(variable <= most);
      bound(variable, most);
      if (!isSigned)
        origins[variable.name()] = {origins.size(), wide, static_cast<int64_t>(number), most};
    }
  }
  folder.learn(values, elements);
}

std::optional<FlowBuilder::Origin> FlowBuilder::originOf(const std::string &symbol) const {
  auto found = origins.find(symbol);
  return found == origins.end() ? std::nullopt : std::optional(found->second);
}

Shape FlowBuilder::sizesOf(Tensor values, Sign sign) {
  if (!isa<IntegerType>(values.elementType()))
    fail("a size must be an integer, but is {}", graph::toString(values.elementType()));
  // A list that is cut at computed places has one of a few lengths.
  constexpr int64_t kMaxChoices = 4;
  Expr length = values.type().getNumElements();
  if (auto [least, most] = facts.range(length);
      !length.constant() && least && most && *most - *least < kMaxChoices) {
    while (*most > *least && !chooseRank(eq(length, *most), /*isUsual=*/true))
      --*most;
    // The builder would make no op, since the lengths are equal by now.
    values = b.tensor(b.ops().create<graph::ReshapeOp>(
        Value(values).getLoc(), graph::TensorType::get(Shape{*most}, values.elementType()),
        values));
  }
  if (values.type().getNumElements().constant().value_or(INT64_MAX) > Folder::kMaxListLength)
    fail("a list of sizes has the shape {}, so the result's rank is unknown\n"
         "  note: fix that list's length with --dim or --shape, or make it a constant with --bind "
         "NAME=FILE",
         graph::toString(values.shape()));
  Frontier frontier{folder};
  frontier.reach(values, sign);
  for (auto [source, itsSign] : frontier.sources)
    read(b.tensor(source), itsSign);
  for (Value value : frontier.between)
    folder.known.erase(value);
  if (!folder.sizesOf(values))
    read(values, sign);
  return *folder.sizesOf(values);
}

sym::Cond FlowBuilder::conditionOf(Tensor flag) {
  return facts.simplify(ne(sizesOf(b.reshape(flag, {}), Sign::NotNegative).front(), 0));
}

} // namespace onnxc::importer
