// Turns sizes and conditions into the instructions of model.bin's integer program.
#pragma once

#include "ir/graph/GraphOps.h"
#include "ir/graph/Sizes.h"
#include "runtime/format/Model.h"

namespace onnxc::artifact {

class SizeProgram {
public:
  /// The inputs' dimensions, a flow's variables and the definitions give the symbols their values.
  SizeProgram(llvm::ArrayRef<graph::Shape> inputs, llvm::ArrayRef<sym::Expr> variables,
              const graph::Sizes &known, std::vector<format::SizeInstruction> &instructions);

  /// Each gives the index of the instruction that computes it.
  uint32_t add(const sym::Expr &expr);
  uint32_t add(const sym::Cond &cond);
  std::vector<uint32_t> add(llvm::ArrayRef<sym::Expr> exprs);
  uint32_t append(format::SizeOp op, uint32_t a, uint32_t b = 0, uint32_t c = 0,
                  int64_t immediate = 0);

private:
  uint32_t compute(const sym::Expr &expr);

  std::vector<format::SizeInstruction> &instructions;
  std::unordered_map<sym::Expr, uint32_t> exprs;
  std::map<std::tuple<format::SizeOp, uint32_t, uint32_t, uint32_t, int64_t>, uint32_t> appended;
};

} // namespace onnxc::artifact
