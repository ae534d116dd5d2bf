// What the command line reads from a model.bin without running it.
#include "runtime/format/Container.h"
#include "runtime/format/Sizes.h"
#include "tools/onnxc/Commands.h"
#include "tools/onnxc/Terminal.h"
#include "tools/onnxc/tensors/Tensor.h"

#include <fmt/ranges.h>
#include <map>

namespace onnxc::cli {
namespace {

using llvm::json::Array;
using llvm::json::Object;
using TensorList = decltype(format::ModelT::inputs);

const format::CallUnion &firstCall(const format::StepT &step) {
  return step.alternatives.front()->call;
}

std::string ruleOf(const format::CallUnion &call) {
  return call.AsKernelCall() ? call.AsKernelCall()->rule : "";
}

std::vector<std::string> targetsOf(const format::ModelT &model) {
  std::vector<std::string> targets;
  for (const auto &program : model.programs)
    targets.push_back(program->target);
  return targets;
}

std::string countCalls(const format::ProgramT &program) {
  std::map<std::string, int> counts;
  for (const auto &step : program.steps)
    ++counts[format::kindOf(firstCall(*step))];
  std::string text = countOf(program.steps.size(), "call");
  for (auto [index, count] : llvm::enumerate(counts))
    text += fmt::format("{} {} {}", index == 0 ? ":" : ",", count.second, count.first);
  return text;
}

const format::ProgramT &findProgram(const format::ModelT &model, const std::string &target) {
  for (const auto &program : model.programs)
    if (target.empty() || program->target == target)
      return *program;
  throw Error("there is no program for {}, only for {}", target, fmt::join(targetsOf(model), ", "));
}

class Inspector {
public:
  Inspector(const std::filesystem::path &path, const std::string &target)
      : file(path), model(file.model()), program(findProgram(model, target)),
        sizes(format::typicalSizes(model)), varies(format::varyingSizes(model)) {}

  Object toJson() const {
    Array programs;
    for (const auto &each : model.programs)
      programs.push_back(toJson(*each));
    Object symbols;
    for (const auto &symbol : model.symbols)
      symbols[jsonText(symbol->name).getAsString()->str()] = symbol->typical;
    Object object = toJson(program);
    object["producer"] = jsonText(model.producer);
    object["format_version"] = format::kFormatVersion;
    object["precision"] = jsonText(model.precision);
    object["inputs"] = toJson(model.inputs);
    object["outputs"] = toJson(model.outputs);
    object["typical_sizes"] = std::move(symbols);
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
              formatBytes(file.codeBytes()), formatBytes(sizes[program.arena_bytes]));
    for (const auto &symbol : model.symbols)
      printLine("{:?} is typically {}", symbol->name, symbol->typical);
    print("inputs", model.inputs);
    print("outputs", model.outputs);
    printLine("{} has {}", program.target, countCalls(program));
    std::vector<std::vector<std::string>> rows;
    for (auto [index, step] : llvm::enumerate(program.steps))
      rows.push_back({std::to_string(index), format::kindOf(firstCall(*step)),
                      ruleOf(firstCall(*step)), formatNames(step->nodes)});
    printTable(rows);
  }

private:
  static void print(std::string_view title, const TensorList &tensors) {
    printLine("{}:", title);
    std::vector<std::vector<std::string>> rows;
    for (const auto &tensor : tensors)
      rows.push_back(
          {fmt::format("{:?}", tensor->name), fmt::format("{}[{}]", format::nameOf(tensor->type),
                                                          fmt::join(tensor->dim_names, ", "))});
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
                             {"shape", std::move(shape)}});
    }
    return array;
  }

  Object toJson(const format::CallUnion &call) const {
    Object object{{"kind", format::kindOf(call)}};
    if (const format::KernelCallT *kernel = call.AsKernelCall()) {
      object["name"] = jsonText(kernel->name);
      object["rule"] = jsonText(kernel->rule);
      object["grid"] = Array(llvm::map_range(kernel->grid, [&](uint32_t i) { return sizes[i]; }));
      object["block"] = Array(kernel->block);
      object["shared_bytes"] = kernel->shared_bytes;
    }
    return object;
  }

  Object toJson(const format::ProgramT &described) const {
    Array calls;
    for (const auto &step : described.steps) {
      Array fallbacks;
      for (const auto &alternative : llvm::drop_begin(step->alternatives))
        fallbacks.push_back(toJson(alternative->call));
      Object call = toJson(firstCall(*step));
      call["nodes"] = jsonTexts(step->nodes);
      call["fallbacks"] = std::move(fallbacks);
      call["stream"] = step->stream;
      call["flops"] = sizes[step->flops];
      call["bytes"] = sizes[step->bytes];
      calls.push_back(std::move(call));
    }
    return Object{{"target", jsonText(described.target)},
                  {"arena_bytes", sizes[described.arena_bytes]},
                  {"calls", std::move(calls)}};
  }

  format::Reader file;
  const format::ModelT &model;
  const format::ProgramT &program;
  std::vector<int64_t> sizes;
  std::vector<bool> varies;
};

} // namespace

ExitStatus InspectCommand::execute() const {
  Inspector inspector(model, target);
  if (json)
    printJson(inspector.toJson());
  else
    inspector.print();
  return Success;
}

std::string summarize(const std::filesystem::path &model) {
  format::Reader file(model);
  std::string text = formatBytes(file.fileBytes());
  for (const auto &program : file.model().programs)
    text += fmt::format("; {} has {}", program->target, countCalls(*program));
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
