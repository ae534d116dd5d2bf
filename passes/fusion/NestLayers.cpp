// Marks what a small layer after a global pool computes within its own sum: the merge of the pool's
// patches, and as in squeeze-and-excite a small layer before it.
//
// Each block then repeats that work for its image, which takes less time than a call.
#include "passes/fusion/Lineage.h"
#include "passes/graph/Match.h"
#include "passes/layout/Marks.h"
#include "passes/plan/Passes.h"

using namespace mlir;

namespace onnxc::fusion {
namespace {
using namespace graph;

/// One block holds the inner layer's weights in registers.
constexpr int64_t kMaxNestedBytes = 48 << 10;
/// With more images, tensor cores gain more by sharing the weights.
constexpr int64_t kMaxImages = 128;
/// What a block may read of one image's patches.
constexpr int64_t kMaxMergedElements = 1 << 14;
/// Images that merge their own patches do not share their loads of the weights.
constexpr int64_t kMaxRereadWeights = 1 << 21;

/// A constant matrix of floats times a vector for each image.
struct Layer {
  Operation *op;
  int64_t inputs, outputs;

  static std::optional<Layer> of(Operation *op) {
    auto conv = dyn_cast_if_present<ConvOp>(op);
    if (conv ? conv.getGroups() != 1 || conv.getTransposed() : !isa_and_present<MatmulOp>(op))
      return std::nullopt;
    TensorType input = typeOf(op->getOperand(0)), result = typeOf(op->getResult(0));
    TensorType weight = typeOf(op->getOperand(1));
    std::optional<int64_t> inputs = input.getDim(conv ? 1 : -1).constant();
    std::optional<int64_t> outputs = result.getDim(conv ? 1 : -1).constant();
    auto isPoint = [](TensorType type) {
      return sym::product(type.getShape().drop_front(2)).is(1);
    };
    if (!constantOf(op->getOperand(1)) || !isa<FloatType>(weight.getElementType()) || inputs < 2 ||
        outputs < 2 || !weight.getNumElements().is(*inputs * *outputs) ||
        (conv && !(isPoint(input) && isPoint(result))))
      return std::nullopt;
    return Layer{op, *inputs, *outputs};
  }

  Value input() const { return op->getOperand(0); }
};

class Nester {
public:
  explicit Nester(Rewriter &r)
      : facts(r.facts()), estimates(r.function()), lineage(r.function(), estimates) {}

  void run() {
    for (Operation *op : lineage.order())
      if (std::optional<Layer> layer = Layer::of(op))
        visit(*layer);
  }

private:
  void visit(const Layer &layer) {
    int64_t fewImages = std::min(kMaxGemvRows, kMaxRereadWeights / (layer.inputs * layer.outputs));
    if (facts.canProve(typeOf(layer.input()).getNumElements() <= fewImages * layer.inputs))
      nestMerge(layer);
    std::optional<Layer> inner = Layer::of(lineage.of(layer.input()).latest);
    // Matmuls of one depth would share their loop.
    if (!inner || inner->outputs != layer.inputs || inner->inputs <= layer.inputs ||
        !poolBefore(*inner) || lineage.bytesOf(inner->op->getOperand(1)) > kMaxNestedBytes ||
        layer.outputs > inner->inputs ||
        estimates.elements(layer.input()) > kMaxImages * layer.inputs)
      return;
    if (nest(layer, inner->op)) {
      layer.op->setAttr(layout::kFollowsNestedAttr, UnitAttr::get(layer.op->getContext()));
      nestMerge(*inner);
    }
  }

  /// The reduction that gives the layer's input, or null.
  ReduceOp poolBefore(const Layer &layer) const {
    Value value = layer.input();
    while (Operation *op = value.getDefiningOp()) {
      if (!isa<ElementwiseOp, ReshapeOp, PadOp>(op))
        return dyn_cast<ReduceOp>(op);
      value = op->getOperand(0);
    }
    return nullptr;
  }

  void nestMerge(const Layer &layer) {
    ReduceOp merge = poolBefore(layer);
    Operation *patches = merge ? merge.getInput().getDefiningOp() : nullptr;
    if (patches && patches->hasAttr(layout::kPoolsPatchAttr) &&
        estimates.elements(merge.getInput()) / estimates.elements(merge) * layer.inputs <=
            kMaxMergedElements)
      nest(layer, merge);
  }

  /// Marks the ops from `source` to the layer, if they keep each element apart and have no other
  /// use.
  bool nest(const Layer &layer, Operation *source) {
    llvm::SetVector<Operation *> ops;
    if (lineage.of(layer.input()).latest == source)
      ops.insert(layer.input().getDefiningOp());
    for (size_t next = 0; next < ops.size(); ++next)
      for (Value operand : ops[next]->getOperands())
        if (lineage.of(operand).latest == source)
          ops.insert(operand.getDefiningOp());
    auto isInside = [&](Operation *op) { return op == layer.op || ops.contains(op); };
    auto canNest = [&](Operation *op) {
      return (op == source || isa<ElementwiseOp, ReshapeOp, PadOp>(op)) &&
             llvm::all_of(op->getUsers(), isInside);
    };
    if (ops.empty() || !llvm::all_of(ops, canNest))
      return false;
    for (Operation *op : ops)
      op->setAttr(layout::kNestedAttr, UnitAttr::get(op->getContext()));
    return true;
  }

  const sym::Analyzer &facts;
  Estimates estimates;
  Lineage lineage;
};

} // namespace
} // namespace onnxc::fusion

std::unique_ptr<Pass> onnxc::createNestLayersPass() {
  return createRewritePass("nest-layers", "Give the small layers after a global pool one kernel",
                           [](Rewriter &r) { fusion::Nester(r).run(); });
}
