// A product whose factors the copy engine can load, and its division into tiles for TmaMatmul.cuh.
#pragma once

#include "schedules/tensorcore/Product.h"
#include "schedules/tensorcore/StridedView.h"
#include "schedules/tensorcore/TmaShape.h"

namespace onnxc::schedules {

/// What `tensorize tma-matmul` is told. TmaShape.h explains the fields.
struct TmaTiling {
  int rows = 0, columns = 0;
  /// The terms of a step.
  int depth = 0;
  int stages = 0, rowGroups = 0, persistent = 0, multicast = 0, split = 0;
  /// 1 if the taps along one dimension share a box of the left factor.
  int window = 0;

  bool operator==(const TmaTiling &) const = default;
  std::string text() const;
  static std::optional<TmaTiling> parse(Schedule &s, llvm::ArrayRef<std::string> words);
};

/// A tile's rows are a patch of the result: some positions of each run of rows.
struct Patch {
  /// By run. In the left box, a run has `sizes[i] + halos[i]` positions.
  llvm::SmallVector<int64_t> sizes, halos;

  /// The rows of the box from one position of a run to the next; past the last run, all its rows.
  int64_t pitch(size_t run) const;
};

struct TmaProduct {
  /// A step along the run of terms `tap` moves `shift` positions along the run of rows `row`.
  struct Window {
    size_t tap, row;
    int64_t taps, shift;
  };

  /// Fails the schedule if the kernel is none.
  static std::optional<TmaProduct> match(Schedule &s);

  Product product;
  /// Each from the innermost on. Columns that do not continue the innermost ones, such as the
  /// phases of a transposed convolution, count as a batch.
  llvm::SmallVector<Run> rows, terms, batch;
  Run columns;
  StridedView left, right;
  std::optional<Window> window;

  /// The one that covers the typical sizes in the fewest tiles, if any fits.
  std::optional<Patch> patchFor(const Schedule &s, int tileRows, bool usesWindow) const;
  sym::Expr batches() const;
  sym::Expr patches(const Patch &patch) const;
  /// How many left boxes a tile takes along each run of terms.
  llvm::SmallVector<sym::Expr> boxCounts(const TmaTiling &tiling) const;

  tma::Shape shapeFor(const TmaTiling &tiling, const Patch &patch) const;
  /// Why the pipeline cannot run with these tiles, if it cannot.
  std::optional<std::string> obstacleTo(const Schedule &s, const TmaTiling &tiling,
                                        const Patch &patch) const;
  /// Checks the tiles, and gives the kernel to the pipeline.
  void tensorize(Schedule &s, const TmaTiling &tiling) const;
};

void lowerTma(KernelBuilder &builder, const TmaProduct &product, const TmaTiling &tiling,
              const Patch &patch);

} // namespace onnxc::schedules
