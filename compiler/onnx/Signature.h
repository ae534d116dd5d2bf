// The model's inputs, once --dim, --shape and --bind have had their say.
#pragma once

#include "compiler/Compile.h"
#include "compiler/onnx/model/Model.h"
#include "ir/graph/GraphOps.h"
#include "ir/graph/Sizes.h"

namespace onnxc::importer {

struct Signature {
  /// What the compiled model takes: neither initializers nor bound inputs.
  std::vector<std::string> names;
  llvm::SmallVector<mlir::Type> types;
  /// A sequence or optional has a scalar in `types`, which stands for nothing.
  std::vector<const InputDef *> inputs;
  graph::Sizes sizes;
  std::vector<TensorDef> bound;
};

/// An unnamed dimension gets a symbol such as "x.0". Throws ImportError.
Signature resolveSignature(const GraphDef &graph, const CompileOptions &options,
                           mlir::MLIRContext *context);

} // namespace onnxc::importer
