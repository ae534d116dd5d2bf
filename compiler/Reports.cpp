#include "compiler/Reports.h"

#include "ir/library/LibraryOps.h"
#include "passes/Passes.h"
#include "runtime/format/Model.h"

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

static int64_t typicalValue(const sym::Expr &size, plan::StepOp step) {
  return size.evaluate(graph::typicalSizes(step->getParentOfType<func::FuncOp>())).value_or(0);
}

/// Tensor cores are over ten times as fast, unless the step waits for memory anyway.
bool isHeavyScalarWork(plan::StepOp step, const schedules::Scheduled &kernel) {
  constexpr int64_t kHeavyFlops = 500'000'000, kFlopsPerByte = 40;
  int64_t flops = typicalValue(step.getFlops(), step);
  return flops >= kHeavyFlops && flops / kFlopsPerByte >= typicalValue(step.getBytes(), step) &&
         llvm::is_contained({"f32", "f64", "integer"}, kernel.math);
}

static std::string warnOfScalarWork(plan::StepOp step, const schedules::Scheduled &kernel) {
  if (!isHeavyScalarWork(step, kernel))
    return "";
  int64_t flops = typicalValue(step.getFlops(), step);
  return fmt::format("    warning: {:.1f} GFLOP run as scalar {} code, without tensor cores\n",
                     static_cast<double>(flops) / 1e9, kernel.math);
}

static std::string explain(plan::StepOp step, const Program &program) {
  std::string text;
  if (auto notes = step->getAttrOfType<ArrayAttr>(kNotesAttr))
    for (StringRef note : notes.getAsValueRange<StringAttr>())
      text += fmt::format("    {}\n", note.str());
  bool isFallback = !describeLibraryCall(step, program).empty();
  if (!isFallback)
    text += warnOfScalarWork(step, program.alternativesOf(step).front());
  for (auto [position, alternative] : llvm::enumerate(program.alternativesOf(step))) {
    if (isFallback || position > 0)
      text += fmt::format("    otherwise {}\n", describe(alternative));
    for (const schedules::Declined &declined :
         isFallback ? ArrayRef<schedules::Declined>() : ArrayRef(alternative.declined))
      text += fmt::format("    {} declined: {}\n", declined.rule, declined.reason);
  }
  return text;
}

/// What the instruction means for the user, if anything.
static std::string describe(const Flow::Instruction &instruction, const Flow &flow) {
  using format::FlowOp;
  if (isRead(instruction.op))
    return "the CPU waits for the GPU, to read a size or a condition, since " + instruction.message;
  if (instruction.op == FlowOp::If || instruction.op == FlowOp::While)
    return flow.isCapturable ? "the GPU decides what runs next"
                             : "the CPU waits for the GPU, to read a condition, since the model is "
                               "not one CUDA graph";
  if (instruction.op == FlowOp::JumpUnless && !instruction.sizes.front().is(0))
    return "the CPU decides what runs next";
  return instruction.op == FlowOp::Fail ? "a run that comes here fails" : "";
}

Report::Report(const Compiled &model, size_t target) : flow(model.flow), variants(model.variants) {
  for (const std::vector<Program> &part : model.parts)
    for (plan::StepOp step : programs.emplace_back(&part[target])->steps())
      steps.emplace_back(step, programs.back());
}

std::string Report::schedules() const {
  std::string text;
  std::set<std::string> printed;
  for (auto [step, program] : steps) {
    if (!printed.insert(program->alternativesOf(step).front().fingerprint).second)
      continue;
    text += fmt::format("# {}\n", nodesOf(step));
    for (const schedules::Scheduled &alternative : program->alternativesOf(step))
      text += alternative.text;
    text += "\n";
  }
  return text;
}

std::string Report::cuda() const {
  return llvm::join(
      llvm::map_to_vector(
          programs, [](const Program *program) { return codegen::emitCuda(program->kernels()); }),
      "// -----\n");
}

std::string Report::calls() const {
  std::string text;
  size_t first = 0;
  auto addCalls = [&](const Program &program) {
    for (auto [position, step] : llvm::enumerate(program.steps())) {
      auto after =
          llvm::map_to_vector(step.getAfter(), [&](int64_t earlier) { return first + earlier; });
      text += fmt::format("{}: {}, on stream {}{}: {}\n", first + position, describe(step, program),
                          step.getStream(),
                          after.empty() ? "" : fmt::format(" after {}", fmt::join(after, ", ")),
                          nodesOf(step));
    }
    first += program.steps().size();
  };
  if (!flow) {
    addCalls(*programs.front());
    for (auto [when, program] : llvm::zip_equal(variants, llvm::drop_begin(programs))) {
      text += fmt::format("instead, {}:\n", when);
      addCalls(*program);
    }
    return text;
  }
  for (const Flow::Instruction &instruction : flow->instructions) {
    if (instruction.op == format::FlowOp::Call)
      addCalls(*programs[instruction.number]);
    else if (std::string meaning = describe(instruction, *flow); !meaning.empty())
      text += fmt::format("{}: [{:?}]\n", meaning, instruction.node);
  }
  return text;
}

std::string Report::explanation() const {
  llvm::StringMap<SmallVector<size_t>> stepsOfNode;
  for (auto [position, step] : llvm::enumerate(steps))
    for (StringRef node : graph::nodeNames(step.first->getLoc()))
      stepsOfNode[node].push_back(position);
  llvm::StringMap<std::string> onCpu;
  for (const Flow::Instruction &instruction :
       flow ? ArrayRef(flow->instructions) : ArrayRef<Flow::Instruction>())
    if (std::string meaning = describe(instruction, *flow); !meaning.empty())
      onCpu[instruction.node] += fmt::format("  {}\n", meaning);
  if (programs.empty())
    return "the model needs no call\n";

  std::string text;
  llvm::DenseSet<size_t> explained;
  auto nodes = programs.front()->module.get()->getAttrOfType<ArrayAttr>(graph::kNodesAttr);
  for (auto node : nodes.getAsRange<ArrayAttr>()) {
    auto name = cast<StringAttr>(node[0]);
    text += fmt::format("{:?} ({})\n{}", name.str(), cast<StringAttr>(node[1]).str(), onCpu[name]);
    if (stepsOfNode[name].empty())
      text += "  needs no call: it is folded into constants or sizes, or unused\n";
    for (size_t position : stepsOfNode[name]) {
      auto [step, program] = steps[position];
      text += fmt::format("  call {}: {}\n", position, describe(step, *program));
      if (explained.insert(position).second)
        text += explain(step, *program);
    }
  }
  return text;
}

} // namespace onnxc
