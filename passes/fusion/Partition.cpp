// Visits each op after all its users, when it is known which kernels need which of its elements.
// Each is then computed in place, which passes the need on to the operands, or loaded.
//
// No cycle can form: a value is stored by a group that comes before all that load it.
#include "passes/fusion/Partition.h"

#include "ir/library/LibraryOps.h"
#include "ir/plugin/PluginOps.h"
#include "ir/routine/RoutineOps.h"
#include "passes/fusion/CacheUpdates.h"
#include "passes/fusion/Compose.h"
#include "passes/fusion/Lineage.h"
#include "passes/fusion/Rows.h"
#include "passes/graph/Gathered.h"
#include "passes/graph/Match.h"
#include "passes/layout/InPlaceScatters.h"
#include "passes/layout/Marks.h"
#include "passes/layout/Strides.h"
#include "passes/quantization/Quantized.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace onnxc::fusion {
namespace {
using namespace graph;
using Source = Element::Source;
using Needs = SmallVector<Element *>;

/// Costs are in bytes of memory traffic that take as long.
constexpr double kLaunchCost = 2e6, kWorkCost = 0.1, kNegligibleCost = 3e5;
/// However few the elements, each kernel that repeats an operation waits for it once.
constexpr double kLatencyCost = 1.2e4;
/// About as many blocks repeat what comes before a matmul with few rows.
constexpr double kBlocksOfFewRows = 128;
/// On tensor cores, only the blocks that split its keys repeat what comes before such an attention.
constexpr double kBlocksOfFewQueries = 8;
/// This bounds a kernel's code.
constexpr size_t kMaxCopiesInGroup = 8;

class Partitioner {
public:
  Partitioner(func::FuncOp function, sym::Analyzer &facts, const Estimates &estimates)
      : function(function), facts(facts), estimates(estimates), lineage(function, estimates) {}

  std::vector<std::unique_ptr<Group>> run() {
    for (Operation *op : llvm::reverse(lineage.order()))
      visit(op);
    for (Value argument : function.getArguments())
      load(takeNeeds(argument));
    llvm::stable_sort(groups,
                      [](const auto &a, const auto &b) { return a->position < b->position; });
    return std::move(groups);
  }

private:
  void visit(Operation *op) {
    Value value = op->getResult(0);
    Needs needs = takeNeeds(value);
    bool mustStore = op->hasAttr(layout::kStoredAttr);
    if (auto call = dyn_cast<plugin::CallOp>(op))
      return addPlugin(call);
    if (typeOf(value).getNumElements().is(0) || (needs.empty() && !mustStore))
      return;
    if (auto constant = dyn_cast<ConstantOp>(op))
      return constant.getValue().isSplat() ? compute(needs) : load(needs);
    if (op->hasAttr(layout::kInPlaceAttr) || isa<plugin::ResultOp>(op))
      return load(needs);
    if (auto call = dyn_cast<library::LibraryCall>(op))
      return addFallback(call, needs);
    if (auto scatter = dyn_cast<ScatterOp>(op))
      return addScatter(scatter, needs);
    if (op->hasAttr(layout::kWritesBackAttr))
      return addWriteBack(op);
    if (routine::isRoutine(op))
      return addRoutine(op, needs);
    bool isFree = layout::isView(op) && llvm::none_of(needs, std::mem_fn(&Element::isTangled));
    if (isFree || op->hasAttr(layout::kNestedAttr) ||
        (op->hasAttr(layout::kPrologueAttr) && !readWhole.contains(value)) ||
        (!mustStore && (isPositions(op) || splatOf(value))))
      return compute(needs);
    if (lineage.of(value).isEpilogue)
      return visitEpilogue(op, needs, mustStore);

    Element *host = findHost(value, needs);
    if (!mustStore && canRecompute(op, needs) &&
        isCheaperToRecompute(value, needs, host ? 0 : kLaunchCost))
      return compute(needs);
    if (!host) {
      Group &group = addGroup(value, lineage.positionOf(op));
      // So that what is there already is not even read. Reductions need all of their row.
      if (!lineage.of(value).followsReduction)
        group.baseMask = layout::isNew(value, group.baseIndex);
      host = needs.emplace_back(&group.addRoot(value, group.baseIndex));
    }
    store(*host, needs);
  }

  /// Simplified, and each only once.
  Needs takeNeeds(Value value) {
    Needs all = std::move(pending[value]), distinct;
    pending.erase(value);
    // Simplifying one may split an axis of another.
    while (!llvm::all_of(all, [](Element *element) { return element->isSimplified; }))
      for (Element *element : all)
        element->group->simplify(*element);
    DenseMap<Group *, Needs> byGroup;
    for (Element *element : all) {
      Needs &others = byGroup[element->group];
      auto *same = llvm::find_if(others, [&](Element *other) {
        return other->index == element->index && other->mask == element->mask;
      });
      if (element->mask.isFalse() || typeOf(value).getNumElements().is(0)) {
        element->source = Source::Zero;
      } else if (same != others.end()) {
        element->source = Source::Same;
        element->operands = {*same};
      } else {
        others.push_back(element);
        distinct.push_back(element);
      }
    }
    return distinct;
  }

  /// An op may have a second group, which runs after its first.
  Group &addGroup(Value base, size_t position, bool isSecond = false) {
    return *groups.emplace_back(
        std::make_unique<Group>(base, 2 * position + isSecond, facts, estimates));
  }

  static void load(ArrayRef<Element *> needs) {
    for (Element *element : needs)
      element->source = Source::Loaded;
  }

  void compute(ArrayRef<Element *> needs) {
    for (Element *element : needs) {
      Group &group = *element->group;
      Operation *op = element->value.getDefiningOp();
      std::optional<Shape> row;
      if (auto reduce = dyn_cast<ReduceOp>(op); reduce && !group.anchor) {
        group.rowAxes = Group::axesIn(element->index);
        row = walkedRow(*element, reduce);
      }
      if (op->hasAttr(layout::kPoolsPatchAttr))
        row = forwardIndex(op->getOperand(0), group);
      if (!isa<ConstantOp>(op))
        group.ops.insert(op);
      auto need = [&](Element &operand) { pending[operand.value].push_back(&operand); };
      compose(*element, estimates, need, row);
    }
  }

  /// The host's group computes and stores the value, and the others load it.
  void store(Element &host, ArrayRef<Element *> needs) {
    Group &group = *host.group;
    // The image leaves before its threads meet to pool it.
    bool isFirst = group.anchor && group.anchor->hasAttr(layout::kPatchAttr);
    group.stores.insert(
        isFirst ? group.stores.begin() : group.stores.end(),
        {&host, host.value, host.isFactor ? group.onceFor(host.index) : sym::Cond()});
    for (Element *element : needs)
      element->group == &group ? compute(element) : load(element);
  }

  /// One kernel copies the input, unless it is in place, and the next combines the updates into it.
  void addScatter(ScatterOp op, ArrayRef<Element *> needs) {
    if (needs.size() == 1 && !readWhole.contains(op) &&
        canUpdateInAttention(op, *needs.front(), estimates))
      return updateInAttention(
          *needs.front(), [&](Element &operand) { pending[operand.value].push_back(&operand); });
    load(needs);
    auto addRoot = [&](Group &group, Value value) {
      group.ops.insert(op);
      return pending[value].emplace_back(&group.addRoot(value, group.baseIndex));
    };
    if (!op->hasAttr(layout::kUpdatesInputAttr)) {
      Group &copy = addGroup(op, lineage.positionOf(op));
      copy.stores.push_back({addRoot(copy, op.getInput()), op});
    }
    if (typeOf(op.getUpdates()).getNumElements().is(0))
      return;
    Group &update = groupForUpdates(op, needs);
    update.stores.push_back(
        {addRoot(update, op.getUpdates()), op, {}, addRoot(update, op.getOffsets())});
  }

  /// A layer's keys and values go into their caches in one kernel.
  Group &groupForUpdates(ScatterOp op, ArrayRef<Element *> needs) {
    bool updatesState = op->hasAttr(layout::kUpdatesInputAttr) && isa<BlockArgument>(op.getInput());
    if (updatesState && loneUpdate && canJoin(op, needs, *loneUpdate))
      return *std::exchange(loneUpdate, nullptr);
    Group &group = addGroup(op.getUpdates(), lineage.positionOf(op), /*isSecond=*/true);
    group.anchor = op;
    if (updatesState)
      loneUpdate = &group;
    return group;
  }

  bool canJoin(ScatterOp op, ArrayRef<Element *> needs, const Group &later) const {
    return !readWhole.contains(op) &&
           typeOf(op.getUpdates()).getShape() == typeOf(later.base).getShape() &&
           llvm::all_of(needs,
                        [&](Element *need) { return need->group->position > later.position; });
  }

  /// It overwrites an input, so it comes after every other kernel and only copies.
  void addWriteBack(Operation *op) {
    Value source = op->getOperand(0);
    Group &group = addGroup(op->getResult(0), lineage.order().size());
    group.ops.insert(op);
    group.stores.push_back(
        {pending[source].emplace_back(&group.addRoot(source, group.baseIndex)), op->getResult(0)});
    readWhole.insert(source);
  }

  /// The kernel walks the first operand. Of each other it needs an element, so that it is stored
  /// in time.
  void addRoutine(Operation *op, ArrayRef<Element *> needs) {
    load(needs);
    Value walked = op->getOperand(0);
    Group &group = addGroup(walked, lineage.positionOf(op));
    group.anchor = op;
    group.ops.insert(op);
    Element *element = pending[walked].emplace_back(&group.addRoot(walked, group.baseIndex));
    group.stores.push_back({element, op->getResult(0)});
    for (Value operand : op->getOperands().drop_front()) {
      Value base = layout::ViewChain(operand).base;
      pending[base].push_back(&group.addRoot(base, Shape(typeOf(base).getRank(), 0)));
    }
  }

  /// Its group has no elements: all that it reads is stored.
  void addPlugin(plugin::CallOp call) {
    addGroup(call, lineage.positionOf(call)).anchor = call;
    for (Value input : call.getInputs())
      readWhole.insert(layout::ViewChain(input).base);
  }

  void addFallback(library::LibraryCall call, ArrayRef<Element *> needs) {
    load(needs);
    Value result = call->getResult(0);
    Group &group = addGroup(result, lineage.positionOf(call));
    group.anchor = call;
    Operation *before = call->getPrevNode();
    OpBuilder inserter(call);
    graph::Builder builder(inserter, call.getLoc(), facts);
    Value expanded = call.expand(builder);
    Element &root = group.addRoot(expanded, group.baseIndex);
    group.stores.push_back({&root, result, {}});
    pending[expanded].push_back(&root);
    for (Operation *op = call->getPrevNode(); op != before; op = op->getPrevNode()) {
      Needs inside = takeNeeds(op->getResult(0));
      auto constant = dyn_cast<ConstantOp>(op);
      constant && !constant.getValue().isSplat() ? load(inside) : compute(inside);
    }
  }

  //===- Anchors and their epilogues -===//

  void visitEpilogue(Operation *op, Needs &needs, bool mustStore) {
    Value value = op->getResult(0);
    const Ancestry &ancestry = lineage.of(value);
    Group *&own = groupOfAnchor[ancestry.latest];
    if (!own && !mustStore && ancestry.postDominates && isSibling(ancestry.latest, needs))
      own = needs.front()->group;
    Needs foreign = llvm::filter_to_vector<6>(needs, [&](Element *e) { return e->group != own; });
    if (!mustStore && foreign.empty())
      return compute(needs);
    bool isBestPlace = ancestry.postDominates && !widens(op) && !dequantizes(value);
    if (!mustStore && !isBestPlace && canRecompute(op, foreign) &&
        isCheaperToRecompute(value, foreign, /*launchCost=*/0))
      return compute(needs);

    if (!own) {
      own = &addGroup(ancestry.latest->getResult(0), lineage.positionOf(ancestry.latest));
      own->anchor = ancestry.latest;
    }
    Element &root = own->addRoot(value, forwardIndex(value, *own));
    pending[value] = std::move(needs);
    pending[value].insert(pending[value].begin(), &root);
    store(root, takeNeeds(value));
  }

  /// Its codes are fewer bytes to store.
  static bool dequantizes(Value value) {
    std::optional<Dequantizer> source = Dequantizer::of(value);
    return source && source->scale;
  }

  bool widens(Operation *op) const {
    return !isAnchor(op) && op->getNumOperands() == 1 &&
           lineage.bytesOf(op->getResult(0)) > lineage.bytesOf(op->getOperand(0));
  }

  /// Whether both weights are plain constants, or both quantized or gathered ones.
  static bool isAlikeLayer(Operation *a, Operation *b) {
    if (!isa_and_nonnull<MatmulOp>(b))
      return false;
    Value first = a->getOperand(1), second = b->getOperand(1);
    return (constantOf(first) && constantOf(second)) ||
           (GatheredOperand::of(a->getOpOperand(1)) && GatheredOperand::of(b->getOpOperand(1))) ||
           (!unpackingOps(first).empty() &&
            unpackingOps(first).size() == unpackingOps(second).size());
  }

  /// Matmuls whose results meet, as in a gated unit, share a kernel: two, unless they have few
  /// rows.
  bool isSibling(Operation *anchor, ArrayRef<Element *> needs) const {
    if (needs.size() != 1 || !isa<MatmulOp>(anchor))
      return false;
    const Element &need = *needs.front();
    Operation *other = need.group->anchor;
    auto sharesGroup = [&](const auto &entry) { return entry.second == need.group; };
    if (!estimates.hasFewRows(anchor) &&
        (llvm::count_if(groupOfAnchor, sharesGroup) > 1 || !isAlikeLayer(anchor, other)))
      return false;
    return isa_and_nonnull<MatmulOp>(other) && !need.isFactor && need.mask.isTrue() &&
           anchor->getOperand(0) == other->getOperand(0) &&
           anchor->getOperand(1).getType() == other->getOperand(1).getType() &&
           need.group->coversOnce(need.index, typeOf(need.value).getShape());
  }

  /// Where the anchor's element at the group's point ends up in `value`.
  Shape forwardIndex(Value value, Group &group) const {
    Operation *view = lineage.of(value).lastView;
    if (view == group.anchor)
      return group.baseIndex;
    Shape index = forwardIndex(view->getOperand(0), group);
    if (auto transpose = dyn_cast<TransposeOp>(view))
      return applyPermutation(Exprs(index), transpose.getPerm());
    if (auto reduce = dyn_cast<ReduceOp>(view)) {
      for (int64_t axis : reduce.getAxes())
        index[axis] = 0;
      return index;
    }
    index = reshapeIndex(index, typeOf(view->getOperand(0)).getShape(), typeOf(value).getShape());
    for (sym::Expr &subscript : index)
      subscript = group.simplify(subscript, group.baseMask);
    return index;
  }

  //===- Storing against recomputing -===//

  /// An element of the first group to need the value, if that group can store it on the side.
  Element *findHost(Value value, ArrayRef<Element *> needs) const {
    // The readers of a concat are not among its parts' needs, and may come first.
    if (needs.empty() || layout::concatHolding(value) || readWhole.contains(value))
      return nullptr;
    Group *first = (*llvm::min_element(needs, [](Element *a, Element *b) {
                     return a->group->position < b->group->position;
                   }))->group;
    Needs inFirst = llvm::filter_to_vector<6>(needs, [&](Element *e) { return e->group == first; });
    if (!canRecompute(value.getDefiningOp(), inFirst))
      return nullptr;
    for (Element *element : inFirst)
      if (element->mask.isTrue() && first->coversOnce(element->index, typeOf(value).getShape()) &&
          (first->anchor ? isCopiedByAttention(*element)
                         : std::ranges::includes(Group::axesIn(element->index), first->rootAxes())))
        return element;
    return nullptr;
  }

  /// Attention with few queries copies the cache that it reads anyway.
  bool isCopiedByAttention(const Element &element) const {
    const Group &group = *element.group;
    if (!isa<AttentionOp>(group.anchor) || !estimates.hasFewRows(group.anchor) ||
        !element.isFactor || !element.value.getDefiningOp()->hasAttr(layout::kStoredAttr))
      return false;
    return group.runsWherever(Group::axesIn(element.index));
  }

  bool canRecompute(Operation *op, ArrayRef<Element *> needs) const {
    DenseMap<Group *, size_t> copies;
    for (Element *element : needs)
      if (++copies[element->group] > kMaxCopiesInGroup || !element->group->hasRoomFor(*element))
        return false;
    if (!lineage.of(op->getResult(0)).followsReduction)
      return true;
    // A reduction is worth repeating only before matmuls that wait for their weights anyway.
    if (copies.size() > 1 && llvm::any_of(needs, [](Element *e) { return !e->group->anchor; }))
      return false;
    return llvm::all_of(needs, [&](Element *element) { return canHostReduction(*element); });
  }

  /// For values after the reduction this looks ahead. Where the reduction could not follow, it is
  /// better to store the value, whose kernel can then take it.
  bool canHostReduction(const Element &element) const {
    auto reduce = cast<ReduceOp>(lineage.of(element.value).latest);
    TensorType type = typeOf(element.value), input = typeOf(reduce.getInput());
    const Group &group = *element.group;
    if (element.value == reduce)
      return canHostRow(element, element.index, reduce, estimates) &&
             (group.anchor || Group::axesIn(element.index) == group.rootAxes() ||
              walksOtherAxes(element, reduce));
    if (type.getNumElements() == reduce.getType().getNumElements())
      return canHostRow(element, element.index, reduce, estimates);
    if (type.getShape() == input.getShape()) {
      Shape row = element.index;
      for (int64_t axis : reduce.getAxes())
        row[axis] = 0;
      return canHostRow(element, row, reduce, estimates);
    }
    return !group.anchor || (element.isFactor && estimates.hasFewRows(group.anchor));
  }

  /// Whether the row's walk takes all the root axes that the reduction's result does not use.
  static bool walksOtherAxes(const Element &element, ReduceOp reduce) {
    std::optional<Shape> row = walkedRow(element, reduce);
    return row && std::ranges::includes(Group::axesIn(*row), element.group->rootAxes());
  }

  /// In a kernel that gathers, a thread takes several planes for one evaluation of their positions.
  double planesSharing(const Element &element) const {
    constexpr int64_t kMaxPlanes = 8;
    const Group &group = *element.group;
    if (group.anchor || group.subscripts.empty())
      return 1;
    sym::SymbolSet planes = group.rootAxes(), used = Group::axesIn(element.index);
    std::erase_if(planes, [&](const std::string &name) { return used.contains(name); });
    bool isGathered = !std::ranges::includes(group.rootAxes(), used);
    return isGathered ? 1 : std::clamp<double>(estimates.of(group.points(planes)), 1, kMaxPlanes);
  }

  bool isCheaperToRecompute(Value value, ArrayRef<Element *> needs, double launchCost) const {
    const Ancestry &ancestry = lineage.of(value);
    auto elements = static_cast<double>(estimates.elements(value));
    // What is the same along a row is computed once for it.
    if (ancestry.followsReduction && elements <= estimates.elements(ancestry.latest->getResult(0)))
      return true;
    double evaluations = 0;
    llvm::SmallPtrSet<Group *, 4> users;
    for (Element *element : needs) {
      users.insert(element->group);
      Operation *anchor = element->group->anchor;
      bool isShared = anchor && element->isFactor && estimates.hasFewRows(anchor);
      double own = element->evaluations / planesSharing(*element);
      bool attends = isa_and_nonnull<AttentionOp>(anchor) &&
                     isNarrowFloat(typeOf(anchor->getResult(0)).getElementType());
      double blocks = attends ? kBlocksOfFewQueries : kBlocksOfFewRows;
      evaluations += isShared ? std::min(own, elements * blocks) : own;
    }
    auto kernels = static_cast<double>(users.size());
    double own = lineage.bytesOf(value);
    double recomputing = (kernels - 1) * (ancestry.bytes + ancestry.work * kLatencyCost) +
                         std::max(evaluations - elements, 0.0) * ancestry.work * kWorkCost;
    return recomputing <=
           std::max(launchCost, kNegligibleCost) + own * (kernels + (launchCost > 0));
  }

  func::FuncOp function;
  sym::Analyzer &facts;
  const Estimates &estimates;
  Lineage lineage;
  std::vector<std::unique_ptr<Group>> groups;
  DenseMap<Operation *, Group *> groupOfAnchor;
  /// The last kernel that was made to update state, if it has only one scatter.
  Group *loneUpdate = nullptr;
  DenseMap<Value, Needs> pending;
  /// By a plugin or a write-back, which cannot compute them.
  DenseSet<Value> readWhole;
};

} // namespace

std::vector<std::unique_ptr<Group>> partition(func::FuncOp function, sym::Analyzer &facts,
                                              const Estimates &estimates) {
  return Partitioner(function, facts, estimates).run();
}

} // namespace onnxc::fusion
