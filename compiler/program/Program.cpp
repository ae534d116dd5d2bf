#include "compiler/program/Program.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace onnxc {

Program::Program(const Target &target, OwningOpRef<ModuleOp> planned,
                 const schedules::RuleSet *rules)
    : target(target), module(std::move(planned)), plan(graph::functionIn(*module)), rules(rules) {}

LogicalResult Program::schedule(ArrayRef<const schedules::ScheduleFile *> files) {
  PassManager passes(module->getContext());
  passes.addPass(schedules::createScheduleKernelsPass(
      {target, {files.begin(), files.end()}, rules, &alternatives}));
  return passes.run(*module);
}

codegen::CodeKind Program::codeKind() const {
  using enum codegen::CodeKind;
  return target.isHost ? HostLibrary : target.isPortable ? Ptx : Cubin;
}

void Program::addCode(ArrayRef<loop::KernelOp> kernels, codegen::BuiltCode built) {
  for (auto [kernel, place] : llvm::zip_equal(kernels, built.kernels))
    builtKernels[kernel] = {static_cast<unsigned>(objects.size()) + place.object, place.symbol};
  std::ranges::move(built.objects, std::back_inserter(objects));
}

SmallVector<plan::StepOp> Program::steps() const {
  return SmallVector<plan::StepOp>(func::FuncOp(plan).getOps<plan::StepOp>());
}

ArrayRef<schedules::Scheduled> Program::alternativesOf(plan::StepOp step) const {
  return alternatives.find(step.getLaunch().getKernel())->second;
}

SmallVector<loop::KernelOp> Program::kernels() const {
  SmallVector<loop::KernelOp> all;
  for (const auto &[name, list] : alternatives)
    for (const schedules::Scheduled &alternative : list)
      all.push_back(alternative.kernel);
  return all;
}

std::vector<LibraryChoices::Tactic> Program::libraryAlternativesOf(plan::CallOp call) const {
  LibraryChoices choices = libraryChoices.lookup(call->getParentOp());
  if (!choices.untuned.isFalse())
    choices.tactics.push_back({choices.untuned});
  for (LibraryChoices::Tactic &tactic : choices.tactics)
    tactic.guard = tactic.guard && call.getGuard();
  return choices.tactics;
}

SmallVector<loop::KernelOp> kernelsOf(ArrayRef<Program *> programs) {
  SmallVector<loop::KernelOp> all;
  for (const Program *program : programs)
    all.append(program->kernels());
  return all;
}

void buildCode(ArrayRef<Program *> programs, unsigned threads) {
  if (programs.empty())
    return;
  llvm::Expected<codegen::BuiltCode> built = codegen::buildKernels(
      kernelsOf(programs), programs.front()->target, programs.front()->codeKind(), threads);
  if (!built)
    throw std::runtime_error(llvm::toString(built.takeError()));
  auto place = built->kernels.begin();
  for (Program *program : programs) {
    DenseMap<unsigned, unsigned> ownNumbers;
    for (loop::KernelOp kernel : program->kernels()) {
      auto [own, isNew] = ownNumbers.try_emplace(place->object, program->objects.size());
      if (isNew)
        program->objects.push_back(built->objects[place->object]);
      program->builtKernels[kernel] = {own->second, place++->symbol};
    }
  }
}

} // namespace onnxc
