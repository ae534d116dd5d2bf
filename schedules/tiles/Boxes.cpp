#include "schedules/tiles/Boxes.h"

#include "ir/graph/DeviceSizes.h"
#include "ir/loop/LoopOps.h"

using namespace mlir;

namespace onnxc::schedules {

int64_t Patch::pitch(size_t run) const {
  int64_t rows = 1;
  for (size_t i = 0; i < run; ++i)
    rows *= sizes[i] + halos[i];
  return rows;
}

/// The outermost one, since a halo at the end of the box wastes none of the tile's rows.
static std::optional<Boxes::Window> findWindow(const Boxes &boxes, const StridedView &left) {
  constexpr int64_t kMaxTaps = loop::kMaxBoxSpan / 2;
  for (size_t row = boxes.rows.size(); row-- > 0;) {
    const std::map<unsigned, int64_t> &factors = left.dimensions[1 + row].factors;
    for (size_t tap = 1; tap < boxes.terms.size(); ++tap) {
      const Run &run = boxes.terms[tap];
      int64_t taps = run.extent.constant().value_or(0);
      if (factors.at(boxes.rows[row].last()) == 1 && factors.contains(run.last()) && taps >= 2 &&
          taps <= kMaxTaps)
        return Boxes::Window{tap, row, taps, factors.at(run.last())};
    }
  }
  return std::nullopt;
}

ArrayRef<Run> Boxes::runsOf(Dimension dimension) const {
  switch (dimension) {
  case Dimension::Rows:
    return rows;
  case Dimension::Columns:
    return columns;
  case Dimension::Terms:
    return terms.front();
  case Dimension::Features:
    return features;
  }
  llvm_unreachable("unknown dimension");
}

static SmallVector<Run> runsAlong(const Schedule &s, const TileProgram &program, AxisSet axes) {
  SmallVector<kernel::LoadOp> sources;
  for (const TileLoad &load : program.loads)
    if (load.bits >= CHAR_BIT || axes != program.dimensions.terms)
      sources.push_back(load.source);
  return findRuns(s, axes, sources);
}

static std::optional<StridedView> viewOf(Schedule &s, const Boxes &boxes, const TileLoad &load) {
  SmallVector<Run> boxed(boxes.runsOf(load.type.getSecond()));
  if (load.bits < CHAR_BIT)
    boxed = findRuns(s, load.contiguous, load.source);
  if (boxed.size() > 1)
    return s.fail("the copy engine cannot load a factor that is not contiguous"), std::nullopt;
  llvm::append_range(boxed, boxes.runsOf(load.type.getFirst()));
  SmallVector<Run> others(llvm::drop_begin(boxes.terms));
  others.append(boxes.batch);
  return StridedView::of(s, load.source, boxed, others);
}

/// The CPU describes a view, so a size on the device is its bound there. The engine then loads what
/// lies past the real end, in place of zeros, which is harmless only in rows that do not exist.
static bool bearsBounds(const Schedule &s, const Boxes &boxes, const StridedView &view) {
  sym::SymbolSet onDevice = graph::sizesOnDevice(s.kernel().def());
  auto isKnown = [&](const sym::Expr &size) { return !sym::intersect(size.symbols(), onDevice); };
  sym::Expr elements = kernel::LoadOp(view.load).getBuffer().getType().getNumElements();
  return isKnown(view.offset) &&
         llvm::all_of(view.dimensions, [&](const StridedView::Dimension &dimension) {
           auto isAlong = [&](const Run &run) {
             return dimension.factors.size() == 1 && dimension.factors.contains(run.last()) &&
                    dimension.factors.at(run.last()) == 1 && run.extent == dimension.extent;
           };
           return isKnown(dimension.stride) &&
                  (isKnown(dimension.extent) ||
                   ((llvm::any_of(boxes.rows, isAlong) || llvm::any_of(boxes.batch, isAlong)) &&
                    dimension.start.is(0) && dimension.extent * dimension.stride == elements &&
                    s.facts().canProve(view.offset < dimension.stride)));
         });
}

std::optional<Boxes> Boxes::of(Schedule &s, const TileProgram &program) {
  auto refuse = [&](std::string_view reason) {
    s.fail("{}", reason);
    return std::nullopt;
  };
  const Dimensions &dimensions = program.dimensions;
  if (!s.target().hasWarpgroupMma())
    return refuse("the copy engine needs sm_90");
  if (llvm::any_of(program.loads, [](auto &load) { return load.view != tile::View::Copied; }))
    return refuse("a factor is computed, or is not contiguous along the terms");
  if (program.band && !program.band->subscripts(s.kernel()).empty())
    return refuse("a box cannot end at a length that is data");
  for (const TileLoad &load : program.loads)
    for (Value subscript : kernel::LoadOp(load.source).getSubscripts())
      if (!llvm::is_contained(program.pinned, subscript))
        return refuse("the rows of a factor are gathered");
  if (dimensions.rows.empty() || dimensions.columns.empty() || !program.sideStores.empty())
    return refuse("the kernel has only one row or column, or copies something on the side");

  Boxes boxes;
  boxes.rows = runsAlong(s, program, dimensions.rows);
  boxes.terms = runsAlong(s, program, dimensions.terms);
  boxes.batch = runsAlong(s, program, program.batch);
  SmallVector<Run> columns = runsAlong(s, program, dimensions.columns),
                   features = runsAlong(s, program, dimensions.features);
  boxes.columns = columns.front();
  boxes.batch.insert(boxes.batch.begin(), columns.begin() + 1, columns.end());
  bool onlyMultiplies = program.isProduct && !program.widens;
  if (features.size() > 1 || (!onlyMultiplies && boxes.terms.size() > 1))
    return refuse("the terms or the features do not lie in one line");
  if (!features.empty())
    boxes.features = features.front();

  boxes.rowSteps.resize(boxes.rows.size(), 1);
  for (const TileLoad &load : program.loads) {
    std::optional<StridedView> view = viewOf(s, boxes, load);
    if (!view)
      return std::nullopt;
    if (!bearsBounds(s, boxes, *view))
      return refuse("a factor's layout depends on a size that only the device knows");
    for (size_t run = 0; run < boxes.rows.size() && load.hasRows(); ++run)
      boxes.rowSteps[run] = std::max(boxes.rowSteps[run],
                                     view->dimensions[1 + run].factors.at(boxes.rows[run].last()));
    boxes.views.push_back(*view);
  }
  // A tile without a step would release a stage that it never had.
  if (!s.require(s.axes().extent(dimensions.terms) > 0))
    return std::nullopt;
  if (onlyMultiplies && program.loads.front().hasRows() &&
      llvm::count_if(program.loads, std::mem_fn(&TileLoad::hasRows)) == 1)
    boxes.window = findWindow(boxes, boxes.views.front());
  return boxes;
}

namespace {

struct PatchSearch {
  ArrayRef<Run> rows;
  ArrayRef<int64_t> steps;
  int64_t tileRows;
  Patch patch;
  SmallVector<int64_t> extents;
  std::optional<Patch> best;
  /// Its tiles, and then the rows that they load.
  std::pair<int64_t, int64_t> least = {INT64_MAX, INT64_MAX};

  /// The runs before this one have their sizes, and their last position is in row `lastRow`.
  void extend(size_t run, int64_t lastRow, int64_t tiles) {
    if (run == rows.size()) {
      if (std::pair cost(tiles, patch.pitch(run)); cost < least)
        least = cost, best = patch;
      return;
    }
    int64_t pitch = patch.pitch(run), extent = extents[run];
    int64_t most = std::min((tileRows - 1 - lastRow) / pitch + 1,
                            loop::kMaxBoxSpan / steps[run] - patch.halos[run]);
    // An extent that varies gets a size that suits more than its typical value.
    bool isFixed = rows[run].extent.constant().has_value(), isLast = run + 1 == rows.size();
    for (int64_t size = most; size >= 1; --size) {
      int64_t count = llvm::divideCeilSigned(extent, size);
      if (isFixed ? size > llvm::divideCeilSigned(extent, count)
                  : size != most && (isLast || !llvm::isPowerOf2_64(size)))
        continue;
      patch.sizes[run] = size;
      extend(run + 1, lastRow + (size - 1) * pitch, tiles * count);
    }
  }
};

} // namespace

std::optional<Patch> Boxes::patchFor(const Schedule &s, int tileRows, bool usesWindow) const {
  PatchSearch search = {rows, rowSteps, tileRows};
  search.patch.sizes.resize(rows.size());
  search.patch.halos.resize(rows.size());
  if (usesWindow && window)
    search.patch.halos[window->row] = (window->taps - 1) * std::abs(window->shift);
  for (const Run &run : rows)
    search.extents.push_back(s.typical(run.extent));
  search.extend(0, 0, 1);
  return search.best;
}

sym::Expr Boxes::batches() const {
  return sym::product(llvm::map_to_vector(batch, std::mem_fn(&Run::extent)));
}

sym::Expr Boxes::patches(const Patch &patch) const {
  sym::Expr count = 1;
  for (auto [run, size] : llvm::zip_equal(rows, patch.sizes))
    count = count * ceilDiv(run.extent, size);
  return count;
}

SmallVector<sym::Expr> Boxes::counts(int tileTerms, bool usesWindow) const {
  SmallVector<sym::Expr> counts = llvm::map_to_vector(terms, std::mem_fn(&Run::extent));
  counts.front() = ceilDiv(counts.front(), tileTerms);
  if (usesWindow && window)
    counts[window->tap] = 1;
  return counts;
}

} // namespace onnxc::schedules
