#include "schedules/tensorcore/TmaProduct.h"

#include "schedules/tensorcore/Operands.h"

using namespace mlir;

namespace onnxc::schedules {

static SmallVector<Parameter> parametersOf(TmaTiling &t) {
  return {{"rows", &t.rows},           {"columns", &t.columns},      {"depth", &t.depth},
          {"stages", &t.stages},       {"row-groups", &t.rowGroups}, {"persistent", &t.persistent},
          {"multicast", &t.multicast}, {"split", &t.split},          {"window", &t.window}};
}

std::string TmaTiling::text() const {
  TmaTiling copy = *this;
  return "tma-matmul" + printParameters(parametersOf(copy));
}

std::optional<TmaTiling> TmaTiling::parse(Schedule &s, ArrayRef<std::string> words) {
  TmaTiling tiling;
  return parseParameters(s, words, parametersOf(tiling)) ? std::optional(tiling) : std::nullopt;
}

int64_t Patch::pitch(size_t run) const {
  int64_t rows = 1;
  for (size_t i = 0; i < run; ++i)
    rows *= sizes[i] + halos[i];
  return rows;
}

/// The outermost one, since a halo at the end of the box wastes none of the tile's rows.
static std::optional<TmaProduct::Window> findWindow(const TmaProduct &p) {
  constexpr int64_t kMaxTaps = 16;
  for (size_t row = p.rows.size(); row-- > 0;) {
    const std::map<unsigned, int64_t> &factors = p.left.dimensions[1 + row].factors;
    for (size_t tap = 1; tap < p.terms.size(); ++tap) {
      int64_t taps = p.terms[tap].extent.constant().value_or(0);
      if (factors.at(p.rows[row].last()) == 1 && factors.contains(p.terms[tap].last()) &&
          taps >= 2 && taps <= kMaxTaps)
        return TmaProduct::Window{tap, row, taps, factors.at(p.terms[tap].last())};
    }
  }
  return std::nullopt;
}

std::optional<TmaProduct> TmaProduct::match(Schedule &s) {
  auto refuse = [&](std::string_view reason) {
    s.fail("{}", reason);
    return std::nullopt;
  };
  if (!s.target().hasWarpgroupMma())
    return refuse("the copy engine needs sm_90");
  std::optional<Product> product = Product::match(s);
  if (!product)
    return std::nullopt;
  if (product->dot.getFactors() == Factors::TF32)
    return refuse("the copy engine would not round the factors to TF32");
  if (product->left.fill != matmul::Fill::Copy || product->right.fill != matmul::Fill::Copy)
    return refuse("a factor is computed, or is not contiguous along the terms");

  kernel::LoadOp left = product->left.load, right = product->right.load;
  TmaProduct p = {*product, findRuns(s, product->left.axes, left),
                  findRuns(s, product->terms, {left, right}),
                  findRuns(s, product->batch, {left, right})};
  SmallVector<Run> columns = findRuns(s, product->right.axes, right);
  p.columns = columns.front();
  p.batch.insert(p.batch.begin(), columns.begin() + 1, columns.end());

  SmallVector<Run> boxed = {p.terms.front()}, others(llvm::drop_begin(p.terms));
  boxed.append(p.rows);
  others.append(p.batch);
  std::optional<StridedView> leftView = StridedView::of(s, left, boxed, others);
  std::optional<StridedView> rightView =
      leftView ? StridedView::of(s, right, {p.terms.front(), p.columns}, others) : std::nullopt;
  if (!rightView)
    return std::nullopt;
  p.left = *leftView, p.right = *rightView;
  // A tile without a step would release a stage that it never had.
  if (!s.require(s.axes().extent(product->terms) > 0))
    return std::nullopt;
  p.window = findWindow(p);
  return p;
}

namespace {

struct PatchSearch {
  const TmaProduct &p;
  int64_t tileRows;
  Patch patch;
  SmallVector<int64_t> extents;
  std::optional<Patch> best;
  /// Its tiles, and then the rows that they load.
  std::pair<int64_t, int64_t> least = {INT64_MAX, INT64_MAX};

  /// The runs before this one have their sizes, and their last position is in row `lastRow`.
  void extend(size_t run, int64_t lastRow, int64_t tiles) {
    if (run == p.rows.size()) {
      if (std::pair cost(tiles, patch.pitch(run)); cost < least)
        least = cost, best = patch;
      return;
    }
    int64_t pitch = patch.pitch(run), extent = extents[run];
    int64_t step = p.left.dimensions[1 + run].factors.at(p.rows[run].last());
    int64_t most =
        std::min((tileRows - 1 - lastRow) / pitch + 1, loop::kMaxBoxSpan / step - patch.halos[run]);
    // An extent that varies gets a size that suits more than its typical value.
    bool isFixed = p.rows[run].extent.constant().has_value(), isLast = run + 1 == p.rows.size();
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

std::optional<Patch> TmaProduct::patchFor(const Schedule &s, int tileRows, bool usesWindow) const {
  PatchSearch search = {*this, tileRows};
  search.patch.sizes.resize(rows.size());
  search.patch.halos.resize(rows.size());
  if (usesWindow)
    search.patch.halos[window->row] = (window->taps - 1) * std::abs(window->shift);
  for (const Run &run : rows)
    search.extents.push_back(std::max<int64_t>(s.typical(run.extent), 1));
  search.extend(0, 0, 1);
  return search.best;
}

sym::Expr TmaProduct::batches() const {
  return sym::product(llvm::map_to_vector(batch, std::mem_fn(&Run::extent)));
}

sym::Expr TmaProduct::patches(const Patch &patch) const {
  sym::Expr count = 1;
  for (auto [run, size] : llvm::zip_equal(rows, patch.sizes))
    count = count * ceilDiv(run.extent, size);
  return count;
}

SmallVector<sym::Expr> TmaProduct::boxCounts(const TmaTiling &tiling) const {
  SmallVector<sym::Expr> counts = llvm::map_to_vector(terms, std::mem_fn(&Run::extent));
  counts.front() = ceilDiv(counts.front(), tiling.depth);
  if (tiling.window)
    counts[window->tap] = 1;
  return counts;
}

tma::Shape TmaProduct::shapeFor(const TmaTiling &t, const Patch &patch) const {
  tma::Shape shape = {.rows = t.rows,
                      .columns = t.columns,
                      .rowBytes = t.depth * product.elementBytes(),
                      .stages = t.stages,
                      .rowGroups = t.rowGroups,
                      .persistent = t.persistent != 0,
                      .multicast = t.multicast,
                      .split = t.split,
                      .early = product.isEarly,
                      .boxRows = static_cast<int>(patch.pitch(rows.size())),
                      .leftSlots = t.stages};
  if (t.window) {
    shape.taps = static_cast<int>(window->taps);
    shape.rowsPerTap = static_cast<int>(std::abs(window->shift) * patch.pitch(window->row));
    shape.leftSlots = llvm::divideCeilSigned(t.stages - 1, shape.taps) + 1;
    std::optional<int64_t> boxes = sym::product(boxCounts(t)).constant();
    if (boxes && !t.persistent)
      shape.leftSlots = std::min<int>(shape.leftSlots, llvm::divideCeilSigned(*boxes, t.split));
  }
  return shape;
}

std::optional<std::string> TmaProduct::obstacleTo(const Schedule &s, const TmaTiling &t,
                                                  const Patch &patch) const {
  // A cluster's rows must fit in one of the bands in which tiles are ordered.
  constexpr int kMaxRows = 1024;
  constexpr int kMaxColumns = 256, kMaxStages = 32, kMaxSplit = 8;
  if (t.rowGroups < 1 || t.rowGroups > 2 || t.multicast < 1 || t.multicast > 2 || t.persistent > 1)
    return "`row-groups` and `multicast` are 1 or 2, and `persistent` is 0 or 1";
  if (t.split < 1 || t.split > kMaxSplit || (t.persistent ? t.split : t.multicast) > 1)
    return fmt::format("a persistent block may multicast, and any other be split up to {} ways",
                       kMaxSplit);
  if (t.stages < 2 || t.stages > kMaxStages)
    return fmt::format("there must be 2 to {} stages", kMaxStages);
  if (t.rows % (tma::Shape::kSlabRows * t.rowGroups) != 0 || t.columns < 1 || t.columns % 16 != 0 ||
      t.columns % (8 * t.split) != 0)
    return "a warpgroup's rows must be a multiple of 64, and the columns of 16 and of 8 * `split`";
  if (t.rows > kMaxRows)
    return fmt::format("a tile has at most {} rows", kMaxRows);
  tma::Shape shape = shapeFor(t, patch);
  if (!llvm::is_contained({32, 64, 128}, shape.rowBytes))
    return "a step must be 32, 64 or 128 bytes deep";
  if (t.columns > kMaxColumns || shape.sums() > (t.persistent ? 192 : 128 / t.rowGroups))
    return "the tile's sums do not fit in the registers";
  if (t.columns / t.multicast * right.dimensions[1].factors.at(columns.last()) > loop::kMaxBoxSpan)
    return "the right factor's box is too large for the copy engine";
  if (shape.sharedBytes() > s.target().sharedBytesPerBlock)
    return fmt::format("{} bytes of shared memory are more than {}'s {}", shape.sharedBytes(),
                       s.target().name, s.target().sharedBytesPerBlock);
  return std::nullopt;
}

namespace {

struct Pipelined : Intrinsic {
  Pipelined(TmaProduct product, const TmaTiling &tiling, Patch patch)
      : product(std::move(product)), tiling(tiling), patch(std::move(patch)) {}
  std::string text() const override { return tiling.text(); }
  void lower(KernelBuilder &b) const override { lowerTma(b, product, tiling, patch); }

  TmaProduct product;
  TmaTiling tiling;
  Patch patch;
};

} // namespace

void TmaProduct::tensorize(Schedule &s, const TmaTiling &tiling) const {
  if (tiling.window > (window ? 1 : 0)) {
    s.fail("{}",
           window ? "`window` is 0 or 1" : "the left factor is not read through a sliding window");
    return;
  }
  std::optional<Patch> patch = patchFor(s, tiling.rows, tiling.window);
  if (!patch)
    s.fail("no box of the left factor fits {} rows", tiling.rows);
  else if (std::optional<std::string> obstacle = obstacleTo(s, tiling, *patch))
    s.fail("{}", *obstacle);
  else
    s.tensorize(std::make_shared<Pipelined>(*this, tiling, *patch));
}

} // namespace onnxc::schedules
