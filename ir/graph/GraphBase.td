#ifndef ONNXC_GRAPH_BASE_TD
#define ONNXC_GRAPH_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "ir/graph/Enums.td"

def Graph_Dialect : Dialect {
  let name = "graph";
  let cppNamespace = "::onnxc::graph";
  let summary = "Tensor primitives whose sizes are expressions over symbols";
  let useDefaultTypePrinterParser = 1;
  let extraClassDeclaration = [{
    ::mlir::Attribute parseAttribute(::mlir::DialectAsmParser &parser, ::mlir::Type type) const override;
    void printAttribute(::mlir::Attribute attribute, ::mlir::DialectAsmPrinter &printer) const override;
  }];
  let dependentDialects = ["::mlir::func::FuncDialect"];
}

// An expression is written as an integer, a bare name or a string: <[n, 3, "h/2 + 1"], f16>.
// Elements are i1, i8 to i64 (signed), ui8 to ui64, f16, bf16, f32 or f64.
def Graph_Tensor : TypeDef<Graph_Dialect, "Tensor"> {
  let mnemonic = "tensor";
  let parameters = (ins ArrayRefParameter<"::onnxc::sym::Expr">:$shape, "::mlir::Type":$elementType);
  let genStorageClass = 0;
  let builders = [TypeBuilderWithInferredContext<
      (ins "::llvm::ArrayRef<::onnxc::sym::Expr>":$shape, "::mlir::Type":$elementType),
      [{ return $_get(elementType.getContext(), shape, elementType); }]>];
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    int64_t getRank() const { return static_cast<int64_t>(getShape().size()); }
    /// A negative axis counts from the end.
    const sym::Expr &getDim(int64_t axis) const { return getShape()[axis < 0 ? axis + getRank() : axis]; }
    sym::Expr getNumElements() const;
    std::optional<::llvm::SmallVector<int64_t>> getStaticShape() const;
  }];
}

class Graph_Attr<string name, string attrMnemonic, dag params> : AttrDef<Graph_Dialect, name> {
  let mnemonic = attrMnemonic;
  let parameters = params;
  let hasCustomAssemblyFormat = 1;
}
// Within an op's syntax these are written bare: "n + 1", [1, n], "n <= 32". Elsewhere they are
// wrapped: #graph.cond<"n <= 32">.
def Graph_ExprAttr : Graph_Attr<"Expr", "expr", (ins "::onnxc::sym::Expr":$value)> {
  let returnType = "::onnxc::sym::Expr";
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall = "::onnxc::graph::ExprAttr::get($_builder.getContext(), $0)";
}
def Graph_ExprsAttr : Graph_Attr<"Exprs", "exprs", (ins ArrayRefParameter<"::onnxc::sym::Expr">:$value)> {
  let genStorageClass = 0;
  let returnType = "::llvm::ArrayRef<::onnxc::sym::Expr>";
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall = "::onnxc::graph::ExprsAttr::get($_builder.getContext(), $0)";
}
def Graph_CondAttr : Graph_Attr<"Cond", "cond", (ins "::onnxc::sym::Cond":$value)> {
  let returnType = "::onnxc::sym::Cond";
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall = "::onnxc::graph::CondAttr::get($_builder.getContext(), $0)";
}
def Graph_ConstantAttr : Graph_Attr<"Constant", "constant", (ins "::onnxc::graph::Constant":$value)> {
  let returnType = "::onnxc::graph::Constant";
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall = "::onnxc::graph::ConstantAttr::get($_builder.getContext(), $0)";
}

#endif
