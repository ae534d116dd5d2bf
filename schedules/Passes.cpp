// kernel.def  ->  a loop.kernel for each alternative
//
// Only for looking at schedules and testing them: a compilation calls scheduleKernel itself.
#include "schedules/Passes.h"

#include "ir/tile/TileOps.h"
#include "schedules/Rule.h"
#include "schedules/Scheduler.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {

class ScheduleKernelsPass : public PassWrapper<ScheduleKernelsPass, OperationPass<ModuleOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ScheduleKernelsPass)

  ScheduleKernelsPass() = default;
  ScheduleKernelsPass(const ScheduleKernelsPass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "schedule-kernels"; }
  StringRef getDescription() const override { return "Turn each kernel.def into loop.kernels"; }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<tile::TileDialect, loop::LoopDialect>();
  }

  void runOnOperation() override {
    if (failed(run()))
      signalPassFailure();
  }

private:
  LogicalResult run() {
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

    std::vector<std::string> fingerprints;
    for (auto def : llvm::make_early_inc_range(getOperation().getOps<kernel::DefOp>())) {
      if (propose) {
        printCandidates(def, *target, rules);
        continue;
      }
      OpBuilder builder(def);
      auto alternatives = scheduleKernel(def, *target, file ? &*file : nullptr, builder, &rules);
      if (failed(alternatives))
        return failure();
      if (print)
        llvm::for_each(*alternatives, printSchedule);
      fingerprints.push_back(fingerprint(def));
      def.erase();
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
    llvm::for_each(proposeSchedules(def, target, Kernel(def).typicalSizes(), builder, &rules),
                   printSchedule);
  }

  Option<std::string> targetName{*this, "target", llvm::cl::init("sm_90")};
  Option<std::string> path{*this, "file", llvm::cl::desc("A schedule file to follow")};
  ListOption<std::string> ruleNames{*this, "rules", llvm::cl::desc("Try only these")};
  Option<bool> print{*this, "print", llvm::cl::desc("Print the schedules, and who declined")};
  Option<bool> propose{*this, "propose",
                       llvm::cl::desc("Only print the tuner's candidates for the typical sizes")};
};

} // namespace

void registerSchedulePasses() { PassRegistration<ScheduleKernelsPass>(); }

} // namespace onnxc::schedules
