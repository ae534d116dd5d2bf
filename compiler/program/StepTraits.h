// What kind of call a step usually is, as far as the steps beside it care.
#pragma once

#include "compiler/program/Program.h"

namespace onnxc {

/// A step that moves more bytes keeps the memory busy by itself, and its start hardly counts.
constexpr int64_t kMostTrafficOfSmallKernel = 16 << 20;
/// Fewer bytes come in the time that their kernel takes to start.
constexpr int64_t kLeastPrefetch = 32 << 10;

/// 0 for any other buffer than a weight.
int64_t bytesOfWeight(mlir::Value buffer);

class StepTraits {
public:
  StepTraits(const Program &program, plan::StepOp step);

  bool isGemv() const;
  bool isAttention() const { return pattern == schedules::Pattern::TileProgram && !isProduct; }
  bool usesTensorCores() const;
  /// A GEMV on the ordinary cores that is bound by the memory, and not by its latency.
  bool streamsMatrix() const;
  /// A window reads each pixel many times, and the loads that a GEMV has in flight take room there.
  bool needsL1() const { return pattern == schedules::Pattern::Window || streamsMatrix(); }

  plan::StepOp op;
  /// One for each alternative.
  llvm::SmallVector<loop::KernelOp> kernels;
  schedules::Pattern pattern;
  /// A tile program that the cost model priced.
  bool isProduct;
  /// Or may be, at some sizes.
  bool isSmallKernel;
  /// The largest weight that it reads whole, unless that is small; and any other as large, since
  /// the matrices of a gate are read side by side.
  llvm::SmallVector<mlir::Value> matrices;
};

} // namespace onnxc
