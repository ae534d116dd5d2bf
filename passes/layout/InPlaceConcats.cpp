#include "passes/layout/InPlaceConcats.h"

#include "ir/library/LibraryOps.h"
#include "ir/plugin/PluginOps.h"
#include "ir/routine/RoutineOps.h"
#include "passes/graph/Match.h"
#include "passes/layout/Needs.h"

using namespace mlir;

namespace onnxc::layout {
namespace {
using namespace graph;

/// Copying this many elements takes as long as a launch.
constexpr int64_t kLaunchElements = 1 << 19;

/// Whether a generated convolution, matmul or pool can write the value as part of its own work.
bool endsAKernel(Value value, int depth = 0) {
  constexpr int kMaxEpilogueDepth = 6;
  Operation *op = value.getDefiningOp();
  if (!op || op->hasAttr(kStoredAttr) || depth > kMaxEpilogueDepth)
    return false;
  return isa<ConvOp, MatmulOp, PoolOp>(op) ||
         (isa<ElementwiseOp>(op) && llvm::any_of(op->getOperands(), [&](Value operand) {
            return endsAKernel(operand, depth + 1);
          }));
}

/// A library call or a plugin has been promised the strides that the value has now.
bool feedsLibrary(Value value) {
  return llvm::any_of(value.getUsers(), [](Operation *user) {
    return isa<library::LibraryCall, plugin::CallOp>(user) || routine::isRoutine(user) ||
           (isView(user) && feedsLibrary(user->getResult(0)));
  });
}

class Placer {
public:
  Placer(const sym::Analyzer &facts, const Estimates &estimates)
      : facts(facts), estimates(estimates) {}

  void visit(ConcatOp concat) {
    SmallVector<Value> parts = withEarlierConcat(concat);
    Strided whole = dense(concat.getType().getShape(), orderOf(concat));
    auto axis = static_cast<int64_t>(concat.getAxis());
    SmallVector<size_t> copied;
    int64_t cost = 0;
    sym::Expr start = 0;
    for (auto [position, part] : llvm::enumerate(parts)) {
      bool isAligned =
          facts.canProve(eq(start * whole.strides[axis] % kChannelMultiple, 0)) &&
          facts.canProve(
              eq(typeOf(concat).getDim(axis) * whole.strides[axis] % kChannelMultiple, 0));
      start = start + typeOf(part).getDim(axis);
      bool isFree =
          llvm::count(parts, part) == 1 && (part.hasOneUse() || isAligned) && isFreeToMove(part);
      if (isFree && isWrittenAnyway(part, concat))
        continue;
      cost += kLaunchElements;
      // One kernel for all the parts would do the arithmetic of each for every element.
      if (isFree && isa<ElementwiseOp, GatherOp>(part.getDefiningOp()) &&
          !part.getDefiningOp()->hasAttr(kStoredAttr))
        continue;
      copied.push_back(position);
      cost += estimates.elements(part);
    }
    if (cost > estimates.elements(concat))
      return;

    placed[concat.getInputs().front()].push_back({concat, concat.getInputs()});
    OpBuilder builder(concat);
    for (size_t position : copied)
      parts[position] = builder.create<ElementwiseOp>(concat.getLoc(), parts[position].getType(),
                                                      ScalarFn::Cast, parts[position]);
    concat->setOperands(parts);
    concat->setAttr(kInPlaceAttr, builder.getUnitAttr());
    for (Value part : parts)
      markStored(part, orderOf(concat));
  }

private:
  struct Placed {
    ConcatOp concat;
    /// As the model has them.
    SmallVector<Value> parts;
  };

  /// Its parts, with the first ones as an earlier concat of them, if there is one.
  SmallVector<Value> withEarlierConcat(ConcatOp concat) {
    SmallVector<Value> parts(concat.getInputs());
    for (Placed &earlier : llvm::reverse(placed[parts.front()])) {
      if (earlier.concat.getAxis() != concat.getAxis() || earlier.parts.size() >= parts.size() ||
          ArrayRef(parts).take_front(earlier.parts.size()) != ArrayRef(earlier.parts))
        continue;
      parts.erase(parts.begin() + 1, parts.begin() + std::ssize(earlier.parts));
      parts.front() = earlier.concat;
      break;
    }
    return parts;
  }

  /// Whether nothing relies on where the part lies.
  static bool isFreeToMove(Value part) {
    Operation *op = part.getDefiningOp();
    return op && !isa<ConstantOp, ScatterOp, plugin::ResultOp>(op) && !routine::isRoutine(op) &&
           !op->hasAttr(kOutputAttr) && !op->hasAttr(kPrologueAttr) && !concatHolding(part) &&
           !feedsLibrary(part);
  }

  /// Whether a step that runs anyway can write the part into the concat.
  bool isWrittenAnyway(Value part, ConcatOp concat) const {
    Operation *op = part.getDefiningOp();
    if (isa<library::LibraryCall>(op))
      return isa<library::Matmul>(op) && (part.hasOneUse() || orderOf(part) == orderOf(concat)) &&
             needOfResult(op, facts).accepts(dense(concat.getType().getShape(), orderOf(concat)));
    return op->hasAttr(kStoredAttr) ? orderOf(part) == orderOf(concat) : endsAKernel(part);
  }

  const sym::Analyzer &facts;
  const Estimates &estimates;
  /// By their first part.
  DenseMap<Value, SmallVector<Placed, 1>> placed;
};

} // namespace

void writeConcatsInPlace(func::FuncOp function, const sym::Analyzer &facts,
                         const Estimates &estimates) {
  Placer placer(facts, estimates);
  for (ConcatOp concat : function.getOps<ConcatOp>())
    if (concat->hasAttr(kStoredAttr) && !concat->hasAttr(kNewFromAttr))
      placer.visit(concat);
}

} // namespace onnxc::layout
