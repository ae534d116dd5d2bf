// Matrices times up to eight vectors on tensor cores. A block takes a few columns of the result,
// and its warps share the terms. Unlike a tile program, it may first normalize the vectors.
#pragma once

#include "schedules/LowBatch.h"
#include "schedules/tiles/Views.h"

namespace onnxc::schedules {

struct GemvTiling {
  /// What one instruction gives.
  static constexpr int kSlabColumns = 16;

  /// Of a block.
  int columns, warps;
  /// How many packs of each of its columns a lane takes in a round.
  int packs;

  bool operator==(const GemvTiling &) const = default;
};

struct TensorGemv {
  struct Matrix {
    mlir::Value product;
    kernel::LoadOp load;
    /// Both are null unless the codes are widened to floats, and the zero point may be.
    mlir::Value scale, zero;
  };

  /// Fails the schedule, with the reason, unless the kernel has that shape. It may cost a guard.
  static std::optional<TensorGemv> match(Schedule &s);

  /// Fails the schedule unless the tiling fits, and the vectors are proved to be few.
  void tensorize(Schedule &s, const GemvTiling &tiling) const;

  int termsOfPack() const { return 128 / bits; }
  /// A quad of lanes takes neighbouring packs.
  int termsOfStep() const { return 4 * termsOfPack(); }
  /// Of the matrices, that a block holds at once.
  int64_t bytesFor(const GemvTiling &tiling) const;

  AxisSet vectors, columns, terms;
  /// The parallel axes that are neither.
  AxisSet batch;
  /// For int8, its codes.
  mlir::Value vector;
  Factors factors = Factors::F16;
  llvm::SmallVector<Matrix, 2> matrices;
  /// The reductions behind the vector, in their order.
  llvm::SmallVector<kernel::ReduceOp, 2> statistics;
  /// Of the vectors as they are multiplied: f16, which holds fp8 too, bf16, or a byte.
  mlir::Type element;
  /// Of a matrix's element in memory.
  int bits = 16;
  /// A step has one scale for each column, which then multiplies its sum and not its codes.
  bool scalesSums = false;
};

/// For at most that many vectors.
void lowerTensorGemv(KernelBuilder &builder, const TensorGemv &gemv, const GemvTiling &tiling,
                     int64_t vectors);

/// Applies the words after `tensorize gemv`.
void applyGemvTiling(Schedule &s, llvm::ArrayRef<std::string> words);

} // namespace onnxc::schedules
