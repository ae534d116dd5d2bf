#include "compiler/Settings.h"

#include "compiler/Extensions.h"
#include "compiler/onnx/Import.h"

namespace onnxc {

template <typename... Arguments>
static llvm::Error wrongUsage(fmt::format_string<Arguments...> format, Arguments &&...arguments) {
  return llvm::createStringError(fmt::format(format, std::forward<Arguments>(arguments)...));
}

static Narrowing narrowingOf(std::string_view type) {
  return type == "f16" ? Narrowing::F16 : type == "bf16" ? Narrowing::BF16 : Narrowing::None;
}

llvm::Expected<Settings> Settings::from(const CompileOptions &options) {
  Settings settings;
  for (const std::string &name : options.targets) {
    std::optional<Target> target = Target::find(name);
    if (!target)
      return wrongUsage(
          "there is no target {:?}; the targets are {}", name,
          fmt::join(llvm::map_range(Target::all(), std::mem_fn(&Target::name)), ", "));
    auto known = llvm::find_if(settings.targets,
                               [&](const Target &each) { return each.name == target->name; });
    if (known == settings.targets.end())
      settings.targets.push_back(*target);
    else if (known->sm != target->sm)
      return wrongUsage("a file has one host target, and cannot stand in for both sm_{} and sm_{}",
                        known->sm, target->sm);
  }
  if (settings.targets.empty())
    return wrongUsage("no target is given");
  if (options.ptx) {
    if (settings.targets.back().isHost)
      return wrongUsage("the host target has no PTX");
    Target last = settings.targets.back(), oldest = last;
    for (const Target &target : settings.targets)
      if (!target.isHost && target.sm < oldest.sm)
        oldest = target;
    settings.targets.push_back(last.portable());
    // For the GPUs in between that take none of the machine code, such as a Tegra.
    if (oldest.sm < last.sm)
      settings.targets.push_back(oldest.portable());
  }

  settings.graph = {narrowingOf(options.precision), narrowingOf(options.io)};
  bool isNarrow = settings.graph.precision != Narrowing::None, isTf32 = options.precision == "tf32";
  if (llvm::is_contained({"int8", "fp8", "int4"}, options.precision))
    return wrongUsage("{0} is no precision to compile in; `onnxc quantize MODEL.onnx SAMPLES... "
                      "--to {0} -o QUANTIZED.onnx` writes a model that uses it",
                      options.precision);
  if (!isNarrow && !isTf32 && !options.precision.empty())
    return wrongUsage("the precision {:?} is none of f32, tf32, f16 and bf16", options.precision);
  if (settings.graph.io == Narrowing::None && !options.io.empty())
    return wrongUsage("the type of inputs and outputs, {:?}, is none of f32, f16 and bf16",
                      options.io);
  settings.fusion = {.approximate = isNarrow, .allowTf32 = isTf32};
  settings.library = {
      .allowTf32 = isTf32, .approximateGelu = isNarrow, .preferLibraries = options.preferLibraries};
  if (options.extensions) {
    settings.library.rules = options.extensions->libraryRules;
    settings.scheduleRules = &options.extensions->scheduleRules;
  }
  for (const std::string &path : options.disable)
    if (llvm::Error error = settings.library.rules.disable(path))
      return error;
  if (std::optional<std::string> problem = checkShapeOptions(options))
    return wrongUsage("{}", *problem);
  return settings;
}

} // namespace onnxc
