// A kernel seen as a matrix product, and its division into tiles for Matmul.cuh.
#pragma once

#include "schedules/Schedule.h"
#include "schedules/tensorcore/MatmulShape.h"

namespace onnxc::schedules {

/// What `tensorize matmul` is told.
struct Tiling {
  int rows = 0, columns = 0;
  /// The terms of a step.
  int depth = 0;
  int stages = 0, split = 0;
  int rowGroups = 0, columnGroups = 0, depthGroups = 0;
  /// 1 if the taps of a window share one tile of the left factor.
  int window = 0;

  std::string text() const;
  static std::optional<Tiling> parse(Schedule &s, llvm::ArrayRef<std::string> words);
};

struct Product {
  struct Factor {
    mlir::Value value;
    /// The parallel axes that the other factor does not depend on.
    AxisSet axes;
    matmul::Fill fill;
    /// What is copied, unless the tile is computed.
    kernel::LoadOp load;
  };
  /// A step along `tap` does to the left factor what `shift` steps along its last axis do.
  struct Window {
    unsigned tap;
    int64_t taps, shift;

    int64_t halo() const { return (taps - 1) * std::abs(shift); }
    /// The tap that reads the earliest rows.
    int64_t firstTap() const { return shift > 0 ? 0 : taps - 1; }
  };

  /// Fails the schedule if the kernel is none.
  static std::optional<Product> match(Schedule &s);

  kernel::DotOp dot;
  Factor left, right;
  AxisSet terms, batch;
  std::optional<Window> window;
  /// The right factor may be read before the wait.
  bool isEarly = false;

  int elementBytes() const;
  /// The axes that steps walk, and the rows that tiles cover.
  AxisSet steppedTerms(const Tiling &tiling) const;
  sym::Expr rowsToCover(const Schedule &s, const Tiling &tiling) const;
  sym::Expr steps(const Schedule &s, const Tiling &tiling) const;

  matmul::Shape shapeFor(const Schedule &s, const Tiling &tiling) const;
  /// Why the template cannot run with these tiles, if it cannot.
  std::optional<std::string> obstacleTo(const Schedule &s, const Tiling &tiling) const;
  /// Checks the tiles, and gives the kernel to the template.
  void tensorize(Schedule &s, const Tiling &tiling) const;
};

void lowerProduct(KernelBuilder &builder, const Product &product, const Tiling &tiling);

} // namespace onnxc::schedules
