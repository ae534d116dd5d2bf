#include "tools/onnxc/Inputs.h"
#include "tools/onnxc/Session.h"
#include "tools/onnxc/Terminal.h"
#include "tools/onnxc/tensors/Files.h"

namespace onnxc::cli {

ExitStatus RunCommand::execute() const {
  Session session(model);
  session.bind(readInputs(session.inputs(), inputs));
  session.run();

  std::error_code error;
  std::filesystem::create_directories(output, error);
  if (error)
    throw Error("cannot create the folder {}: {}", output.string(), error.message());
  for (auto [index, tensor] : llvm::enumerate(session.downloadOutputs())) {
    std::filesystem::path path = output / fmt::format("output_{}.{}", index, format);
    writeTensor(path, tensor);
    message("wrote {}: {:?}, {}", path.string(), tensor.name, tensor.describe());
  }
  return Success;
}

} // namespace onnxc::cli
