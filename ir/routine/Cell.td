#ifndef ONNXC_ROUTINE_CELL_TD
#define ONNXC_ROUTINE_CELL_TD

include "mlir/IR/EnumAttr.td"

// Tanh and Relu are the plain RNN's.
def Cell : I32EnumAttr<"Cell", "Cell", [
    I32EnumAttrCase<"Lstm", 0, "lstm">, I32EnumAttrCase<"Gru", 1, "gru">,
    I32EnumAttrCase<"Tanh", 2, "tanh">, I32EnumAttrCase<"Relu", 3, "relu">]> {
  let cppNamespace = "::onnxc::routine";
}

#endif
