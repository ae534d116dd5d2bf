#pragma once

#include "compiler/onnx/model/Model.h"

namespace onnxc::importer {

struct SyntaxError {
  /// The first is 1.
  unsigned line;
  std::string message;
};

/// One function in ONNX's textual syntax.
std::variant<FunctionDef, SyntaxError> parseFunction(const std::string &text);

} // namespace onnxc::importer
