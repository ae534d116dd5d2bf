#include "tools/ort/Options.h"

#include "tools/onnxc/tensors/Files.h"

#include <fmt/ranges.h>
#include <fnmatch.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/JSON.h>
#include <map>
#include <onnx/onnx_pb.h>
#include <onnxruntime_session_options_config_keys.h>

namespace onnxc::ort {
namespace {

using Names = std::vector<std::string>;

template <typename... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments &&...arguments) {
  throw std::invalid_argument(fmt::format(format, std::forward<Arguments>(arguments)...));
}

void parse(llvm::StringRef text, std::string &value) { value = text; }
void parse(llvm::StringRef text, std::optional<std::filesystem::path> &value) {
  value = text.str();
}

void parse(llvm::StringRef text, bool &value) {
  value = llvm::is_contained({"1", "true", "on", "yes"}, text.lower());
  if (!value && !llvm::is_contained({"0", "false", "off", "no"}, text.lower()))
    refuse("{:?} is neither 1 nor 0", text.str());
}

void parse(llvm::StringRef text, double &value) {
  if (text.getAsDouble(value) || !(value >= 0))
    refuse("{:?} is not a number", text.str());
}

template <std::unsigned_integral T>
void parse(llvm::StringRef text, T &value) {
  if (text.getAsInteger(/*Radix=*/0, value))
    refuse("{:?} is not a number", text.str());
}

/// One value, or several as a JSON array, since names may hold any separator.
void parse(llvm::StringRef text, Names &values) {
  if (!text.starts_with("[")) {
    values = {text.str()};
    return;
  }
  llvm::Expected<Names> parsed = llvm::json::parse<Names>(text);
  if (!parsed)
    refuse("expected a JSON array of strings: {}", llvm::toString(parsed.takeError()));
  values = std::move(*parsed);
}

template <typename T>
T parsed(llvm::StringRef text) {
  T value{};
  parse(text, value);
  return value;
}

template <auto Member>
void set(llvm::StringRef text, Options &options) {
  parse(text, options.compiler.*Member);
}

void setTargets(llvm::StringRef text, Options &options) {
  for (const std::string &list : parsed<Names>(text))
    for (llvm::StringRef target : llvm::split(list, ','))
      options.compiler.targets.push_back(target.trim().str());
}

void setBindings(llvm::StringRef text, Options &options) {
  for (const std::string &binding : parsed<Names>(text)) {
    auto [input, file] = llvm::StringRef(binding).split('=');
    cli::Tensor tensor = cli::readTensor(file.str());
    options.compiler.bindings.push_back(
        {input.str(), tensor.type->onnx, tensor.shape, tensor.packed(), tensor.file});
  }
}

void setPlugins(llvm::StringRef text, Options &options) {
  llvm::append_range(options.compiler.plugins, parsed<Names>(text));
}

void checkDevice(llvm::StringRef text, Options &options) {
  if (std::cmp_not_equal(parsed<unsigned>(text), options.gpu))
    refuse("the session is not on GPU {}; add the provider for the OrtEpDevice with that number "
           "as \"device\" in its metadata",
           text.str());
}

void setStream(llvm::StringRef text, Options &options) {
  options.stream = std::bit_cast<void *>(parsed<uintptr_t>(text));
}

void refuseInterface(llvm::StringRef, Options &) {
  refuse("it changes the model's inputs and outputs, which are ONNX Runtime's here; convert the "
         "model, or bind tensors to it");
}

/// By the keywords of Python's `compile`.
const std::map<std::string, void (*)(llvm::StringRef, Options &)> kSetters = {
    {"alias", refuseInterface},
    {"bind", setBindings},
    {"device", checkDevice},
    {"dims", set<&CompileOptions::dims>},
    {"disable", set<&CompileOptions::disable>},
    {"gpu_lock", set<&CompileOptions::gpuLock>},
    {"io", refuseInterface},
    {"keep_f32", set<&CompileOptions::keepF32>},
    {"plugins", setPlugins},
    {"precision", set<&CompileOptions::precision>},
    {"prefer_libraries", set<&CompileOptions::preferLibraries>},
    {"ptx", set<&CompileOptions::ptx>},
    {"refittable", set<&CompileOptions::refittable>},
    {"schedule", set<&CompileOptions::schedule>},
    {"shapes", set<&CompileOptions::shapes>},
    {"target", setTargets},
    {"threads", set<&CompileOptions::threads>},
    {"timing_cache", set<&CompileOptions::timingCache>},
    {"tune", set<&CompileOptions::tune>},
    {"tune_budget", set<&CompileOptions::tuneSeconds>},
    {"user_compute_stream", setStream},
    {"workspace", set<&CompileOptions::workspaceBytes>},
};

/// Whether a value such as "batch=8" is about one of them.
bool isAbout(const std::string &value, const Names &names) {
  return llvm::any_of(names, [&](const std::string &name) {
    return value.starts_with(name + '=') || value.starts_with(name + ':');
  });
}

/// As the compiler knows it.
std::string dimensionName(const std::string &input, size_t axis, std::string_view given) {
  return given.empty() ? fmt::format("{}.{}", input, axis) : std::string(given);
}

} // namespace

Options::Options(Ort::ConstSessionOptions session, int gpu)
    : gpu(gpu),
      writesContext(session.GetConfigEntryOrDefault(kOrtSessionOptionEpContextEnable, "") == "1"),
      embedsContext(session.GetConfigEntryOrDefault(kOrtSessionOptionEpContextEmbedMode, "") ==
                    "1"),
      contextPath(session.GetConfigEntryOrDefault(kOrtSessionOptionEpContextFilePath, "")) {
  OrtKeyValuePairs *entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session, &entries));
  std::string prefix = fmt::format("ep.{}.", llvm::StringRef(kName).lower());
  for (const auto &[entry, text] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (!entry.starts_with(prefix) || text.empty())
      continue;
    std::string key = entry.substr(prefix.size());
    if (!kSetters.contains(key))
      refuse("onnxc has no option {:?}; it has {}", key,
             fmt::join(llvm::make_first_range(kSetters), ", "));
    try {
      kSetters.at(key)(text, *this);
    } catch (const std::exception &error) {
      refuse("onnxc's option {}: {}", key, error.what());
    }
  }
  if (compiler.targets.empty() && gpu >= 0) {
    onnxc_gpu_info info;
    check(onnxc_gpu_describe(gpu, &info));
    compiler.targets = {fmt::format("sm_{}", info.sm)};
  }
  // An EPContext model needs no target.
  if (compiler.targets.empty())
    return;
  CompileResult trial = emit(ModelSource(std::span<const std::byte>()), Stage::Graph, compiler);
  if (trial.wrongUsage)
    throw std::invalid_argument(trial.diagnostics.back().message);
}

void Options::checkAgainst(Ort::ConstGraph graph) const {
  if (compiler.targets.empty())
    refuse("this machine has no GPU; the target \"host\" runs the model on the CPU");
  Names inputs, dimensions;
  for (Ort::ConstValueInfo input : graph.GetInputs()) {
    inputs.push_back(input.GetName());
    if (input.TypeInfo().GetONNXType() != ONNX_TYPE_TENSOR)
      continue;
    Ort::ConstTensorTypeAndShapeInfo type = input.TypeInfo().GetTensorTypeAndShapeInfo();
    std::vector<const char *> names = type.GetSymbolicDimensions();
    for (auto [axis, size] : llvm::enumerate(type.GetShape()))
      if (size < 0)
        dimensions.push_back(dimensionName(inputs.back(), axis, names[axis]));
  }
  for (const std::string &value : compiler.dims)
    if (!isAbout(value, dimensions))
      refuse("onnxc's option dims has {:?}, but the model's dimensions are {}", value, dimensions);
  for (const std::string &value : compiler.shapes)
    if (!isAbout(value, inputs))
      refuse("onnxc's option shapes has {:?}, but the model's inputs are {}", value, inputs);
  for (const CompileOptions::Binding &binding : compiler.bindings)
    if (!llvm::is_contained(inputs, binding.input))
      refuse("onnxc's option bind has {:?}, but the model's inputs are {}", binding.input, inputs);
  Names nodes;
  for (Ort::ConstNode node : graph.GetNodes())
    nodes.push_back(node.GetName());
  for (const std::string &name : compiler.keepF32)
    if (llvm::none_of(nodes, [&](const std::string &node) {
          return node == name || fnmatch(name.c_str(), node.c_str(), 0) == 0;
        }))
      refuse("onnxc's option keep_f32 has {:?}, but ONNX Runtime's graph has no such node", name);
}

CompileOptions Options::forPart(const onnx::GraphProto &part) const {
  Names inputs, dimensions;
  for (const onnx::ValueInfoProto &input : part.input()) {
    inputs.push_back(input.name());
    for (auto [axis, dimension] : llvm::enumerate(input.type().tensor_type().shape().dim()))
      if (!dimension.has_dim_value())
        dimensions.push_back(dimensionName(input.name(), axis, dimension.dim_param()));
  }
  CompileOptions own = compiler;
  std::erase_if(own.dims, [&](const std::string &value) { return !isAbout(value, dimensions); });
  std::erase_if(own.shapes, [&](const std::string &value) { return !isAbout(value, inputs); });
  std::erase_if(own.bindings,
                [&](const auto &binding) { return !llvm::is_contained(inputs, binding.input); });
  // Exported nodes have a number after their names.
  own.keepF32.clear();
  for (const std::string &name : compiler.keepF32)
    for (const onnx::NodeProto &node : part.node())
      if (std::string given = node.name().substr(0, node.name().rfind('#')); given == name)
        own.keepF32.push_back(node.name());
      else if (fnmatch(name.c_str(), given.c_str(), 0) == 0)
        own.keepF32.push_back(name + "#*");
  return own;
}

} // namespace onnxc::ort
