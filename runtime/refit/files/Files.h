// The files that weights come in. They are mapped, and copied only where they must be. The runtime
// reads them itself, since it links neither protobuf nor LLVM. Everything here throws
// format::Error.
#pragma once

#include "runtime/format/Container.h"
#include "runtime/refit/Tensor.h"

#include <fmt/format.h>
#include <map>
#include <set>

namespace onnxc::refit {

struct WeightsFile {
  std::vector<Tensor> tensors;
  /// Itself, and then any external data.
  std::vector<std::filesystem::path> paths;
  /// Of an ONNX file that has nodes.
  std::optional<uint64_t> graphDigest;
};

/// Goes by the contents, whatever the file is called. A folder stands for the adapter in it.
WeightsFile readWeights(const std::filesystem::path &path);

/// How an initializer relates to a checkpoint. model.fbs explains these, as NamedWeight's.
struct Origin {
  std::string layer, tiedTo, foldedInto;
  bool isFolded = false;
  uint64_t unprovedDigest = 0;
  std::set<std::string> otherNames;
};

/// What the compiler records of an ONNX file.
struct OnnxOutline {
  uint64_t digest = 0;
  std::map<std::string, Origin> origins;
};
OnnxOutline outlineOnnx(Bytes bytes, const std::filesystem::path &path);

WeightsFile readOnnx(const format::MappedFile &file, const std::filesystem::path &path);
std::vector<Tensor> readSafetensors(const format::MappedFile &file);
std::vector<Tensor> readNpz(const format::MappedFile &file);

// For those readers.

template <typename... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> message, Arguments &&...arguments) {
  throw format::Error(fmt::format(message, std::forward<Arguments>(arguments)...));
}

inline std::string_view textOf(Bytes bytes) {
  return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
}

/// These two refuse to read past the end.
Bytes partOf(Bytes bytes, uint64_t offset, uint64_t length);
uint64_t numberAt(Bytes bytes, uint64_t offset, uint64_t width);

/// Refuses unless it has the bytes that its type and shape call for.
void checkByteCount(const Tensor &tensor);

} // namespace onnxc::refit
