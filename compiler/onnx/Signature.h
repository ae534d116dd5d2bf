// The model's inputs, once --dim, --shape and --bind have had their say.
#pragma once

#include "compiler/Options.h"
#include "compiler/onnx/model/Model.h"
#include "ir/graph/GraphOps.h"
#include "ir/graph/Sizes.h"

namespace onnxc::importer {

/// The symbols of two or more dimensions that the model gives one name.
struct Namesakes {
  graph::Shape symbols;
  /// False for a name that says nothing of their sizes.
  bool isHint;
};

struct Signature {
  /// What the compiled model takes: neither initializers nor bound inputs.
  std::vector<std::string> names;
  llvm::SmallVector<mlir::Type> types;
  /// A sequence or optional has a scalar in `types`, which stands for nothing.
  std::vector<const InputDef *> inputs;
  graph::Sizes sizes;
  std::vector<TensorDef> bound;
  std::vector<Namesakes> namesakes;
};

/// An unnamed dimension gets a symbol such as "x.0", and a later one with the name "n" gets
/// "n@x.0", unless `equal` gives it another. Throws ImportError.
Signature resolveSignature(const GraphDef &graph, const CompileOptions &options,
                           const sym::Substitution &equal, mlir::MLIRContext *context);

} // namespace onnxc::importer
