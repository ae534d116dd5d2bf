#include "tools/onnxc/Commands.h"
#include "tools/onnxc/Terminal.h"

#include <cmath>
#include <map>

namespace onnxc::cli {

static llvm::json::Value toJson(const quantize::Report &report) {
  llvm::json::Array floatLayers, errors;
  for (const quantize::FloatLayer &layer : report.floatLayers)
    floatLayers.push_back(
        llvm::json::Object{{"name", jsonText(layer.name)}, {"reason", layer.reason}});
  for (const quantize::OutputError &output : report.errors)
    errors.push_back(llvm::json::Object{
        {"name", jsonText(output.name)},
        {"error", std::isfinite(output.error) ? std::optional(output.error) : std::nullopt}});
  return llvm::json::Object{{"quantized_layers", jsonTexts(report.quantizedLayers)},
                            {"float_layers", std::move(floatLayers)},
                            {"outputs", std::move(errors)},
                            {"runs", report.runs},
                            {"bytes", report.bytes}};
}

static void print(const quantize::Report &report) {
  printLine("{} of {} quantized", report.quantizedLayers.size(),
            countOf(report.quantizedLayers.size() + report.floatLayers.size(), "layer"));
  std::map<std::string, std::vector<std::string>> byReason;
  for (const quantize::FloatLayer &layer : report.floatLayers)
    byReason[layer.reason].push_back(layer.name);
  for (const auto &[reason, names] : byReason)
    printLine("  left as is, {}: {}", reason, formatNames(names));
  if (report.errors.empty())
    return printLine("without samples, the error is not measured");

  constexpr size_t kMaxOutputs = 8;
  std::vector<quantize::OutputError> errors = report.errors;
  llvm::stable_sort(errors, [](auto &a, auto &b) { return a.error > b.error; });
  printLine("error against the float model, over {}:", countOf(report.runs, "run"));
  for (auto [rank, output] : llvm::enumerate(errors))
    if (rank < kMaxOutputs || output.name == report.errors[0].name)
      printLine("  {:?}: {:.2g}", output.name, output.error);
  if (errors.size() > kMaxOutputs + 1)
    printLine("  and at most {:.2g} for the others", errors[kMaxOutputs].error);
}

ExitStatus QuantizeCommand::execute() {
  if (std::optional<std::string> problem = quantize::checkOptions(options, run)) {
    message("error: {}", *problem);
    return WrongUsage;
  }
  quantize::RunOptions shown = run;
  if (!quiet)
    shown.progress = makeProgressBar();
  quantize::Report report = quantize::quantize(model, output, options, shown);
  if (!quiet)
    message("wrote {}: {}", output.string(), formatBytes(report.bytes));
  if (json)
    printJson(toJson(report));
  else
    print(report);
  return Success;
}

} // namespace onnxc::cli
