#include "compiler/Reports.h"

#include "ir/library/LibraryOps.h"
#include "passes/Passes.h"

using namespace mlir;

namespace onnxc {

static std::vector<std::string> nodesOf(plan::StepOp step) {
  SmallVector<StringRef> names = graph::nodeNames(step.getLoc());
  return {names.begin(), names.end()};
}

static std::string when(const sym::Cond &guard) {
  return guard.isTrue() ? "" : fmt::format(" if {}", guard);
}

/// Empty unless the step calls a library.
static std::string describeLibraryCall(plan::StepOp step, const Program &program) {
  for (plan::CallOp call : step.getOps<plan::CallOp>())
    for (const LibraryChoices::Tactic &tactic : program.libraryAlternativesOf(call))
      return call.getValue().getDefiningOp<library::LibraryCall>().getKind().str() +
             (tactic.values.empty() ? "" : ", tuned") + when(tactic.guard);
  return "";
}

static std::string describe(const schedules::Scheduled &alternative) {
  return fmt::format("kernel {}, by the rule {}{}",
                     loop::KernelOp(alternative.kernel).getSymName().str(), alternative.rule,
                     when(alternative.guard));
}

static std::string describe(plan::StepOp step, const Program &program) {
  std::string call = describeLibraryCall(step, program);
  return call.empty() ? describe(program.alternativesOf(step).front()) : call;
}

std::string printSchedules(const Program &program) {
  llvm::StringMap<std::vector<std::string>> firstNodes;
  for (plan::StepOp step : program.steps())
    firstNodes.try_emplace(step.getLaunch().getKernel(), nodesOf(step));
  std::string text;
  for (const auto &[name, alternatives] : program.alternatives) {
    text += fmt::format("# {}\n", firstNodes[name]);
    for (const schedules::Scheduled &alternative : alternatives)
      text += alternative.text;
    text += "\n";
  }
  return text;
}

std::string printCalls(const Program &program) {
  std::string text;
  for (auto [position, step] : llvm::enumerate(program.steps()))
    text += fmt::format(
        "{}: {}, on stream {}{}: {}\n", position, describe(step, program), step.getStream(),
        step.getAfter().empty() ? "" : fmt::format(" after {}", fmt::join(step.getAfter(), ", ")),
        nodesOf(step));
  return text;
}

static std::string explain(plan::StepOp step, const Program &program) {
  std::string text;
  if (auto notes = step->getAttrOfType<ArrayAttr>(kNotesAttr))
    for (StringRef note : notes.getAsValueRange<StringAttr>())
      text += fmt::format("    {}\n", note.str());
  bool isFallback = !describeLibraryCall(step, program).empty();
  for (auto [position, alternative] : llvm::enumerate(program.alternativesOf(step))) {
    if (isFallback || position > 0)
      text += fmt::format("    otherwise {}\n", describe(alternative));
    for (const schedules::Declined &declined :
         isFallback ? ArrayRef<schedules::Declined>() : ArrayRef(alternative.declined))
      text += fmt::format("    {} declined: {}\n", declined.rule, declined.reason);
  }
  return text;
}

std::string printExplanation(const Program &program) {
  SmallVector<plan::StepOp> steps = program.steps();
  llvm::StringMap<SmallVector<size_t>> stepsOfNode;
  for (auto [position, step] : llvm::enumerate(steps))
    for (StringRef node : graph::nodeNames(step.getLoc()))
      stepsOfNode[node].push_back(position);

  std::string text;
  llvm::DenseSet<size_t> explained;
  auto nodes = program.module.get()->getAttrOfType<ArrayAttr>(graph::kNodesAttr);
  for (auto node : nodes.getAsRange<ArrayAttr>()) {
    auto name = cast<StringAttr>(node[0]);
    text += fmt::format("{:?} ({})\n", name.str(), cast<StringAttr>(node[1]).str());
    if (stepsOfNode[name].empty())
      text += "  needs no call: it is folded into constants or sizes, or unused\n";
    for (size_t position : stepsOfNode[name]) {
      text += fmt::format("  call {}: {}\n", position, describe(steps[position], program));
      if (explained.insert(position).second)
        text += explain(steps[position], program);
    }
  }
  return text;
}

} // namespace onnxc
