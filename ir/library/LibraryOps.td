// Calls of vendor libraries, on graph tensors. Layouts and strides are settled later.
#ifndef ONNXC_LIBRARY_OPS_TD
#define ONNXC_LIBRARY_OPS_TD

include "ir/graph/GraphBase.td"

def Library_Dialect : Dialect {
  let name = "library";
  let cppNamespace = "::onnxc::library";
  let dependentDialects = ["::onnxc::graph::GraphDialect"];
}

def Library_CallInterface : OpInterface<"LibraryCall"> {
  let cppNamespace = "::onnxc::library";
  let methods = [
    InterfaceMethod<"As in `--disable`, such as cudnn.conv", "::llvm::StringRef", "getKind">,
    InterfaceMethod<[{
      Builds the same result from the op's operands with graph primitives: one convolution, matmul
      or attention, and index maps and elementwise ops around it.
    }], "::mlir::Value", "expand", (ins "::onnxc::graph::Builder &":$builder)>,
  ];
}

// What a call computes, whatever is fused into it. Guards are written against these three.
class Library_Computation<string name> : OpInterface<name, [Library_CallInterface]> {
  let cppNamespace = "::onnxc::library";
}
class Library_Operand<string getter> : InterfaceMethod<"", "::mlir::Value", getter>;

def Library_Convolution : Library_Computation<"Convolution"> {
  let methods = [
    Library_Operand<"getInput">, Library_Operand<"getWeight">,
    InterfaceMethod<"", "::onnxc::graph::ConvGeometry", "getGeometry">,
  ];
}
def Library_Matmul : Library_Computation<"Matmul"> {
  let methods = [Library_Operand<"getLhs">, Library_Operand<"getRhs">];
}
def Library_Attention : Library_Computation<"Attention"> {
  let methods = [Library_Operand<"getQuery">, Library_Operand<"getKey">, Library_Operand<"getValue">];
}

class Library_Op<string mnemonic, list<Trait> traits = []> : Op<Library_Dialect, mnemonic,
    !listconcat(traits, [Pure, DeclareOpInterfaceMethods<Library_CallInterface>])> {
  let results = (outs Graph_Tensor:$result);
  let hasVerifier = 1;
  string signature = " attr-dict `:` functional-type(operands, results)";
  string epilogue = " (`residual` $residual^)? (`bias` $bias^)? `activation` $activation";
}

def Library_ConvOp : Library_Op<"conv", [AttrSizedOperandSegments, Library_Convolution]> {
  let summary = "activation(graph.conv + residual + bias). The bias has rank 1";
  let arguments = (ins Graph_Tensor:$input, Graph_Tensor:$weight, Optional<Graph_Tensor>:$residual,
                       Optional<Graph_Tensor>:$bias, Activation:$activation,
                       DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations, Graph_ExprsAttr:$low,
                       Graph_ExprsAttr:$high, I64Attr:$groups, UnitAttr:$transposed);
  let assemblyFormat = "(`transposed` $transposed^)? $input `,` $weight" # epilogue #
      " `strides` $strides `dilations` $dilations `low` $low `high` $high `groups` $groups" # signature;
  let extraClassDeclaration = "graph::ConvGeometry getGeometry();";
}

def Library_MatmulOp : Library_Op<"matmul", [AttrSizedOperandSegments, Library_Matmul]> {
  let summary = "activation(graph.matmul + residual + bias). The bias has rank 1";
  let arguments = (ins Graph_Tensor:$lhs, Graph_Tensor:$rhs, Optional<Graph_Tensor>:$residual,
                       Optional<Graph_Tensor>:$bias, Activation:$activation);
  let assemblyFormat = "$lhs `,` $rhs" # epilogue # signature;
}

def Library_AttentionOp : Library_Op<"attention", [Library_Attention]> {
  let summary = "graph.attention. The bias has rank 4, and size 1 where it is broadcast";
  let arguments = (ins Graph_Tensor:$query, Graph_Tensor:$key, Graph_Tensor:$value,
                       Optional<Graph_Tensor>:$bias, F32Attr:$scale, UnitAttr:$nanIsZero);
  let assemblyFormat = "$query `,` $key `,` $value (`bias` $bias^)? `scale` $scale" # signature;
}

#endif
