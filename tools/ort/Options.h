// The provider's options, which reach it as text among the session's.
#pragma once

#include "compiler/Compile.h"
#include "tools/ort/Status.h"

namespace onnx {
class GraphProto;
}

namespace onnxc::ort {

struct Options {
  /// Throws for one that is unknown or wrong. `gpu` is the session's, or -1 if it has none.
  Options(Ort::ConstSessionOptions session, int gpu);

  /// Throws unless the main graph can be compiled with them: there is a target, and it has each
  /// input and dimension that they name.
  void checkAgainst(Ort::ConstGraph graph) const;
  /// Without what is about other parts of the model.
  CompileOptions forPart(const onnx::GraphProto &part) const;

  CompileOptions compiler;
  int gpu;
  /// The caller's own, on which every run goes.
  std::optional<void *> stream;

  /// ONNX Runtime's own options for writing an EPContext model.
  bool writesContext, embedsContext;
  std::filesystem::path contextPath;
};

} // namespace onnxc::ort
