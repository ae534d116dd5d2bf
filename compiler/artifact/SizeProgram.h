// Turns sizes and conditions into the instructions of model.bin's integer program.
#pragma once

#include "compiler/onnx/flow/Flow.h"
#include "ir/symbolic/Interval.h"
#include "runtime/format/Model.h"

namespace onnxc::artifact {

class SizeProgram {
public:
  /// The inputs' dimensions, a flow's variables and the definitions give the symbols their values.
  SizeProgram(const Flow &flow, std::vector<format::SizeInstruction> &instructions);

  bool isOnDevice(const sym::SymbolSet &symbols) const { return sym::intersect(symbols, onDevice); }

  /// Each gives the index of the instruction that computes it. Where only the device knows it, a
  /// size gives its bound, and a condition is false.
  uint32_t add(const sym::Expr &expr);
  uint32_t add(const sym::Cond &cond);
  std::vector<uint32_t> add(llvm::ArrayRef<sym::Expr> exprs);
  uint32_t append(format::SizeOp op, uint32_t a, uint32_t b = 0, uint32_t c = 0,
                  int64_t immediate = 0);

private:
  /// In these, a symbol on the device stands for its bound.
  uint32_t addPlain(const sym::Expr &expr);
  uint32_t compute(const sym::Expr &expr);

  std::vector<format::SizeInstruction> &instructions;
  sym::SymbolSet onDevice;
  /// What the symbols stand for, or are bounded by, that are computed once they are needed.
  std::map<std::string, sym::Expr, std::less<>> pending;
  std::unordered_map<sym::Expr, uint32_t> exprs;
  std::map<std::tuple<format::SizeOp, uint32_t, uint32_t, uint32_t, int64_t>, uint32_t> appended;
};

} // namespace onnxc::artifact
