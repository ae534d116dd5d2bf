#include "tools/onnxc/quantize/Workbench.h"

#include "compiler/Spellings.h"
#include "compiler/onnx/Import.h"
#include "compiler/onnx/Types.h"
#include "ir/interpreter/KnownValues.h"
#include "passes/Passes.h"
#include "runtime/format/OutputFile.h"
#include "tools/onnxc/quantize/Numbers.h"

#include <fstream>

namespace onnxc::quantize {
using cli::Error;

struct Workbench::Import {
  mlir::MLIRContext context;
  ImportedModel model;

  mlir::func::FuncOp main() { return graph::functionIn(*model.parts[0]); }
  mlir::ValueRange results() { return main().front().getTerminator()->getOperands(); }
};

Workbench::Workbench(const ModelSource &model, const RunOptions &given)
    : modelName(model.path.empty() ? "the model" : model.path.string()), options(given) {
  CompileOptions all = withPlainSpellings(given.compiler);
  bool onHost = !all.targets.empty() && all.targets[0].starts_with("host");
  std::string target = onHost ? all.targets[0] : cli::targetToRunOn(options.device);
  // On the CPU, a library call is a plain loop, and far faster than an emulated kernel.
  options.compiler = {.targets = {target},
                      .dims = all.dims,
                      .shapes = all.shapes,
                      .plugins = all.plugins,
                      .preferLibraries = target.starts_with("host"),
                      .threads = all.threads,
                      .bindings = all.bindings,
                      .extensions = all.extensions};
}

void Workbench::report(std::string_view task, size_t done, size_t total) const {
  if (options.progress && !task.empty())
    options.progress(task, done, total);
}

std::filesystem::path Workbench::save(const Document &document) {
  std::ofstream weights(folder() / "weights", std::ios::binary | std::ios::app);
  std::string bytes = document.serialize([&](const TensorDef &tensor) -> Document::Location {
    // Two tensors of a file may start at the same address, and differ in length.
    auto [entry, isNew] =
        stored.try_emplace({tensor.bytes.data(), tensor.bytes.size()}, storedBytes, tensor.owner);
    if (isNew) {
      weights.write(reinterpret_cast<const char *>(tensor.bytes.data()), std::ssize(tensor.bytes));
      storedBytes += tensor.bytes.size();
    }
    return {"weights", entry->second.first};
  });
  if (!weights.flush())
    throw Error("cannot copy the weights into {}: {}; TMPDIR names another folder",
                folder().string(), std::generic_category().message(errno));
  format::writeWhole(folder() / "model.onnx", bytes);
  return folder() / "model.onnx";
}

std::shared_ptr<Workbench::Import> Workbench::import(const Document &document,
                                                     const CompileOptions &flags) {
  auto result = std::make_shared<Import>();
  mlir::DialectRegistry registry;
  registerDialects(registry);
  result->context.appendDialectRegistry(registry);
  result->context.loadAllAvailableDialects();
  std::string problem;
  mlir::ScopedDiagnosticHandler handler(&result->context,
                                        [&](mlir::Diagnostic &last) { problem = last.str(); });
  std::optional<ImportedModel> model = importModel(save(document), flags, result->context);
  if (!model)
    throw Error("{}: {}", modelName, problem);
  result->model = std::move(*model);
  return result;
}

ValueTypes Workbench::findTypes(Document document) {
  llvm::StringSet<> used;
  for (const Node &node : document.nodes())
    used.insert_range(readsOf(node));
  for (const std::string &name : document.outputs())
    used.erase(name);
  auto expose = [&](const std::string &name) {
    if (used.erase(name))
      document.proto.mutable_graph()->add_output()->set_name(name);
  };
  for (const onnx::ValueInfoProto &input : document.proto.graph().input())
    if (!document.initializers.contains(input.name()))
      expose(input.name());
  for (const Node &node : document.nodes())
    llvm::for_each(node.output(), expose);

  std::shared_ptr<Import> imported = import(document, options.compiler);
  ValueTypes types;
  if (imported->model.flow) {
    for (const Flow::Port &port : imported->model.flow->outputs)
      types[port.name] = {port.isSequence || port.isOptional ? DataType::Undefined : port.type,
                          port.shape.size()};
    return types;
  }
  for (auto [name, value] : llvm::zip_equal(document.outputs(), imported->results()))
    types[name] = {importer::toDataType(graph::typeOf(value).getElementType()),
                   graph::typeOf(value).getShape().size()};
  return types;
}

std::map<std::string, Weight> Workbench::findWeights(Document document,
                                                     std::span<const std::string> names) {
  if (names.empty())
    return {};
  document.proto.mutable_graph()->clear_input();
  document.proto.mutable_graph()->clear_output();
  for (const std::string &name : names)
    document.addOutput(name);
  document.prune();
  std::shared_ptr<Import> imported = import(document, {});
  if (imported->model.flow)
    return {};
  std::map<std::string, Weight> weights;
  graph::KnownValues known;
  for (auto [name, value] : llvm::zip_equal(document.outputs(), imported->results())) {
    std::optional<graph::Constant> constant = known.wholeOf(value);
    if (!constant)
      continue;
    auto read = [imported, constant = *constant] {
      DataType type = importer::toDataType(constant.elementType());
      std::vector<float> values;
      values.reserve(constant.size());
      constant.read([&](std::span<const std::byte> piece) { appendFloats(values, type, piece); });
      return values;
    };
    weights[name] = {constant->shape().vec(), read};
  }
  return weights;
}

std::unique_ptr<cli::Session> Workbench::load(const Document &document, std::string_view what) {
  report(fmt::format("compiling {} for {}", what, options.compiler.targets[0]));
  CompileResult result = compile(save(document), folder() / "model.bin", options.compiler);
  if (!result.succeeded)
    throw Error("{}: {} does not compile: {}", modelName, what,
                llvm::StringRef(result.diagnostics.back().message).split("error: ").second.str());
  computingNodes = std::move(result.nodes);
  return std::make_unique<cli::Session>(cli::ModelChoice{folder() / "model.bin", options.device});
}

void Workbench::run(cli::Session &session, std::span<const Sample> samples, std::string_view task,
                    llvm::function_ref<void(size_t)> look) const {
  for (auto [number, sample] : llvm::enumerate(samples)) {
    report(task, number, samples.size());
    try {
      session.bind(sample.inputs);
      session.run();
      look(number);
    } catch (const Error &error) {
      throw Error("{}: {}", sample.source, error.what());
    }
  }
  report(task, samples.size(), samples.size());
}

} // namespace onnxc::quantize
