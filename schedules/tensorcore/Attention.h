// A kernel seen as attention, and its division among warps for Attention.cuh.
#pragma once

#include "schedules/Schedule.h"

namespace onnxc::schedules {

/// What `tensorize attention` is told. AttentionTiles.cuh explains each.
struct AttentionTiling {
  int rowWarps = 0, keyWarps = 0, warpKeys = 0, stages = 0, cluster = 0;

  static constexpr int kWarpRows = 16;
  int rows() const { return rowWarps * kWarpRows; }
  int stepKeys() const { return keyWarps * warpKeys; }
  int threads() const { return rowWarps * keyWarps * static_cast<int>(Target::kWarpSize); }

  std::string text() const;
  static std::optional<AttentionTiling> parse(Schedule &s, llvm::ArrayRef<std::string> words);
};

struct Attention {
  /// Queries, keys or values.
  struct Operand {
    mlir::Value value;
    AxisSet rows, features;
    /// It gives the first `copied` rows as they are, and `rest` gives the others.
    kernel::LoadOp load;
    sym::Expr copied;
    mlir::Value rest;
  };

  /// Fails the schedule if the kernel is none.
  static std::optional<Attention> match(Schedule &s);

  kernel::AttendOp attend;
  kernel::DotOp dot;
  Operand queries, keys, values;
  AxisSet batch;
  /// A row sees the keys from `first` up to `end`, and gives them this score.
  struct Band {
    sym::Expr first, end;
  };
  std::optional<Band> band;
  mlir::Value score;
  /// Blocks take equal parts of a value's features, if one's registers cannot hold them all.
  int64_t valueParts = 1;
  /// If the score is just this positive multiple of the dot.
  std::optional<double> scale;
  /// A term of the score that does not depend on the dot, or null.
  mlir::Value bias;
  /// Stores of the result, and stores that only ride along, as a cache's copy does.
  llvm::SmallVector<kernel::StoreOp> outputs, copies;

  /// Those that a block takes.
  int64_t featuresOf(const kernel::Axes &axes, const Operand &operand) const;
  int64_t sharedBytes(const Schedule &s, const AttentionTiling &tiling) const;
  std::optional<std::string> obstacleTo(const Schedule &s, const AttentionTiling &tiling) const;
  /// Checks the tiling, and gives the kernel to the template.
  void tensorize(Schedule &s, const AttentionTiling &tiling) const;
};

void lowerAttention(KernelBuilder &builder, const Attention &attention,
                    const AttentionTiling &tiling);

} // namespace onnxc::schedules
