// Weights in files beside the model.
#pragma once

#include "compiler/onnx/model/Model.h"

namespace llvm {
class MemoryBuffer;
}

namespace onnxc::importer {

class ExternalData {
public:
  /// The path is empty for a model that came as bytes.
  explicit ExternalData(std::filesystem::path model) : model(std::move(model)) {}

  /// Points `tensor` into a mapped file. `fields` are the TensorProto's `external_data`.
  void attach(TensorDef &tensor, const std::map<std::string, std::string> &fields);
  /// The files that it has mapped.
  std::vector<std::filesystem::path> paths;

private:
  std::shared_ptr<const llvm::MemoryBuffer> map(const std::string &location,
                                                const std::string &tensor);

  std::filesystem::path model;
  std::map<std::string, std::shared_ptr<const llvm::MemoryBuffer>> files;
};

} // namespace onnxc::importer
