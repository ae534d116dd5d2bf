#include "runtime/format/Temporary.h"
#include "tools/onnxc/Commands.h"
#include "tools/onnxc/Inputs.h"
#include "tools/onnxc/Reference.h"
#include "tools/onnxc/Terminal.h"
#include "tools/onnxc/tensors/Compare.h"

#include <llvm/Support/FileSystem.h>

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

/// Runs one model.bin, and adds what it finds to the outcomes.
class Checker {
public:
  Checker(const VerifyCommand &command, const fs::path &model, std::vector<Outcome> &outcomes)
      : session({model, command.model.device, command.model.seed}), model(model),
        tolerance(chooseTolerance(command, model)), outcomes(outcomes) {}

  void checkDataSet(const fs::path &dataSet) {
    std::vector<Tensor> expected = readNumbered(dataSet, "output");
    if (expected.empty())
      throw Error("{} has no test_data_set_* folder, and no output_0.pb", dataSet.string());
    check(dataSet, readTestInputs(session.inputs(), dataSet), expected);
  }

  void checkWithOnnxRuntime(const CompileCommand &source, std::vector<Tensor> inputs) {
    if (!source.quiet)
      message("comparing with ONNX Runtime on {}", describeInputs(session.inputs(), inputs));
    for (auto [info, tensor] : llvm::zip_equal(session.inputs(), inputs))
      tensor.name = info.name;
    for (const CompileOptions::Binding &bound : source.options.bindings)
      inputs
          .emplace_back(
              Tensor::unpack(*ElementType::ofOnnx(bound.elementType), bound.shape, bound.bytes))
          .name = bound.input;
    check(source.model, std::span(inputs).first(session.inputs().size()),
          runOnnxRuntime(source.model, inputs));
  }

  Session session;

private:
  void check(const std::string &source, std::span<const Tensor> inputs,
             std::span<const Tensor> expected) {
    if (expected.size() != session.info().num_outputs)
      throw Error("{} has {}, but the model has {}", source, countOf(expected.size(), "output"),
                  session.info().num_outputs);
    session.bind(inputs);
    session.run();
    for (auto [index, got, want] : llvm::enumerate(session.downloadOutputs(), expected)) {
      Comparison comparison = {.problem = fmt::format("its type is {} and should be {}",
                                                      got.type->name, want.type->name)};
      if (typesAgree(got, want))
        comparison = compare(got, want, tolerance);
      if (!comparison.problem.empty() && !comparison.relativeError && !hasWarned)
        hasWarned = pointToOverflow(model, inputs, got);
      outcomes.push_back({source, index, got.name, comparison});
    }
  }

  fs::path model;
  Tolerance tolerance;
  std::vector<Outcome> &outcomes;
  bool hasWarned = false;
};

/// These two give the target that ran.
std::string checkCompiled(const VerifyCommand &command, std::vector<Outcome> &outcomes) {
  std::vector<std::string> pairs = {command.model.path};
  llvm::append_range(pairs, command.files);
  std::string target = "no device";
  for (size_t first = 0; first < pairs.size(); first += 2) {
    try {
      std::vector<fs::path> dataSets = findDataSets(pairs[first + 1]);
      Checker checker(command, pairs[first], outcomes);
      target = checker.session.info().target;
      for (const fs::path &dataSet : dataSets)
        checker.checkDataSet(dataSet);
    } catch (const Error &error) {
      if (pairs.size() == 2)
        throw;
      outcomes.push_back({pairs[first + 1], 0, "", {.problem = error.what()}});
    }
  }
  return target;
}

std::string checkSource(const VerifyCommand &command, std::vector<Outcome> &outcomes) {
  Checker checker(command, command.model.path, outcomes);
  InputInfos infos = checker.session.inputs();
  if (command.files.size() == 1 && llvm::sys::fs::is_directory(command.files[0])) {
    for (const fs::path &dataSet : findDataSets(command.files[0]))
      if (fs::exists(dataSet / "output_0.pb") || fs::exists(dataSet / "output_0.npy"))
        checker.checkDataSet(dataSet);
      else
        checker.checkWithOnnxRuntime(command.compiler, readTestInputs(infos, dataSet));
  } else {
    checker.checkWithOnnxRuntime(command.compiler, command.files.empty()
                                                       ? inventInputs(infos, command.model.seed)
                                                       : readInputs(infos, command.files));
  }
  return checker.session.info().target;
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

ExitStatus VerifyCommand::execute() {
  std::vector<Outcome> outcomes;
  std::string target;
  if (isOnnxFile(model.path)) {
    format::TemporaryFolder scratch;
    if (ExitStatus status = compiler.prepareToRun(model, scratch.path()); status != Success)
      return status;
    target = checkSource(*this, outcomes);
  } else {
    target = checkCompiled(*this, outcomes);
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
