// kernel.def  ->  a loop.kernel for each alternative
#include "schedules/Passes.h"

#include "ir/plan/PlanOps.h"
#include "ir/tile/TileOps.h"
#include "schedules/Rule.h"

#include "mlir/IR/Threading.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {

/// For each kernel that the plan launches, the sizes at which no library call comes first.
DenseMap<StringRef, sym::Cond> findUses(ModuleOp module) {
  DenseMap<StringRef, sym::Cond> uses;
  module.walk([&](plan::StepOp step) {
    sym::Cond here;
    for (plan::CallOp call : step.getOps<plan::CallOp>())
      here = here && !call.getGuard();
    auto [known, isNew] = uses.try_emplace(step.getLaunch().getKernel(), here);
    known->second = known->second || here;
  });
  return uses;
}

class ScheduleKernelsPass : public PassWrapper<ScheduleKernelsPass, OperationPass<ModuleOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ScheduleKernelsPass)

  ScheduleKernelsPass() = default;
  explicit ScheduleKernelsPass(ScheduleOptions options) : given(std::move(options)) {}
  ScheduleKernelsPass(const ScheduleKernelsPass &other) : PassWrapper(other), given(other.given) {}

  StringRef getArgument() const override { return "schedule-kernels"; }
  StringRef getDescription() const override { return "Turn each kernel.def into loop.kernels"; }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<tile::TileDialect, loop::LoopDialect>();
  }

  void runOnOperation() override {
    if (failed(given ? schedule(*given) : followFlags()))
      signalPassFailure();
  }

private:
  LogicalResult schedule(const ScheduleOptions &options) {
    SmallVector<kernel::DefOp> defs(getOperation().getOps<kernel::DefOp>());
    auto homes = llvm::map_to_vector(defs, [&](auto) { return addHomeForKernels(getOperation()); });
    for (kernel::DefOp def : defs)
      (*options.result)[def.getSymName()];
    DenseMap<StringRef, sym::Cond> uses = findUses(getOperation());
    return failableParallelForEachN(&getContext(), 0, defs.size(), [&](size_t i) -> LogicalResult {
      std::string id = fingerprint(defs[i]);
      auto file = llvm::find_if(options.files,
                                [&](const auto *each) { return each && !each->find(id).empty(); });
      OpBuilder builder = OpBuilder::atBlockEnd(homes[i]);
      auto scheduled =
          scheduleKernel(defs[i], options.target, file == options.files.end() ? nullptr : *file,
                         builder, options.rules, uses.lookup(defs[i].getSymName()));
      if (succeeded(scheduled))
        options.result->find(defs[i].getSymName())->second = std::move(*scheduled);
      return scheduled;
    });
  }

  LogicalResult followFlags() {
    Location nowhere = UnknownLoc::get(&getContext());
    std::optional<Target> target = Target::find(targetName.getValue());
    if (!target)
      return emitError(nowhere, "unknown target ") << targetName;
    std::optional<ScheduleFile> file;
    if (!path.empty())
      if (llvm::Error error = ScheduleFile::read(path.getValue()).moveInto(file))
        return emitError(nowhere, toString(std::move(error)));

    RuleSet standard = RuleSet::standard(), rules;
    for (const Rule &rule : standard.rules())
      if (ruleNames.empty() || llvm::is_contained(ruleNames, rule.name))
        rules.append(rule);
    if (propose) {
      for (auto def : getOperation().getOps<kernel::DefOp>())
        printCandidates(def, *target, rules);
      return success();
    }

    Alternatives alternatives;
    if (failed(schedule({*target, {file ? &*file : nullptr}, &rules, &alternatives})))
      return failure();
    std::vector<std::string> fingerprints;
    for (ArrayRef<Scheduled> ofKernel : llvm::make_second_range(alternatives)) {
      if (print)
        llvm::for_each(ofKernel, printSchedule);
      fingerprints.push_back(ofKernel.front().fingerprint);
    }
    if (file)
      for (const std::string &message : file->unmatched(fingerprints))
        return emitError(nowhere, message);
    return success();
  }

  static void printSchedule(const Scheduled &alternative) {
    llvm::outs() << alternative.text;
    for (const Declined &declined : alternative.declined)
      llvm::outs() << "  # " << declined.rule << " declined: " << declined.reason << '\n';
    llvm::outs().flush();
  }

  static void printCandidates(kernel::DefOp def, const Target &target, const RuleSet &rules) {
    OwningOpRef<ModuleOp> scratch = ModuleOp::create(def.getLoc());
    OpBuilder builder = OpBuilder::atBlockEnd(scratch->getBody());
    for (const Scheduled &candidate :
         proposeSchedules(def, target, Kernel(def).typicalSizes(), builder, &rules)) {
      printSchedule(candidate);
      if (!candidate.work.empty())
        llvm::outs() << fmt::format("  # work {:.6g}\n", fmt::join(candidate.work, " "));
    }
    llvm::outs().flush();
  }

  /// In place of the flags.
  std::optional<ScheduleOptions> given;
  Option<std::string> targetName{*this, "target", llvm::cl::init("sm_90")};
  Option<std::string> path{*this, "file", llvm::cl::desc("A schedule file to follow")};
  ListOption<std::string> ruleNames{*this, "rules", llvm::cl::desc("Try only these")};
  Option<bool> print{*this, "print", llvm::cl::desc("Print the schedules, and who declined")};
  Option<bool> propose{*this, "propose",
                       llvm::cl::desc("Only print the tuner's candidates for the typical sizes")};
};

} // namespace

Block *addHomeForKernels(ModuleOp module) {
  return OpBuilder::atBlockEnd(module.getBody()).create<ModuleOp>(module.getLoc()).getBody();
}

std::unique_ptr<Pass> createScheduleKernelsPass(ScheduleOptions options) {
  return std::make_unique<ScheduleKernelsPass>(std::move(options));
}

void registerSchedulePasses() { PassRegistration<ScheduleKernelsPass>(); }

} // namespace onnxc::schedules
