#include "runtime/format/OutputFile.h"
#include "tools/onnxc/Inputs.h"
#include "tools/onnxc/Session.h"
#include "tools/onnxc/Terminal.h"
#include "tools/onnxc/tensors/Files.h"

namespace onnxc::cli {

ExitStatus RunCommand::execute() const {
  Session session(model);
  auto pathOf = [&](size_t index) { return output / fmt::format("output_{}.{}", index, format); };
  {
    std::vector<Tensor> given = readInputs(session.inputs(), inputs);
    for (size_t index : llvm::seq(session.info().num_outputs)) {
      onnxc::format::refuseToReplace(pathOf(index), model.path, "the model");
      for (const Tensor &tensor : given)
        onnxc::format::refuseToReplace(pathOf(index), tensor.file, "an input");
    }
    session.bind(given);
  }
  session.run();

  std::error_code error;
  std::filesystem::create_directories(output, error);
  if (error)
    throw Error("cannot create the folder {}: {}", output.string(), error.message());
  for (auto [index, tensor] : llvm::enumerate(session.downloadOutputs())) {
    std::filesystem::path path = pathOf(index);
    writeTensor(path, tensor);
    message("wrote {}: {:?}, {}", path.string(), tensor.name, tensor.describe());
  }
  return Success;
}

} // namespace onnxc::cli
