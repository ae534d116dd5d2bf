#include "compiler/Spellings.h"
#include "ir/target/Target.h"
#include "tools/onnxc/Bindings.h"
#include "tools/onnxc/Commands.h"
#include "tools/onnxc/Terminal.h"
#include "tools/onnxc/tensors/Files.h"

#include <chrono>
#include <fstream>
#include <llvm/Support/FileSystem.h>

namespace onnxc::cli {

/// Returns what to tell the user about the choice.
static std::string chooseTargets(CompileOptions &options) {
  onnxc_gpu_info gpu;
  bool hasGpu = onnxc_gpu_describe(ONNXC_DEFAULT_DEVICE, &gpu) == ONNXC_OK;
  if (hasGpu && Target::find(fmt::format("sm_{}", gpu.sm))) {
    options.targets = {fmt::format("sm_{}", gpu.sm)};
    return fmt::format("compiling for {}, this machine's {}", options.targets[0], gpu.name);
  }
  options.targets = {"sm_80", "sm_90"};
  options.ptx = true;
  return fmt::format("{}, so compiling for sm_80 and sm_90, with PTX for later GPUs; "
                     "--target host runs on the CPU",
                     hasGpu ? fmt::format("sm_{} is no target", gpu.sm) : "no GPU here");
}

static CompileOptions::Binding readBinding(const std::string &argument) {
  // Names and paths may both hold '=', so the longest path that exists decides.
  size_t split = argument.find('=');
  while (split < argument.rfind('=') && !llvm::sys::fs::exists(argument.substr(split + 1)))
    split = argument.find('=', split + 1);
  Tensor tensor = readTensor(argument.substr(split + 1));
  return {argument.substr(0, split), tensor.type->onnx, tensor.shape, tensor.packed(), tensor.file};
}

ExitStatus OperatorsCommand::execute() {
  fmt::print("{}", describeOperators());
  return Success;
}

bool isOnnxFile(const std::filesystem::path &path) {
  constexpr int kIrVersionTag = 8;
  return llvm::StringRef(path.native()).ends_with_insensitive(".onnx") ||
         std::ifstream(path).get() == kIrVersionTag;
}

void CompileCommand::keepWhatOverflows() {
  quantize::Overflows found = quantize::findOverflows(
      model, output, {samples, options, device, quiet ? Progress() : makeProgressBar()});
  for (const std::string &warning : found.warnings)
    message("warning: {}", warning);
  if (!quiet && found.nodes.empty())
    message("on the samples, no node needs float32");
  else if (!quiet)
    message("keeping {} in float32, for values that f16 cannot hold: {}",
            countOf(found.nodes.size(), "node"), formatNames(found.nodes, 4));
  llvm::append_range(options.keepF32, found.nodes);
}

void CompileCommand::completeOptions() {
  options = withPlainSpellings(std::move(options));
  for (const std::string &binding : bindings)
    options.bindings.push_back(readBinding(binding));
  convertBindings(model, options);
  std::string choice = options.targets.empty() ? chooseTargets(options) : "";
  if (!choice.empty() && !quiet)
    message("{}", choice);
  if (!samples.empty())
    keepWhatOverflows();
}

ExitStatus CompileCommand::prepareToRun(ModelChoice &choice, const std::filesystem::path &folder) {
  model = std::exchange(choice.path, folder / "model.bin");
  output = choice.path;
  device = choice.device;
  isTemporary = true;
  if (options.targets.empty())
    options.targets = {targetToRunOn(device)};
  return execute();
}

ExitStatus CompileCommand::execute() {
  auto start = std::chrono::steady_clock::now();
  completeOptions();
  if (!quiet)
    options.progress = [](const std::string &line) { message("{}", line); };

  CompileResult result = stage ? emit(model, *stage, options) : compile(model, output, options);
  for (const Diagnostic &diagnostic : result.diagnostics)
    fmt::println(stderr, "{}", printable(diagnostic.message));
  if (!result.succeeded)
    return result.wrongUsage ? WrongUsage : Failure;

  std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  if (stage)
    fmt::print("{}", printable(result.text));
  else if (!quiet)
    message("{} in {:.1f} s: {}", isTemporary ? "compiled it" : "wrote " + output.string(),
            elapsed.count(), summarize(output));
  return Success;
}

} // namespace onnxc::cli
