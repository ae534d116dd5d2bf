// State: inputs whose buffers --alias gives to outputs, so that operators may update them in place.
#pragma once

#include "compiler/onnx/model/Model.h"
#include "ir/graph/Builder.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace onnxc::importer {

/// The flag that leaves it to the compiler to find the pairs.
constexpr llvm::StringLiteral kAutoAlias = "auto";

/// The input that OUTPUT=INPUT pairs with this output. A `*` in both names stands for the same
/// text.
std::optional<std::string> aliasedInput(llvm::StringRef output, llvm::StringRef flag);

/// Marks the arguments that the flags may pair with one of the outputs.
void markState(mlir::func::FuncOp function, llvm::ArrayRef<std::string> outputs,
               llvm::ArrayRef<std::string> flags);

/// The input of one bool that the graph's first such If takes as its condition, or null.
const InputDef *findCondition(const GraphDef &graph, llvm::ArrayRef<const InputDef *> inputs);

/// The function, if the value is one of the model's inputs; else null. A flow adds further
/// arguments for what its regions give.
mlir::func::FuncOp functionOfInput(mlir::Value value);

/// Whether it is a marked argument, or a transpose of one.
bool isState(graph::Tensor x);

/// Says of a scatter into state that it writes whole rows, at places that are data along `indexed`
/// and their own along the other axes. Gives the scatter.
graph::Tensor markRowUpdates(graph::Tensor scatter, llvm::ArrayRef<int64_t> indexed);

} // namespace onnxc::importer
