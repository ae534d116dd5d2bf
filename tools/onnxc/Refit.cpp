#include "runtime/refit/Refit.h"

#include "runtime/format/OutputFile.h"
#include "tools/onnxc/Commands.h"
#include "tools/onnxc/Terminal.h"

#include <fmt/ranges.h>

namespace onnxc::cli {

/// How a checkpoint has it, if not plainly under its own name.
static std::string remarkOn(const format::NamedWeightT &weight) {
  if (!weight.layer.empty())
    return weight.layer + ".weight, transposed" + (weight.unproved_digest ? " (not proved)" : "");
  return weight.unproved_digest ? "(not proved)"
                                : fmt::to_string(fmt::join(weight.other_names, ", "));
}

static void listWeights(const format::RefittingT &refitting) {
  std::vector<bool> isFixed(refitting.weights.size());
  for (const auto &assumption : refitting.assumptions)
    if (const format::RecipeT &recipe = *refitting.recipes[assumption->recipe];
        assumption->kind == format::AssumptionKind::Unchanged &&
        recipe.op == format::RecipeOp::Source)
      isFixed[recipe.numbers[0]] = true;
  std::vector<std::vector<std::string>> rows;
  for (auto [number, weight] : llvm::enumerate(refitting.weights))
    rows.push_back({weight->name, fmt::format("{}{}", format::nameOf(weight->type), weight->shape),
                    isFixed[number] ? "compiled in" : remarkOn(*weight)});
  printTable(rows);
}

ExitStatus RefitCommand::execute() const {
  if (!list && (weights.empty() || output.empty())) {
    message("error: name the new weights and -o NEW.bin, or else --list");
    return WrongUsage;
  }
  format::Reader file(model);
  refit::Refit refit(file, [&](uint64_t offset, std::span<std::byte> to) {
    std::ranges::copy(file.weights().subspan(offset, to.size()), to.begin());
  });
  if (list) {
    listWeights(*file.model().refitting);
    return Success;
  }
  for (const std::filesystem::path &path : weights)
    refit.addFile(path);
  for (const std::filesystem::path &path : refit.files)
    format::refuseToReplace(output, path, "a file of weights");
  refit::write(output, file, refit);
  if (!quiet)
    message("wrote {}, with new values for {} of {}", output.string(), refit.countGiven(),
            countOf(refit.countAll(), "weight"));
  return Success;
}

} // namespace onnxc::cli
