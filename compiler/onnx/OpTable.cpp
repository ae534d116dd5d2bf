#include "compiler/onnx/OpTable.h"

#include "compiler/onnx/model/Schema.h"

namespace onnxc::importer {

// The families, each with a file in ops/. They are not in the header, so that a new one does not
// recompile the others.
llvm::ArrayRef<OpLowering> activationOps();
llvm::ArrayRef<OpLowering> arithmeticOps();
llvm::ArrayRef<OpLowering> attentionOps();
llvm::ArrayRef<OpLowering> cachedAttentionOps();
llvm::ArrayRef<OpLowering> controlOps();
llvm::ArrayRef<OpLowering> convolutionOps();
llvm::ArrayRef<OpLowering> einsumOps();
llvm::ArrayRef<OpLowering> expertOps();
llvm::ArrayRef<OpLowering> fusionOps();
llvm::ArrayRef<OpLowering> gatherOps();
llvm::ArrayRef<OpLowering> generatorOps();
llvm::ArrayRef<OpLowering> matmulOps();
llvm::ArrayRef<OpLowering> normalizationOps();
llvm::ArrayRef<OpLowering> orderingOps();
llvm::ArrayRef<OpLowering> packedAttentionOps();
llvm::ArrayRef<OpLowering> poolingOps();
llvm::ArrayRef<OpLowering> quantizationOps();
llvm::ArrayRef<OpLowering> quantizedFusionOps();
llvm::ArrayRef<OpLowering> randomOps();
llvm::ArrayRef<OpLowering> recurrentOps();
llvm::ArrayRef<OpLowering> reductionOps();
llvm::ArrayRef<OpLowering> reshapingOps();
llvm::ArrayRef<OpLowering> resizeOps();
llvm::ArrayRef<OpLowering> retiredOps();
llvm::ArrayRef<OpLowering> samplingOps();
llvm::ArrayRef<OpLowering> scatterOps();
llvm::ArrayRef<OpLowering> sequenceOps();
llvm::ArrayRef<OpLowering> signalOps();
llvm::ArrayRef<OpLowering> slicingOps();

static const std::map<llvm::StringRef, const OpLowering *> &table() {
  static const auto rows = [] {
    std::map<llvm::StringRef, const OpLowering *> byName;
    for (auto *family :
         {activationOps,    arithmeticOps,      attentionOps,       cachedAttentionOps,
          controlOps,       convolutionOps,     einsumOps,          expertOps,
          fusionOps,        gatherOps,          generatorOps,       matmulOps,
          normalizationOps, orderingOps,        packedAttentionOps, poolingOps,
          quantizationOps,  quantizedFusionOps, randomOps,          recurrentOps,
          reductionOps,     reshapingOps,       resizeOps,          retiredOps,
          samplingOps,      scatterOps,         sequenceOps,        signalOps,
          slicingOps})
      for (const OpLowering &row : family()) {
        [[maybe_unused]] bool isNew = byName.emplace(row.op, &row).second;
        assert(isNew && "an operator has two rows");
      }
    return byName;
  }();
  return rows;
}

const OpLowering *findLowering(llvm::StringRef op) {
  auto found = table().find(op);
  return found == table().end() ? nullptr : found->second;
}

std::string describeTable() {
  std::string text =
      "# Operators\n\n`onnxc operators` writes this page from the import table. A version is the "
      "opset in which\nthe operator last changed. [limits.md](limits.md) has what holds for all of "
      "them.\n\n| operator | versions | limits |\n| --- | --- | --- |\n";
  for (auto [name, row] : table())
    text += fmt::format("| {} | {} | {} |\n", name.str(),
                        fmt::join(llvm::ArrayRef(row->versions), ", "), row->limits.str());
  std::vector<std::string> expanded;
  std::vector<std::string> missing;
  for (const Schema &schema : Schema::all())
    if (!findLowering(schema.name()))
      (schema.hasBody() ? expanded : missing).push_back(schema.name());
  return text +
         fmt::format("\n## Expanded from ONNX's definition\n\nEach works where the operators "
                     "in its body do.\n\n{}\n\n## Not supported\n\n{}\n",
                     fmt::join(expanded, ", "), fmt::join(missing, ", "));
}

} // namespace onnxc::importer
