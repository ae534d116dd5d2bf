#include "compiler/onnx/model/FunctionText.h"

#include "compiler/onnx/model/Protos.h"

#include <onnx/defs/parser.h>

namespace onnxc::importer {

std::variant<FunctionDef, SyntaxError> parseFunction(const std::string &text) {
  struct Parser : onnx::OnnxParser {
    using OnnxParser::OnnxParser;
    unsigned line() const { return 1 + llvm::StringRef(start_, next_ - start_).count('\n'); }
  } parser(text.c_str());
  onnx::FunctionProto function;
  try {
    // The cause is the message's last line, after a position that would mislead.
    if (onnx::Common::Status status = parser.Parse(function); !status.IsOK())
      return SyntaxError{parser.line(),
                         llvm::StringRef(status.ErrorMessage()).rtrim().rsplit('\n').second.str()};
  } catch (const std::exception &error) {
    return SyntaxError{parser.line(), std::string("a value cannot be read: ") + error.what()};
  }
  if (!parser.EndOfInput())
    return SyntaxError{parser.line(), "text follows the function"};
  return convertFunction(std::move(function));
}

} // namespace onnxc::importer
