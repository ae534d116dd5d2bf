// Makes a table of each part of an attention's bias that is looked up from constants, such as
// relative positions, and starts each row of such a table at an aligned address. A kernel then
// loads eight scores' biases at once, and gathers nothing.
#include "ir/interpreter/KnownValues.h"
#include "passes/graph/Match.h"
#include "passes/layout/Passes.h"

using namespace mlir;

namespace onnxc {
namespace {
using namespace graph;

/// What a table may add to model.bin, if its source is smaller.
constexpr int64_t kMostTableElements = 1 << 23;

class BiasAligner {
public:
  explicit BiasAligner(Rewriter &r) : r(r) {}

  void visit(OpOperand &use) {
    Value value = use.get();
    Operation *op = value.getDefiningOp();
    TensorType type = typeOf(value);
    if (!op || type.getRank() < 2 || type.getDim(-1).is(1) || type.getDim(-2).is(1))
      return;
    // What only repeats a table for each batch or head must not make it larger.
    bool repeats = isa<BroadcastOp>(op) ||
                   (isa<ReshapeOp>(op) && typeOf(op->getOperand(0)).getShape().take_back(2) ==
                                              type.getShape().take_back(2));
    if (Value table = repeats ? Value() : tableOf(value))
      return use.set(table);
    if ((repeats || isa<ElementwiseOp>(op)) && seen.insert(op).second)
      for (OpOperand &operand : op->getOpOperands())
        visit(operand);
  }

private:
  /// Arithmetic on positions is cheaper than a load.
  static bool isLookedUp(Value value) {
    while (isa_and_present<ReshapeOp, TransposeOp, SliceOp, BroadcastOp>(value.getDefiningOp()))
      value = value.getDefiningOp()->getOperand(0);
    return isa_and_present<ConstantOp, GatherOp>(value.getDefiningOp());
  }

  /// Null if the value is best left as it is.
  Value tableOf(Value value) {
    if (Value made = tables.lookup(value))
      return made;
    TensorType type = typeOf(value);
    int64_t keys = type.getDim(-1).constant().value_or(0), missing = -keys & (kChannelMultiple - 1);
    bool isTable = constantOf(value).has_value();
    if (!isLookedUp(value) || (isTable && missing == 0) ||
        (!isTable && type.getNumElements().constant().value_or(INT64_MAX) > kMostTableElements))
      return nullptr;
    std::optional<Constant> whole = known.wholeOf(value);
    if (!whole)
      return nullptr;
    graph::Builder &b = r.at(value.getDefiningOp());
    Constant table = *whole;
    SmallVector<int64_t> rest(table.shape());
    if (rest.back() = missing; missing > 0)
      table = Constant::concat({table, Constant::ofInts(type.getElementType(), rest, {0})},
                               type.getRank() - 1);
    return tables[value] = b.slice(b.constant(table), type.getRank() - 1, 0, keys);
  }

  Rewriter &r;
  KnownValues known;
  DenseMap<Value, Value> tables;
  DenseSet<Operation *> seen;
};

} // namespace

std::unique_ptr<Pass> createAlignBiasesPass() {
  return createRewritePass("align-biases", "Store attention's constant biases in aligned rows",
                           [](Rewriter &r) {
                             BiasAligner aligner(r);
                             for (AttentionOp op : r.function().getOps<AttentionOp>())
                               for (OpOperand &operand : op->getOpOperands().drop_front(3))
                                 aligner.visit(operand);
                           });
}

} // namespace onnxc
