// The initializers and bound inputs that a refit can replace.
#pragma once

#include "compiler/onnx/model/Model.h"
#include "ir/graph/Weights.h"

#include "llvm/ADT/DenseMap.h"

namespace onnxc::importer {

class NamedWeights {
public:
  /// Warns of an input that its initializer turns into a weight. `earlier` is null, or the ledger
  /// of another import of this model, which it goes on with.
  NamedWeights(const GraphDef &graph, llvm::ArrayRef<TensorDef> bound, bool refittable,
               mlir::MLIRContext *context, std::shared_ptr<graph::WeightLedger> earlier);

  /// Nothing if its name is not its alone.
  std::optional<graph::Constant> constantOf(const TensorDef &tensor) const;

  const std::shared_ptr<graph::WeightLedger> ledger;

private:
  struct Entry {
    size_t number;
    bool isOpaque;
  };
  void add(const TensorDef &tensor, bool isBound, bool isOpaque);

  mlir::MLIRContext *context;
  llvm::DenseMap<const TensorDef *, Entry> entries;
};

} // namespace onnxc::importer
