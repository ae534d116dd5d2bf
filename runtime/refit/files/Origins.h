// What PyTorch's exporters have made of a checkpoint's tensors, as far as an ONNX file shows it.
#pragma once

#include "runtime/refit/files/Protobuf.h"

#include <functional>

namespace onnxc::refit {

struct Export {
  std::string producer, version;
  /// NodeProtos and ValueInfoProtos.
  std::vector<Bytes> nodes, values;
  /// Of the initializers.
  std::map<std::string, std::vector<int64_t>> shapes;
  /// Nothing for a type that no weight can have.
  std::function<std::optional<Tensor>(const std::string &)> read;
};

std::map<std::string, Origin> findOrigins(const Export &exported);

} // namespace onnxc::refit
