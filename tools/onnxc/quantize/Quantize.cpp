#include "tools/onnxc/quantize/Quantize.h"

#include "compiler/Spellings.h"
#include "compiler/onnx/Import.h"
#include "runtime/format/OutputFile.h"
#include "tools/onnxc/Terminal.h"
#include "tools/onnxc/quantize/Calibrate.h"

namespace onnxc::quantize {
namespace {

namespace fs = std::filesystem;
using cli::Error;
using LayerList = std::vector<const Layer *>;

fs::path dataFileOf(fs::path model) { return model += ".data"; }

/// Gives the bytes that it wrote.
uint64_t save(const Document &document, format::OutputFile &file, bool wantsExternalData) {
  // Leaves room for the weights' names and shapes.
  constexpr uint64_t kMaxInlineBytes = INT_MAX - (uint64_t{64} << 20);
  // So that a reader can map each weight.
  constexpr uint64_t kAlignment = 4096;
  std::optional<format::OutputFile> data;
  uint64_t dataBytes = 0;
  auto store = [&](const TensorDef &tensor) -> Document::Location {
    if (!data)
      data.emplace(dataFileOf(file.path()));
    uint64_t offset = llvm::alignTo(dataBytes, kAlignment);
    data->write(std::vector<std::byte>(offset - dataBytes));
    data->write(tensor.bytes);
    dataBytes = offset + tensor.bytes.size();
    return {data->path().filename(), offset};
  };
  std::string bytes =
      wantsExternalData || document.weightBytes() + document.proto.ByteSizeLong() > kMaxInlineBytes
          ? document.serialize(store)
          : document.serialize(nullptr);
  file.write(std::as_bytes(std::span(bytes)));
  // A full disk must show before either file is replaced.
  file.sync();
  if (data)
    data->commit();
  file.commit();
  return bytes.size() + dataBytes;
}

LayerList chooseLayers(const Layers &layers, const Options &options, Report &report) {
  std::vector<std::string> names, kept;
  for (const Layer &layer : layers.quantizable)
    names.push_back(layer.name);
  for (const FloatLayer &layer : layers.others)
    names.push_back(layer.name);
  for (const std::string &pattern : options.keepFloat) {
    std::vector<std::string> matched = matchNames(pattern, names);
    if (matched.empty())
      throw Error("--keep-float names {:?}, but no convolution or product by weights is called so",
                  pattern);
    llvm::append_range(kept, matched);
  }
  report.floatLayers = layers.others;
  LayerList chosen;
  for (const Layer &layer : layers.quantizable)
    if (llvm::is_contained(kept, layer.name))
      report.floatLayers.push_back({layer.name, "named by --keep-float"});
    else
      chosen.push_back(&layer);
  if (!chosen.empty())
    return chosen;
  if (report.floatLayers.empty())
    throw Error("the model has no Conv, ConvTranspose, Gemm or MatMul with weights to quantize");
  throw Error("none of the model's layers can be quantized; for {:?}: {}",
              report.floatLayers.back().name, report.floatLayers.back().reason);
}

/// Tries models with some of the layers in float.
class Search {
public:
  Search(const Document &document, const Calibration &calibration, std::span<const Sample> samples,
         Workbench &workbench, const Judge &judge)
      : document(document), calibration(calibration), samples(samples), workbench(workbench),
        judge(judge) {}

  std::vector<OutputError> measure(llvm::ArrayRef<const Layer *> layers) {
    std::string what =
        fmt::format("the model with {} quantized", cli::countOf(layers.size(), "layer"));
    return judge.measure(*workbench.load(quantizeLayers(document, calibration, layers), what),
                         samples, "measuring " + what);
  }

  /// Drops the most sensitive layers until the report's errors are within the limit.
  void meet(double limit, LayerList &layers, Report &report) {
    sortBySensitivity(layers);
    size_t fitting = 0, failing = layers.size();
    double least = worstOf(report.errors);
    while (failing - fitting > 1) {
      size_t count = std::midpoint(fitting, failing);
      std::vector<OutputError> errors = measure(llvm::ArrayRef(layers).take_front(count));
      least = std::min(least, worstOf(errors));
      (worstOf(errors) <= limit ? fitting : failing) = count;
      if (fitting == count)
        report.errors = std::move(errors);
    }
    if (fitting == 0)
      throw Error("--max-error {} cannot be met: even one quantized layer gives an error of {:.2g}",
                  limit, least);
    for (const Layer *layer : llvm::reverse(llvm::drop_begin(layers, fitting)))
      report.floatLayers.push_back({layer->name, "too sensitive for --max-error"});
    layers.resize(fitting);
    llvm::sort(layers, [](const Layer *a, const Layer *b) { return a->node < b->node; });
  }

private:
  /// By the error with that layer alone quantized, on a few of the samples. The least go first.
  void sortBySensitivity(LayerList &layers) {
    constexpr size_t kMaxRuns = 8;
    size_t stride = llvm::divideCeil(samples.size(), kMaxRuns);
    std::vector<Sample> few;
    for (size_t number = 0; number < samples.size(); number += stride)
      few.emplace_back(samples[number]).inputs.emplace_back();
    std::unique_ptr<cli::Session> session = workbench.load(
        quantizeSwitchably(document, calibration, layers), "a model that tries each layer");
    std::map<const Layer *, double> errors;
    for (auto [number, layer] : llvm::enumerate(layers)) {
      workbench.report("trying each layer", number, layers.size());
      auto switches = cli::Tensor::zeros(cli::ElementType::named("bool"), {std::ssize(layers)});
      switches.set(number, 1);
      for (Sample &sample : few)
        sample.inputs.back() = switches;
      errors[layer] = worstOf(judge.measure(*session, few, "", stride));
    }
    workbench.report("trying each layer", layers.size(), layers.size());
    llvm::stable_sort(layers, [&](auto *a, auto *b) { return errors[a] < errors[b]; });
  }

  const Document &document;
  const Calibration &calibration;
  std::span<const Sample> samples;
  Workbench &workbench;
  const Judge &judge;
};

} // namespace

std::optional<std::string> checkOptions(const Options &options, const RunOptions &run) {
  try {
    if (Method(options).format != Format::Int4 && run.samples.empty())
      return "int8 and fp8 need samples of the model's inputs: .npy, .npz or .pb files, or folders";
  } catch (const std::invalid_argument &error) {
    return error.what();
  }
  if (options.maxError && run.samples.empty())
    return "--max-error needs samples to measure the error on";
  if (options.maxError && !(*options.maxError > 0))
    return "--max-error must be above 0";
  return checkShapeOptions(withPlainSpellings(run.compiler));
}

Report quantize(const ModelSource &model, const fs::path &output, const Options &options,
                const RunOptions &run) {
  if (std::optional<std::string> problem = checkOptions(options, run))
    throw Error("{}", *problem);
  Method method(options);
  Document document(model);
  std::vector<std::string> files;
  for (const fs::path &written : {output, dataFileOf(output)}) {
    files = listSamples(run.samples, written);
    format::refuseToReplace(written, model.path, "the model");
    for (const fs::path &file : document.externalFiles)
      format::refuseToReplace(written, file, "the model's external data");
  }
  format::OutputFile file(output);

  Workbench workbench(model, run);
  workbench.report("looking for layers");
  document.inlineFunctions();
  ValueTypes types = workbench.findTypes(document);
  Layers all = findLayers(document, types, method.format, workbench);
  Report report;
  LayerList layers = chooseLayers(all, options, report);

  Judge judge(workbench, document.outputs().size());
  std::vector<Sample> samples;
  Calibration calibration =
      calibrate(document, std::move(types), layers, method, files, samples, workbench, judge);
  Search search(document, calibration, samples, workbench, judge);
  if (!samples.empty())
    report.errors = search.measure(layers);
  if (options.maxError && worstOf(report.errors) > *options.maxError)
    search.meet(*options.maxError, layers, report);

  for (const Layer *layer : layers)
    report.quantizedLayers.push_back(layer->name);
  report.runs = samples.size();
  report.bytes = save(quantizeLayers(document, calibration, layers), file, options.externalData);
  return report;
}

} // namespace onnxc::quantize
