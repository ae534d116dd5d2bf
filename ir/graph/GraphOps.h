#pragma once

#include "ir/graph/Constant.h"
#include "ir/symbolic/Expr.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace onnxc::graph::detail {
struct TensorTypeStorage;
struct ExprsAttrStorage;
} // namespace onnxc::graph::detail

#include "ir/graph/GraphOpsDialect.h.inc"
#include "ir/graph/GraphOpsEnums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/graph/GraphOpsTypes.h.inc"
#define GET_ATTRDEF_CLASSES
#include "ir/graph/GraphOpsAttrs.h.inc"
#define GET_OP_CLASSES
#include "ir/graph/GraphOpsOps.h.inc"

namespace onnxc::graph {

using Shape = llvm::SmallVector<sym::Expr, 4>;

/// On a function's arguments and results.
constexpr llvm::StringLiteral kNameAttr = "graph.name";
/// On the module: a [name, operator] pair of strings for each of the model's nodes, in order.
constexpr llvm::StringLiteral kNodesAttr = "graph.nodes";

inline TensorType typeOf(mlir::Value value) { return mlir::cast<TensorType>(value.getType()); }

/// The one function of a module of graph or plan ops.
mlir::func::FuncOp functionIn(mlir::ModuleOp module);

/// Of an element in memory.
int64_t byteWidth(mlir::Type element);
/// f16 or bf16.
bool isNarrowFloat(mlir::Type element);
/// How many operands it takes.
unsigned arityOf(ScalarFn fn);
/// Whether it gives i1, whatever its operands' type.
bool isPredicate(ScalarFn fn);
/// Whether a kernel whose results are narrow may compute it with fewer digits.
bool hasApproximateForm(ScalarFn fn);

/// What a reduction of no elements gives, as a constant of rank 0.
Constant identityOf(Combiner combiner, mlir::Type element);

/// Of a matmul or convolution of bytes. Nothing for any other op, or for null.
std::optional<Factors> codesOf(mlir::Operation *op);
/// The type in which products of such codes are summed.
mlir::Type sumTypeOf(Factors codes, mlir::MLIRContext *context);

/// The ONNX nodes that a location names, each once. A node is a NameLoc, and several a FusedLoc.
llvm::SmallVector<llvm::StringRef> nodeNames(mlir::Location location);

/// The value, if a graph.constant defines it.
std::optional<Constant> constantOf(mlir::Value value);
/// The one value of all elements, looking through broadcasts, reshapes, transposes and converts.
/// It is a constant of rank 0, whose type is wider than `value`'s if a convert lies between.
std::optional<Constant> splatOf(mlir::Value value);

/// For the dialects' syntax: an integer, a bare name or a string.
mlir::ParseResult parseExpr(mlir::AsmParser &parser, sym::Expr &expr);
void printExpr(mlir::AsmPrinter &printer, const sym::Expr &expr);

} // namespace onnxc::graph
