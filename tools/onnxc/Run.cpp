#include "runtime/format/Container.h"
#include "runtime/format/OutputFile.h"
#include "tools/onnxc/Commands.h"
#include "tools/onnxc/Inputs.h"
#include "tools/onnxc/Terminal.h"
#include "tools/onnxc/tensors/Files.h"

#include <cmath>

namespace onnxc::cli {

static bool isFinite(const Tensor &tensor) {
  return !tensor.type->isFloat() || llvm::all_of(llvm::seq(tensor.size()), [&](size_t i) {
    return std::isfinite(tensor.at(i));
  });
}

bool pointToOverflow(const std::filesystem::path &model, std::span<const Tensor> inputs,
                     const Tensor &output) {
  if (isFinite(output) || !llvm::all_of(inputs, isFinite) ||
      format::Reader(model).model().precision != "f16")
    return false;
  message("warning: the output {:?} has NaN or infinity though the inputs are finite, so a value "
          "may be too large for f16\n"
          "  note: compile with --samples FILE..., such as these inputs, to keep it in float32",
          output.name);
  return true;
}

ExitStatus RunCommand::execute() const {
  if (isOnnxFile(model.path))
    throw Error("{0} is an ONNX file; compile it first: onnxc {0} -o model.bin",
                model.path.string());
  Session session(model);
  auto pathOf = [&](size_t index) { return output / fmt::format("output_{}.{}", index, format); };
  std::vector<Tensor> given = readInputs(session.inputs(), inputs);
  for (size_t index : llvm::seq(session.info().num_outputs)) {
    onnxc::format::refuseToReplace(pathOf(index), model.path, "the model");
    for (const Tensor &tensor : given)
      onnxc::format::refuseToReplace(pathOf(index), tensor.file, "an input");
  }
  session.bind(given);
  session.run();

  std::error_code error;
  std::filesystem::create_directories(output, error);
  if (error)
    throw Error("cannot create the folder {}: {}", output.string(), error.message());
  bool hasWarned = false;
  for (auto [index, tensor] : llvm::enumerate(session.downloadOutputs())) {
    std::filesystem::path path = pathOf(index);
    writeTensor(path, tensor);
    message("wrote {}: {:?}, {}", path.string(), tensor.name, tensor.describe());
    hasWarned = hasWarned || pointToOverflow(model.path, given, tensor);
  }
  return Success;
}

} // namespace onnxc::cli
