// What the command line reads from a model.bin without running it.
#include "compiler/Spellings.h"
#include "runtime/format/Container.h"
#include "runtime/format/Needs.h"
#include "runtime/format/Sizes.h"
#include "tools/onnxc/Calls.h"
#include "tools/onnxc/Commands.h"
#include "tools/onnxc/Terminal.h"
#include "tools/onnxc/tensors/Tensor.h"

#include <fmt/ranges.h>
#include <llvm/ADT/Sequence.h>
#include <llvm/Support/MemoryBuffer.h>
#include <map>

namespace onnxc::cli {
namespace {

using llvm::json::Array;
using llvm::json::Object;
using TensorList = decltype(format::ModelT::inputs);

std::vector<std::string> targetsOf(const format::ModelT &model) {
  std::vector<std::string> targets;
  for (const auto &program : model.programs)
    targets.push_back(program->target);
  return targets;
}

int64_t arenaBytes(const format::ModelT &model, size_t program) {
  int64_t bytes = 0;
  for (const format::ModelT *part : format::partsOf(model))
    bytes += format::typicalSizes(*part)[part->programs[program]->arena_bytes];
  return bytes;
}

size_t countWaits(const format::ModelT &model) {
  auto operations = llvm::map_to_vector(model.flow, [](const auto &each) { return each->op; });
  return format::findWaits(operations, model.is_capturable).size();
}

bool startsCaches(const format::ModelT &variant) {
  return llvm::any_of(variant.inputs, [](const auto &input) {
    return input->sharing && input->dim_names[input->sharing->axis] == "0";
  });
}

std::string countCalls(const format::ModelT &model, size_t program) {
  std::map<std::string, int> counts;
  std::vector<Call> calls = callsOf(model, program);
  if (model.flow.empty())
    while (calls.size() > model.programs[program]->steps.size())
      calls.pop_back();
  for (const Call &call : calls)
    ++counts[format::kindOf(call.first())];
  std::string text =
      fmt::format("{} has {}", model.programs[program]->target, countOf(calls.size(), "call"));
  if (!model.flow.empty())
    text += fmt::format(" in {} with {}", countOf(model.segments.size(), "segment"),
                        countOf(countWaits(model), "wait"));
  for (auto [index, count] : llvm::enumerate(counts))
    text += fmt::format("{} {} {}", index == 0 ? ":" : ",", count.second, count.first);
  if (!model.flow.empty())
    return text;
  std::vector<size_t> inSteps;
  for (const auto &variant : model.segments) {
    size_t count = variant->programs[program]->steps.size();
    if (startsCaches(*variant))
      text += fmt::format(", or {} while the caches are empty", count);
    else
      inSteps.push_back(count);
  }
  return inSteps.empty() ? text
                         : fmt::format("{}, or {} in a step", text, fmt::join(inSteps, " or "));
}

std::vector<double> readTimes(const std::filesystem::path &path, size_t numCalls) {
  auto file = llvm::MemoryBuffer::getFile(path.string());
  if (!file)
    throw Error("cannot read {}: {}", path.string(), file.getError().message());
  llvm::StringRef text = (*file)->getBuffer();
  text.consume_front("\xEF\xBB\xBF");
  llvm::json::Value report = llvm::expectedToOptional(llvm::json::parse(text)).value_or(nullptr);
  const Array *calls = report.getAsObject() ? report.getAsObject()->getArray("profile") : nullptr;
  std::vector<double> microseconds;
  for (const llvm::json::Value &call : calls ? *calls : Array())
    if (std::optional<double> ms =
            call.getAsObject() ? call.getAsObject()->getNumber("ms") : std::nullopt)
      microseconds.push_back(*ms * 1e3);
  if (microseconds.size() != numCalls)
    throw Error("{} is not what `onnxc bench --profile --json` prints for this model's {}",
                path.string(), countOf(numCalls, "call"));
  return microseconds;
}

size_t findProgram(const format::ModelT &model, const std::string &target) {
  for (auto [number, program] : llvm::enumerate(model.programs))
    if (target.empty() || program->target == plainTarget(target))
      return number;
  throw Error("there is no program for {}, only for {}", target, fmt::join(targetsOf(model), ", "));
}

class Inspector {
public:
  Inspector(const std::filesystem::path &path, const std::string &target)
      : file(path), model(file.model()), program(findProgram(model, target)),
        sizes(format::typicalSizes(model)), varies(format::varyingSizes(model)) {}

  Object toJson() const {
    Array programs;
    for (size_t each : llvm::seq(model.programs.size()))
      programs.push_back(toJson(each));
    Object symbols;
    for (const auto &symbol : model.symbols)
      symbols[jsonText(symbol->name).getAsString()->str()] = symbol->typical;
    Object object = toJson(program);
    object["producer"] = jsonText(model.producer);
    object["format_version"] = file.version();
    object["precision"] = jsonText(model.precision);
    object["inputs"] = toJson(model.inputs);
    object["outputs"] = toJson(model.outputs);
    object["typical_sizes"] = std::move(symbols);
    object["waits"] = countWaits(model);
    object["file_bytes"] = file.fileBytes();
    object["weight_bytes"] = file.weights().size();
    object["code_bytes"] = file.codeBytes();
    object["targets"] = jsonTexts(targetsOf(model));
    object["programs"] = std::move(programs);
    return object;
  }

  void print() const {
    printLine("made by {} for {}, in {} precision", model.producer,
              fmt::join(targetsOf(model), ", "),
              model.precision.empty() ? "the model's own" : model.precision);
    printLine("{} of weights, {} of code, {} of arena", formatBytes(file.weights().size()),
              formatBytes(file.codeBytes()), formatBytes(arenaBytes(model, program)));
    for (const auto &symbol : model.symbols)
      printLine("{:?} is typically {}", symbol->name, symbol->typical);
    print("inputs", model.inputs, model.outputs);
    print("outputs", model.outputs, model.inputs);
    printLine("{}", countCalls(model, program));
    std::vector<std::vector<std::string>> rows;
    for (const Call &call : callsOf(model, program))
      rows.push_back({std::to_string(rows.size()), format::kindOf(call.first()), call.rule(),
                      formatNames(call.step.nodes)});
    printTable(rows);
  }

  void draw(const std::optional<std::filesystem::path> &profile) const {
    std::vector<Call> calls = callsOf(model, program);
    fmt::print("{}", drawCalls(calls, profile ? readTimes(*profile, calls.size())
                                              : std::vector<double>()));
  }

private:
  static void print(std::string_view title, const TensorList &tensors, const TensorList &others) {
    printLine("{}:", title);
    std::vector<std::vector<std::string>> rows;
    for (const auto &tensor : tensors)
      rows.push_back({fmt::format("{:?}", tensor->name),
                      fmt::format("{}{}", format::nameOf(tensor->type),
                                  tensor->is_sequence ? " sequence"
                                  : tensor->is_optional
                                      ? ""
                                      : fmt::format("[{}]", fmt::join(tensor->dim_names, ", "))) +
                          (tensor->is_optional ? ", optional" : "") +
                          (tensor->sharing ? fmt::format(", in the buffer of {:?}",
                                                         others[tensor->sharing->other]->name)
                                           : "")});
    printTable(rows);
  }

  Array toJson(const TensorList &tensors) const {
    Array array;
    for (const auto &tensor : tensors) {
      Array shape;
      for (auto [size, name] : llvm::zip(tensor->dims, tensor->dim_names))
        shape.push_back(varies[size] ? jsonText(name) : sizes[size]);
      array.push_back(Object{{"name", jsonText(tensor->name)},
                             {"type", format::nameOf(tensor->type)},
                             {"shape", std::move(shape)},
                             {"sequence", tensor->is_sequence},
                             {"optional", tensor->is_optional}});
      if (tensor->sharing)
        (*array.back().getAsObject())["shared_with"] = tensor->sharing->other;
    }
    return array;
  }

  static std::string mathOf(const format::CallUnion &call) {
    if (const format::KernelCallT *kernel = call.AsKernelCall())
      return kernel->math;
    auto ofResult = [](const format::ViewT &y, bool allowsTf32) -> std::string {
      using enum format::ElementType;
      return y.type == F16    ? "f16"
             : y.type == BF16 ? "bf16"
             : y.type == F64  ? "f64"
             : allowsTf32     ? "tf32"
                              : "f32";
    };
    if (const auto *conv = call.AsConvCall())
      return ofResult(*conv->y, conv->allow_tf32);
    if (const auto *matmul = call.AsMatmulCall())
      return ofResult(*matmul->y, matmul->allow_tf32);
    return ofResult(*call.AsAttentionCall()->y, /*allowsTf32=*/false);
  }

  static Object toJson(const format::CallUnion &call, std::span<const int64_t> sizes) {
    Object object{{"kind", format::kindOf(call)}, {"math", jsonText(mathOf(call))}};
    if (const format::KernelCallT *kernel = call.AsKernelCall()) {
      object["name"] = jsonText(kernel->name);
      object["rule"] = jsonText(kernel->rule);
      object["grid"] = Array(llvm::map_range(kernel->grid, [&](uint32_t i) { return sizes[i]; }));
      object["block"] = Array(kernel->block);
      object["shared_bytes"] = kernel->shared_bytes;
      object["keeps_shared"] = kernel->keeps_shared;
      object["keeps_cache"] = kernel->keeps_cache;
      object["spreads"] = kernel->spreads;
    }
    return object;
  }

  Object toJson(size_t described) const {
    Array calls;
    for (const Call &call : callsOf(model, described)) {
      Array fallbacks;
      for (const auto &alternative : llvm::drop_begin(call.step.alternatives))
        fallbacks.push_back(toJson(alternative->call, *call.sizes));
      Object entry = toJson(call.first(), *call.sizes);
      entry["nodes"] = jsonTexts(call.step.nodes);
      entry["fallbacks"] = std::move(fallbacks);
      if (model.flow.empty() && call.part > 0)
        entry["variant"] = call.part;
      entry["stream"] = call.step.stream;
      entry["flops"] = (*call.sizes)[call.step.flops];
      entry["bytes"] = (*call.sizes)[call.step.bytes];
      calls.push_back(std::move(entry));
    }
    format::NeedsT needs = format::needsOf(model, described);
    return Object{{"target", jsonText(model.programs[described]->target)},
                  {"needs", Object{{"shared_bytes", needs.shared_bytes},
                                   {"cluster_blocks", needs.cluster_blocks},
                                   {"tegra", needs.tegra},
                                   {"driver_version", needs.driver_version}}},
                  {"arena_bytes", arenaBytes(model, described)},
                  {"calls", std::move(calls)}};
  }

  format::Reader file;
  const format::ModelT &model;
  size_t program;
  std::vector<int64_t> sizes;
  std::vector<bool> varies;
};

} // namespace

ExitStatus InspectCommand::execute() const {
  Inspector inspector(model, target);
  if (json)
    printJson(inspector.toJson());
  else if (svg)
    inspector.draw(profile);
  else
    inspector.print();
  return Success;
}

std::string summarize(const std::filesystem::path &model) {
  format::Reader file(model);
  std::string text = formatBytes(file.fileBytes());
  text += fmt::format(", and {} of arena to run", formatBytes(arenaBytes(file.model(), 0)));
  for (size_t program : llvm::seq(file.model().programs.size()))
    text += "; " + countCalls(file.model(), program);
  return text;
}

std::string precisionOf(const std::filesystem::path &model) {
  format::Reader file(model);
  const format::ModelT &metadata = file.model();
  auto uses = [&](std::string_view precision, format::ElementType type) {
    auto hasType = [&](const auto &tensor) { return tensor->type == type; };
    return metadata.precision == precision || llvm::any_of(metadata.inputs, hasType) ||
           llvm::any_of(metadata.outputs, hasType);
  };
  if (uses("bf16", format::ElementType::BF16))
    return "bf16";
  if (uses("f16", format::ElementType::F16))
    return "f16";
  return metadata.precision == "tf32" ? "tf32" : "f32";
}

} // namespace onnxc::cli
