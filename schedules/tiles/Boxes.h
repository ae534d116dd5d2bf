// A tile program's loads as boxes of the copy engine.
#pragma once

#include "schedules/tiles/StridedView.h"
#include "schedules/tiles/TileProgram.h"

namespace onnxc::schedules {

/// A tile's rows are a patch of the result: some positions of each run of rows.
struct Patch {
  /// By run. In a box, a run has `sizes[i] + halos[i]` positions.
  llvm::SmallVector<int64_t> sizes, halos;

  /// The rows of the box from one position of a run to the next; past the last run, all its rows.
  int64_t pitch(size_t run) const;
};

struct Boxes {
  /// A step along the run of terms `tap` moves `shift` positions along the run of rows `row`.
  struct Window {
    size_t tap, row;
    int64_t taps, shift;
  };

  /// Fails the schedule unless the copy engine can load them all. It may cost guards.
  static std::optional<Boxes> of(Schedule &s, const TileProgram &program);

  /// Each from the innermost on. Columns that do not continue the innermost ones, such as the
  /// phases of a transposed convolution, count as a batch.
  llvm::SmallVector<Run> rows, terms, batch;
  Run columns, features;
  /// By load.
  llvm::SmallVector<StridedView, 0> views;
  std::optional<Window> window;

  /// Those that a box spans.
  llvm::ArrayRef<Run> runsOf(Dimension dimension) const;
  /// The one that covers the typical sizes in the fewest tiles, if any fits.
  std::optional<Patch> patchFor(const Schedule &s, int tileRows, bool usesWindow) const;
  sym::Expr batches() const;
  sym::Expr patches(const Patch &patch) const;
  /// How many boxes a tile takes along each run of terms.
  llvm::SmallVector<sym::Expr> counts(int tileTerms, bool usesWindow) const;

private:
  /// The most that a step along each run of rows moves in any view.
  llvm::SmallVector<int64_t> rowSteps;
};

} // namespace onnxc::schedules
