#include "schedules/tiles/Instructions.h"

#include "ir/target/Cost.h"

namespace onnxc::schedules {
using tile::Math;

const Instruction &instructionFor(Math math) {
  static constexpr Instruction kRows[] = {
      {Math::F16, "f16", "Contraction.cuh", "contract", 1, false, 0},
      {Math::BF16, "bf16", "Contraction.cuh", "contract", 1, false, 0},
      {Math::TF32, "tf32", "Contraction.cuh", "contract", 1, false, 0},
      {Math::Split, "split-f32", "SplitF32.cuh", "contractSplit", 3, true, 32},
      {Math::Int8, "int8", "Contraction.cuh", "contract", 1, false, 0},
      {Math::FP8, "fp8", "Contraction.cuh", "contractInParts", 1, true, 0},
  };
  return *llvm::find_if(kRows, [&](const Instruction &row) { return row.math == math; });
}

std::optional<Math> chooseMath(Schedule &s, Factors factors, mlir::Type sum) {
  const Target &target = s.target();
  auto rowIf = [&](bool exists, Math math) -> std::optional<Math> {
    if (exists || s.fail("{} has no tensor cores for {}", target.name, instructionFor(math).name))
      return math;
    return std::nullopt;
  };
  switch (factors) {
  case Factors::F16:
    return Math::F16;
  case Factors::BF16:
    return rowIf(target.hasBf16(), Math::BF16);
  case Factors::TF32:
    return rowIf(target.hasTf32(), Math::TF32);
  case Factors::Int8:
    return rowIf(target.hasInt8Mma(), Math::Int8);
  case Factors::E4M3:
    return target.hasFp8() ? Math::FP8 : Math::F16;
  case Factors::Exact:
    break;
  }
  if (!sum.isF32())
    s.fail("tensor cores would round the factors");
  else if (!cost::splitsF32Faster(target))
    s.fail("on {}, the ordinary cores are faster than three TF32 products", target.name);
  return s.failure() ? std::nullopt : std::optional(Math::Split);
}

} // namespace onnxc::schedules
