// Writes the weights, and records how each was made for a refit.
#pragma once

#include "compiler/Options.h"
#include "ir/graph/Weights.h"
#include "runtime/format/Container.h"

#include <unordered_map>

namespace onnxc::artifact {

class Recipes {
public:
  /// Gives its offset in the weights section.
  int64_t pack(const graph::Constant &constant, format::Writer &file);

  /// Once, after all weights.
  std::unique_ptr<format::RefittingT> finish(const graph::WeightLedger &ledger,
                                             const ModelSource &source, format::Writer &file);

private:
  uint32_t add(const graph::Constant &constant);
  void keepVectors(format::Writer &file);

  format::RefittingT made;
  /// For each recipe.
  std::vector<graph::Constant> constants;
  /// By the constants' identities.
  std::unordered_map<uint64_t, uint32_t> numbers;
};

} // namespace onnxc::artifact
