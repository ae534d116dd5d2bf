// The public face of Node, which keeps the importer's own headers out of the installed ones.
#include "compiler/Extensions.h"
#include "compiler/onnx/Node.h"

namespace onnxc {
using graph::Tensor;
using importer::Ints;
using llvm::StringRef;

int OperatorCall::version() const { return node.version(); }
size_t OperatorCall::numInputs() const { return node.numInputs(); }
bool OperatorCall::hasInput(size_t index) const { return node.hasInput(index); }
Tensor OperatorCall::input(size_t index) const { return node.input(index); }
Ints OperatorCall::intsInput(size_t index) const { return node.intsInput(index); }

int64_t OperatorCall::intAttr(StringRef name, std::optional<int64_t> ifAbsent) {
  return node.intAttr(name, ifAbsent);
}
float OperatorCall::floatAttr(StringRef name, std::optional<float> ifAbsent) {
  return node.floatAttr(name, ifAbsent);
}
std::string OperatorCall::stringAttr(StringRef name, std::optional<std::string> ifAbsent) {
  return node.stringAttr(name, std::move(ifAbsent));
}
Ints OperatorCall::intsAttr(StringRef name, std::optional<Ints> ifAbsent) {
  return node.intsAttr(name, std::move(ifAbsent));
}
std::vector<float> OperatorCall::floatsAttr(StringRef name,
                                            std::optional<std::vector<float>> ifAbsent) {
  return node.floatsAttr(name, std::move(ifAbsent));
}
Tensor OperatorCall::tensorAttr(StringRef name) { return node.tensorAttr(name); }

void OperatorCall::setOutput(size_t index, Tensor value) { node.setOutput(index, value); }

} // namespace onnxc
