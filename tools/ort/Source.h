// A group of nodes as a model of its own, and what the compiler makes of it.
#pragma once

#include "runtime/format/Temporary.h"
#include "tools/ort/Options.h"

#include <onnx/onnx_pb.h>

namespace onnxc::ort {

/// A file, and the temporary folder that it lies in, if it does.
struct File {
  /// Empty, in a folder of its own.
  static File temporary();
  static File holding(std::string_view bytes);
  std::string read() const;

  std::filesystem::path path;
  std::shared_ptr<format::TemporaryFolder> folder;
};

struct Source {
  /// Nothing if it fails, and `result` says why.
  std::optional<File> compile(const Options &options, CompileResult &result) const;
  /// Only imports it, which finds most of what the compiler refuses.
  CompileResult import(const Options &options) const;

  /// Whether ONNX Runtime may hand it shapes that its inputs do not declare. It checks neither
  /// those of inner values, nor that dimensions of one name agree.
  bool mayBeContradicted() const;
  /// A copy whose file holds only its own weights.
  Source alone() const;
  /// Makes each initializer a range of this file.
  void moveWeightsTo(File file);

  onnx::ModelProto model;
  File weights;
  bool readsInnerValues = false;
};

/// Adds the bytes to the stream, aligned, and gives their offset.
uint64_t appendWeight(std::ostream &weights, std::string_view bytes);
void locate(onnx::TensorProto &tensor, const File &weights, uint64_t offset, uint64_t length);

/// Without the name of the temporary file.
std::string textOf(const Diagnostic &diagnostic);

} // namespace onnxc::ort
