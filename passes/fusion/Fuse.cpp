// Turns a function of graph and library ops, with their layouts, into kernels and a plan of steps.
//
// Kernels that are the same share one kernel.def. All steps are on stream 0, and each temporary
// starts at the arena's beginning until memory is planned.
#include "ir/graph/DeviceSizes.h"
#include "ir/kernel/Axes.h"
#include "passes/fusion/EarlyReads.h"
#include "passes/fusion/KernelEmitter.h"
#include "passes/fusion/Normalize.h"
#include "passes/fusion/Partition.h"
#include "passes/fusion/PluginSteps.h"
#include "passes/fusion/Rounding.h"
#include "passes/fusion/SmallKernels.h"
#include "passes/fusion/StepNodes.h"
#include "passes/graph/Decisions.h"
#include "passes/graph/Match.h"
#include "passes/plan/Passes.h"
#include "schedules/Scheduler.h"

using namespace mlir;

namespace onnxc::fusion {
namespace {
using graph::typeOf;

sym::Expr flopsOf(kernel::DefOp def) {
  kernel::Axes axes(def);
  sym::Expr flops = 0;
  for (Operation &op : *def.getBody())
    if (isa<kernel::DotOp, kernel::AttendOp>(op))
      flops = flops + 2 * axes.extent(axes.of(&op) | axes.loopedBy(&op));
  return flops;
}

sym::Expr trafficOf(kernel::DefOp def) {
  kernel::Axes axes(def);
  sym::Expr bytes = 0;
  for (Value buffer : def.getBody()->getArguments()) {
    sym::Expr accessed = 0;
    for (Operation *access : buffer.getUsers())
      accessed = accessed + axes.extent(axes.of(access));
    kernel::BufferType type = kernel::bufferTypeOf(buffer);
    bytes = bytes + min(accessed, type.getNumElements()) * graph::byteWidth(type.getElementType());
  }
  return bytes;
}

StringRef describe(const Group &group, kernel::DefOp def) {
  if (!group.anchor)
    return def.getInner().empty() ? "map" : "reduce";
  return isa<plugin::CallOp>(group.anchor) ? "plugin" : group.anchor->getName().stripDialect();
}

class PlanBuilder {
public:
  /// By fingerprint.
  using Defs = std::map<std::string, kernel::DefOp>;

  PlanBuilder(func::FuncOp function, const FusionOptions &options, Defs &defs)
      : defs(defs), function(function), options(options), facts(graph::analyzerFor(function)),
        estimates(function), sizes(graph::Sizes::of(function)), kernels(function),
        buffers(function.getContext()), steps(function.getContext()), placements(buffers) {
    buffers.setInsertionPointToEnd(&bufferOps);
  }

  void run() {
    DenseSet<Value> deciding = findDecidingValues(function);
    std::vector<std::unique_ptr<Group>> groups = partition(function, facts, estimates);
    toRound = findValuesToRound(groups);
    exact = findExactGroups(groups, deciding, options.approximate);
    for (const std::unique_ptr<Group> &group : groups)
      add(*group);
    addSmallKernels();
    replaceBody();
  }

private:
  kernel::DefOp share(OwningOpRef<kernel::DefOp> made, const Group &group) {
    kernel::DefOp &def = defs[schedules::fingerprint(*made)];
    if (!def) {
      def = cast<kernel::DefOp>(kernels.insert(made.release()));
      def.setSymName(fmt::format("{}_{}", describe(group, def).str(), defs.size() - 1));
    }
    return def;
  }

  void add(Group &group) {
    if (auto call = dyn_cast_or_null<plugin::CallOp>(group.anchor)) {
      addSmallKernels();
      return addPluginSteps(
          call, placements, buffers, stepOps,
          [&](OwningOpRef<kernel::DefOp> made) { return share(std::move(made), group); });
    }
    FusionOptions own = options;
    own.approximate = !exact.contains(&group);
    EmittedKernel emitted = emitKernel(group, placements, toRound, own);
    normalize(*emitted.def, {facts, sizes.requirements, estimates.valuation()});
    // A kernel that closes the gate must end before the next one looks at it.
    bool isSmall = !group.anchor && !hasGate && SmallKernels::isSmall(*emitted.def);
    if (!isSmall || !small.accepts(emitted))
      addSmallKernels();
    if (!isSmall)
      return addStep(group, std::move(emitted), nodes.of(group));
    small.add(std::move(emitted));
    smallGroups.push_back(&group);
  }

  void addSmallKernels() {
    if (smallGroups.empty())
      return;
    EmittedKernel all = small.take();
    if (smallGroups.size() > 1)
      normalize(*all.def, {facts, sizes.requirements, estimates.valuation()});
    auto names = llvm::map_to_vector(smallGroups, [&](Group *each) { return nodes.of(*each); });
    addStep(*smallGroups.front(), std::move(all), steps.getFusedLoc(names));
    smallGroups.clear();
  }

  void addStep(const Group &group, EmittedKernel emitted, Location names) {
    bool startsAlong = earlyReads.add(group, emitted);
    kernel::DefOp def = share(std::move(emitted.def), group);
    graph::markSizesOnDevice(def, def.getSizes(), onDevice);

    steps.setInsertionPointToEnd(&stepOps);
    auto step =
        steps.create<plan::StepOp>(names, flopsOf(def), trafficOf(def), 0, ArrayRef<int64_t>());
    if (Attribute notes = group.anchor ? group.anchor->getAttr(kNotesAttr) : nullptr)
      step->setAttr(kNotesAttr, notes);
    if (isa_and_nonnull<graph::ScatterOp>(group.anchor))
      step->setAttr(plan::kUpdatesAttr, steps.getUnitAttr());
    if (startsAlong)
      step->setAttr(kStartsAlongAttr, steps.getUnitAttr());
    steps.setInsertionPointToEnd(&step.getBodyRegion().emplaceBlock());
    if (auto call = dyn_cast_or_null<library::LibraryCall>(group.anchor);
        call && graph::sizesOnDevice(def).empty())
      addCall(call);
    steps.create<plan::LaunchOp>(steps.getUnknownLoc(), def.getSymName(), emitted.reads,
                                 emitted.writes);
  }

  Value viewOf(Value value, library::LibraryCall call) {
    layout::ViewChain chain(value);
    Placement place = placements.of(chain.base);
    layout::Strided view = *chain.follow(place.view, facts);
    graph::TensorType type = typeOf(value);
    Shape shape(type.getShape());
    if (isa<library::Convolution>(*call)) {
      // cuDNN reads a layout from all the strides, also those of axes of size 1.
      view.strides = layout::dense(shape, layout::channelsLast(type.getRank())).strides;
    } else if (isa<library::Matmul>(*call) && type.getRank() > 1) {
      shape = layout::asBatchOfMatrices(type.getShape());
      view = *layout::reshape(view, type.getShape(), shape, facts);
    }
    return steps.create<plan::ViewOp>(steps.getUnknownLoc(),
                                      graph::TensorType::get(shape, type.getElementType()),
                                      place.buffer, view.offset, view.strides);
  }

  void addCall(library::LibraryCall call) {
    IRMapping views;
    for (Value operand : call->getOperands())
      views.map(operand, viewOf(operand, call));
    Value target = viewOf(call->getResult(0), call);
    Operation *copy = steps.clone(*call, views);
    copy->setDiscardableAttrs(ArrayRef<NamedAttribute>());
    copy->getResult(0).setType(target.getType());
    sym::Cond guard = library::sizeGuard(call);
    if (auto worth = call->getAttrOfType<graph::CondAttr>(kWorthCallingAttr))
      guard = guard && worth.getValue();
    steps.create<plan::CallOp>(steps.getUnknownLoc(), copy->getResult(0), target,
                               facts.simplify(guard));
  }

  void replaceBody() {
    SmallVector<Attribute> outputs;
    for (auto [position, type] : llvm::enumerate(function.getResultTypes())) {
      Attribute name = function.getResultAttr(position, graph::kNameAttr);
      outputs.push_back(
          steps.getArrayAttr({name ? name : steps.getStringAttr(""), TypeAttr::get(type)}));
    }
    function->setAttr(plan::kOutputsAttr, steps.getArrayAttr(outputs));
    function.removeResAttrsAttr();
    function.setType(steps.getFunctionType(function.getArgumentTypes(), {}));

    Block &body = function.front();
    body.clear();
    body.getOperations().splice(body.end(), bufferOps.getOperations());
    body.getOperations().splice(body.end(), stepOps.getOperations());
    OpBuilder::atBlockEnd(&body).create<func::ReturnOp>(steps.getUnknownLoc());
  }

  Defs &defs;
  func::FuncOp function;
  const FusionOptions &options;
  sym::Analyzer facts;
  Estimates estimates;
  graph::Sizes sizes;
  sym::SymbolSet onDevice = graph::symbolsOnDevice(function);
  bool hasGate = graph::DeviceSizes::of(function).gate || !onDevice.empty();
  StepNodes nodes{function};
  Block bufferOps, stepOps;
  OpBuilder kernels, buffers, steps;
  Placements placements;
  EarlyReads earlyReads{facts, estimates};
  SmallKernels small;
  SmallVector<Group *> smallGroups;
  DenseSet<Value> toRound;
  DenseSet<const Group *> exact;
};

struct FusePass : PassWrapper<FusePass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FusePass)

  explicit FusePass(const FusionOptions &options) : options(options) {}
  StringRef getArgument() const override { return "fuse"; }
  StringRef getDescription() const override { return "Make kernels and a plan of steps"; }

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<kernel::KernelDialect, plan::PlanDialect>();
  }

  void runOnOperation() override {
    PlanBuilder::Defs defs;
    for (func::FuncOp function : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      PlanBuilder(function, options, defs).run();
  }

  FusionOptions options;
};

} // namespace
} // namespace onnxc::fusion

std::unique_ptr<Pass> onnxc::createFusePass(const FusionOptions &options) {
  return std::make_unique<fusion::FusePass>(options);
}
