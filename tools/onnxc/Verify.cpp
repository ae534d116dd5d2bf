#include "tools/onnxc/Inputs.h"
#include "tools/onnxc/Session.h"
#include "tools/onnxc/Terminal.h"
#include "tools/onnxc/tensors/Compare.h"

namespace onnxc::cli {
namespace {

namespace fs = std::filesystem;

struct Outcome {
  std::string dataSet;
  size_t index;
  std::string name;
  Comparison comparison;

  bool passed() const { return comparison.problem.empty(); }
};

std::vector<fs::path> findDataSets(const fs::path &folder) {
  std::error_code error;
  fs::directory_iterator entries(folder, error);
  if (error)
    throw Error("cannot read the folder {}: {}", folder.string(), error.message());
  std::vector<fs::path> dataSets;
  for (const fs::directory_entry &entry : entries)
    if (entry.is_directory() && entry.path().filename().string().starts_with("test_data_set_"))
      dataSets.push_back(entry.path());
  llvm::sort(dataSets, [](const fs::path &a, const fs::path &b) {
    return llvm::StringRef(a.native()).compare_numeric(b.native()) < 0;
  });
  return dataSets.empty() ? std::vector{folder} : dataSets;
}

Tolerance chooseTolerance(const VerifyCommand &command, const fs::path &model) {
  if (command.rtol || command.atol)
    return {.elementwise = {{command.rtol.value_or(1e-3), command.atol.value_or(1e-7)}}};
  if (command.tolerance)
    return {*command.tolerance};
  return {defaultTolerance(precisionOf(model))};
}

/// --io narrows float32 outputs, and .npy stores bfloat16 as float32.
bool typesAgree(const Tensor &got, const Tensor &expected) {
  return got.type == expected.type ||
         (got.type->isFloat() && got.type->bytes() == 2 && expected.type->name == "float32");
}

void checkDataSet(Session &session, const fs::path &dataSet, const Tolerance &tolerance,
                  std::vector<Outcome> &outcomes) {
  std::vector<Tensor> expected = readNumbered(dataSet, "output");
  if (expected.empty())
    throw Error("{} has no test_data_set_* folder, and no output_0.pb", dataSet.string());
  if (expected.size() != session.info().num_outputs)
    throw Error("{} has {}, but the model has {}", dataSet.string(),
                countOf(expected.size(), "output"), session.info().num_outputs);
  session.bind(readTestInputs(session.inputs(), dataSet));
  session.run();
  for (auto [index, got, want] : llvm::enumerate(session.downloadOutputs(), expected)) {
    Comparison comparison = {
        .problem = fmt::format("its type is {} and should be {}", got.type->name, want.type->name)};
    if (typesAgree(got, want))
      comparison = compare(got, want, tolerance);
    outcomes.push_back({dataSet.string(), index, got.name, comparison});
  }
}

llvm::json::Value toJson(const Outcome &outcome) {
  llvm::json::Object object{{"data_set", jsonText(outcome.dataSet)},
                            {"index", outcome.index},
                            {"name", jsonText(outcome.name)},
                            {"passed", outcome.passed()}};
  if (auto error = outcome.comparison.relativeError; error && std::isfinite(*error))
    object["relative_error"] = *error;
  if (!outcome.passed())
    object["problem"] = outcome.comparison.problem;
  return object;
}

std::string describe(const Outcome &outcome) {
  std::string text =
      fmt::format("{}: output {} {:?}", outcome.dataSet, outcome.index, outcome.name);
  if (auto error = outcome.comparison.relativeError)
    text += fmt::format(": relative error {:.2g}", *error);
  return outcome.passed() ? text : text + ": " + outcome.comparison.problem;
}

} // namespace

double defaultTolerance(std::string_view precision) {
  return precision == "f32" ? 1e-4 : precision == "bf16" ? 5e-2 : 1e-2;
}

ExitStatus VerifyCommand::execute() const {
  std::vector<std::string> pairs = {model.path, folder};
  llvm::append_range(pairs, others);
  std::vector<Outcome> outcomes;
  std::string target = "no device";
  for (size_t first = 0; first < pairs.size(); first += 2) {
    try {
      std::vector<fs::path> dataSets = findDataSets(pairs[first + 1]);
      Session session({pairs[first], model.device, model.seed});
      target = session.info().target;
      for (const fs::path &dataSet : dataSets)
        checkDataSet(session, dataSet, chooseTolerance(*this, pairs[first]), outcomes);
    } catch (const Error &error) {
      if (others.empty())
        throw;
      outcomes.push_back({pairs[first + 1], 0, "", {.problem = error.what()}});
    }
  }

  size_t passed = llvm::count_if(outcomes, std::mem_fn(&Outcome::passed));
  if (json)
    printJson(
        llvm::json::Object{{"passed", passed == outcomes.size()},
                           {"outputs", llvm::json::Array(llvm::map_range(outcomes, toJson))}});
  for (const Outcome &outcome : outcomes) {
    if (!outcome.passed())
      message("error: {}", describe(outcome));
    else if (!json)
      printLine("{}", describe(outcome));
  }
  if (!json)
    printLine("{} of {} right on {}", passed, countOf(outcomes.size(), "output"), target);
  return passed == outcomes.size() ? Success : Failure;
}

} // namespace onnxc::cli
