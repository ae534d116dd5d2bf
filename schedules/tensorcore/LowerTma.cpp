// Writes the kernel around TmaMatmul.cuh: where each box is, and the work after the product.
#include "schedules/tensorcore/Operands.h"
#include "schedules/tensorcore/TmaProduct.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {
using sym::Expr;
using tma::Shape;
using Values = KernelBuilder::Values;

constexpr llvm::StringLiteral kHeader = "TmaMatmul.cuh";
/// What a thread has registers to load ahead; half of it unless it is persistent, and has
/// at most `kFewSums` sums.
constexpr int64_t kBytesAhead = 128, kFewSums = 128;

std::string spell(const Shape &s) {
  return fmt::format("tma::Shape{{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}}", s.rows,
                     s.columns, s.rowBytes, s.stages, s.rowGroups, s.persistent, s.multicast,
                     s.split, s.early, s.boxRows, s.taps, s.rowsPerTap, s.leftSlots);
}

/// Where a tile is.
struct Place {
  /// The first position of each run of rows and of the batch, by `Run::last`.
  std::map<unsigned, Expr> corner;
  Expr columnTile;
  /// In the cluster.
  Expr rank;
};

class Lowering {
public:
  Lowering(KernelBuilder &b, const TmaProduct &p, const TmaTiling &tiling, const Patch &patch)
      : b(b), p(p), dot(p.product.dot), tiling(tiling), patch(patch),
        shape(p.shapeFor(tiling, patch)), i32(b.builder.getI32Type()) {}

  void run() {
    launch();
    SmallVector<int64_t> leftBox = {tiling.depth};
    for (auto [size, halo] : llvm::zip_equal(patch.sizes, patch.halos))
      leftBox.push_back(size + halo);
    Value left = tensorMap(p.left, leftBox, p.rows);
    Value right = tensorMap(p.right, {tiling.depth, shape.columns / shape.multicast}, p.columns);
    Expr boxes = sym::product(p.boxCounts(tiling)), firstBox = 0;
    if (!shape.persistent) {
      own = placeOf(b.id(LaunchUnit::BlockX));
      Expr rank = shape.split > 1 ? own->rank : 0;
      firstBox = boxes * rank / shape.split;
      boxes = boxes * (rank + 1) / shape.split - firstBox;
    }

    auto lambda = [&](SmallVector<Type> parameters, std::function<void(ValueRange)> body) {
      return Lambda{std::move(parameters), [body = std::move(body)](ValueRange arguments) {
                      body(arguments);
                      return Values();
                    }};
    };
    SmallVector<Type> ofCopy(5, i32);
    callTemplate(
        b, kHeader, fmt::format("tma::run<{}, {}>", templateTypeOf(dot.getFactors()), spell(shape)),
        {left, right, number(tiles), number(firstBox), number(boxes)}, {},
        {lambda(ofCopy, [&](ValueRange given) { copy(p.left, left, 1, given); }),
         lambda(ofCopy, [&](ValueRange given) { copy(p.right, right, shape.multicast, given); }),
         lambda({i32, i32, b.builder.getNoneType()},
                [&](ValueRange given) { takeTile(given[0], given[1], given[2]); })});
  }

private:
  Value number(const Expr &expr) { return templateNumber(b, expr); }
  Expr lane() { return b.id(LaunchUnit::ThreadX) % Target::kWarpSize; }

  void launch() {
    rowTiles = b.indices.simplify(ceilDiv(p.patches(patch), shape.multicast));
    columnTiles = b.indices.simplify(ceilDiv(p.columns.extent, shape.columns));
    batches = p.batches();
    tiles = batches * rowTiles * columnTiles * shape.cluster();
    b.setLaunch({tiles, 1, 1}, {shape.threads(), 1, 1});
    if (shape.cluster() > 1)
      b.op.setCluster(ArrayRef<int64_t>{shape.cluster(), 1, 1});
    b.op.setSharedBytes(shape.sharedBytes());
    b.op.setMinBlocks(shape.persistent ? 1 : 2);
    b.op.setPersistent(shape.persistent);
    b.op.setCooperative(true);
    b.op.setExactSm(true);
    b.op.setWaits(true);
  }

  Value tensorMap(const StridedView &view, ArrayRef<int64_t> sizes, ArrayRef<Run> rows) {
    SmallVector<int64_t> box(sizes), steps(view.dimensions.size(), 1);
    box.resize(steps.size(), 1);
    for (auto [i, run] : llvm::enumerate(rows))
      steps[1 + i] = view.dimensions[1 + i].factors.at(run.last());
    SmallVector<Expr> extents, strides;
    for (const StridedView::Dimension &dimension : view.dimensions)
      extents.push_back(dimension.extent), strides.push_back(dimension.stride);
    MLIRContext *context = b.op.getContext();
    return b.create<loop::TensorMapOp>(
        b.builder.getI64Type(), b.bufferFor(kernel::LoadOp(view.load).getBuffer()),
        graph::ExprAttr::get(context, view.offset), graph::ExprsAttr::get(context, extents),
        graph::ExprsAttr::get(context, strides), b.builder.getDenseI64ArrayAttr(box),
        b.builder.getDenseI64ArrayAttr(steps));
  }

  /// Tiles with the same rows are neighbours, so the left factor leaves memory once. A right factor
  /// that the L2 cache cannot keep is instead shared by a band of rows at a time.
  std::pair<Expr, Expr> rowAndColumnOf(const Expr &tile) {
    constexpr int64_t kCachedBytes = 12 << 20, kBandRows = 2048;
    Expr terms = b.kernel.axes().extent(p.product.terms);
    if (b.schedule.typical(p.columns.extent * terms) * p.product.elementBytes() <= kCachedBytes)
      return {tile / columnTiles, tile % columnTiles};
    int64_t band = kBandRows / (shape.rows * shape.multicast);
    Expr first = namePosition(b, tile / (columnTiles * band), ceilDiv(rowTiles, band)) * band;
    Expr inBand = tile % (columnTiles * band), height = max(min(rowTiles - first, band), 1);
    return {first + inBand % height, inBand / height};
  }

  Place placeOf(Value tile) { return own ? *own : placeOf(b.indices.name(tile, tiles)); }

  Place placeOf(const Expr &tile) {
    Expr work = tile / shape.cluster();
    Expr perBatch = rowTiles * columnTiles;
    // The groups of a convolution share the lines of their input, so they are neighbours.
    bool isGrouped = p.product.isEarly;
    Expr batch = namePosition(b, isGrouped ? work % batches : work / perBatch, batches);
    auto [row, column] =
        rowAndColumnOf(namePosition(b, isGrouped ? work / batches : work % perBatch, perBatch));
    Expr rowTile = namePosition(b, row, rowTiles);
    Place place = {.columnTile = namePosition(b, column, columnTiles),
                   .rank = tile % shape.cluster()};

    Expr rest = rowTile * shape.multicast + place.rank % shape.multicast;
    for (auto [i, run] : llvm::enumerate(p.rows)) {
      // A cluster's last block may have no patch. It is then past the end of the outermost run.
      Expr count = b.indices.simplify(ceilDiv(run.extent, patch.sizes[i]));
      Expr position = i + 1 < p.rows.size() ? namePosition(b, rest % count, count)
                                            : namePosition(b, rest, count + (shape.multicast - 1));
      place.corner[run.last()] = position * patch.sizes[i];
      rest = rest / count;
    }
    for (const Run &run : p.batch) {
      place.corner[run.last()] = batch % run.extent;
      batch = batch / run.extent;
    }
    return place;
  }

  /// The arguments are (tile, box, tap, address, barrier).
  void copy(const StridedView &view, Value map, int blocks, ValueRange arguments) {
    Place place = placeOf(arguments[0]);
    std::map<unsigned, Expr> positions = place.corner;
    positions[p.columns.last()] = place.columnTile * shape.columns +
                                  place.rank % shape.multicast * (shape.columns / shape.multicast);
    SmallVector<Expr> counts = p.boxCounts(tiling);
    Expr box = b.indices.name(arguments[1], sym::product(counts));
    for (auto [run, count] : llvm::zip_equal(p.terms, counts)) {
      positions[run.last()] = box % count * (&run == p.terms.begin() ? tiling.depth : 1);
      box = box / count;
    }
    if (tiling.window) {
      Expr tap = b.indices.name(arguments[2], shape.taps);
      positions[p.terms[p.window->tap].last()] = p.window->shift > 0 ? tap : shape.taps - 1 - tap;
    }
    Values inputs = {map, arguments[3], arguments[4]};
    for (const StridedView::Dimension &dimension : view.dimensions)
      inputs.push_back(number(dimension.coordinate(positions)));
    callTemplate(b, kHeader, fmt::format("copyBox<{}>", blocks), inputs);
  }

  void bindRows(Evaluator &values, const Place &place, const Expr &row) {
    for (auto [i, run] : llvm::enumerate(p.rows)) {
      Expr inBox = row / patch.pitch(i);
      if (i + 1 < p.rows.size())
        inBox = inBox % (patch.sizes[i] + patch.halos[i]);
      bindPoint(values, run.axes, place.corner.at(run.last()) + inBox, inBox < patch.sizes[i]);
    }
  }

  /// Which of the runs of `ownColumns` columns the block finishes.
  Expr ownColumnsOf(const Place &place) const {
    return place.columnTile * shape.split + place.rank % shape.split;
  }

  /// Brings a residual into the L2 cache, for 16 rows.
  void prefetchRows(Evaluator values, const Place &place, const Expr &firstRow) {
    constexpr int64_t kLineBytes = 128, kLinesAtOnce = Target::kWarpSize / Shape::kWarpRows;
    bindRows(values, place, firstRow + lane() % Shape::kWarpRows);
    for (const MemoryAccess &access : b.kernel.accesses()) {
      if (access.isStore() || access.isIndirect() || access.axes != b.kernel.axes().parallel() ||
          b.kernel.contiguousAxis(access) != p.columns.last())
        continue;
      auto load = cast<kernel::LoadOp>(access.op);
      int64_t perLine = kLineBytes / access.elementBytes();
      for (int64_t first = 0; first < shape.ownColumns(); first += kLinesAtOnce * perLine) {
        Expr column = lane() / Shape::kWarpRows * perLine + first;
        bindPoint(values, p.columns.axes, ownColumnsOf(place) * shape.ownColumns() + column,
                  column < shape.ownColumns());
        Element line = values.locate(load);
        b.create<loop::PrefetchOp>(b.bufferFor(load.getBuffer()),
                                   b.indices.offset(line.offset, access.buffer),
                                   b.indices.mask(line.mask));
      }
    }
  }

  /// In each pass over a chunk, a thread takes a run of columns of one row. A consumer has too few
  /// warps to hide a load's latency, so each chunk's loads start before the chunk before is
  /// finished.
  void takeTile(Value tile, Value warpRow, Value consumer) {
    Place place = placeOf(tile);
    Expr firstRow = b.indices.name(warpRow, shape.rows - (shape.slabs() - 1) * Shape::kSlabRows,
                                   Shape::kWarpRows);
    Evaluator inBatch(b);
    for (const Run &run : p.batch)
      bindPoint(inBatch, run.axes, place.corner.at(run.last()));
    int64_t pieces = int64_t{shape.slabs()} * shape.ownColumns() / shape.chunkColumns();
    for (int slab = 0; slab < shape.slabs() && pieces > 1; ++slab)
      prefetchRows(inBatch, place, firstRow + slab * Shape::kSlabRows);

    int64_t width = std::min(shape.chunkColumns() / 2, 8);
    int64_t runs = shape.chunkColumns() / width, rowsPerPass = Target::kWarpSize / runs;
    Dim inRun = b.addDim(width), pass = b.addDim(Shape::kWarpRows / rowsPerPass);
    Expr ownRun = lane() % runs, ownRow = lane() / runs + pass.symbol * rowsPerPass;
    int64_t room = shape.persistent && shape.sums() <= kFewSums ? kBytesAhead : kBytesAhead / 2;
    Evaluator inColumns = inBatch;
    auto start = [&](int64_t piece) {
      if (piece % shape.slabs() == 0) {
        Expr first =
            ownColumnsOf(place) * (shape.ownColumns() / width) + piece / shape.slabs() * runs;
        bindRun(inColumns, p.columns.axes, first + ownRun, width, inRun.symbol);
        loadAhead(b.kernel, dot, inColumns, room);
      }
      Evaluator values = inColumns;
      bindRows(values, place, firstRow + piece % shape.slabs() * Shape::kSlabRows + ownRow);
      loadAhead(b.kernel, dot, values, room);
      return values;
    };

    Evaluator next = start(0);
    callTemplate(b, kHeader, "tma::multiply", consumer);
    for (int64_t piece = 0; piece < pieces; ++piece) {
      callTemplate(b, kHeader,
                   fmt::format("tma::spill<{}, {}>", piece % shape.slabs(), piece / shape.slabs()),
                   consumer);
      Evaluator values = next;
      if (piece + 1 < pieces)
        next = start(piece + 1);
      values.set(dot, sumsAt(ownRow, ownRun * width, inRun, pass));
      values.evaluateAll(storedValues(b.kernel));
      for (kernel::StoreOp store : b.kernel.stores())
        values.store(store);
    }
  }

  Tile sumsAt(const Expr &row, const Expr &column, const Dim &inRun, const Dim &pass) {
    constexpr int64_t kAtOnce = 4;
    std::vector<Values> rows(pass.extent);
    for (int64_t each = 0; each < pass.extent; ++each)
      for (int64_t first = 0; first < inRun.extent; first += kAtOnce)
        rows[each].append(callTemplate(
            b, kHeader, fmt::format("tma::sumsAt<{}>", spell(shape)),
            {number(row.substitute({{pass.symbol.name(), each}})), number(column + first)},
            SmallVector<Type>(kAtOnce, b.builder.getF32Type())));
    Tile sums = {{inRun, pass}};
    for (const Point &point : pointsOf(sums.dims))
      sums.values.push_back(rows[point[pass]][point[inRun]]);
    return sums;
  }

  KernelBuilder &b;
  const TmaProduct &p;
  kernel::DotOp dot;
  const TmaTiling &tiling;
  const Patch &patch;
  Shape shape;
  Type i32;
  /// `rowTiles` counts a cluster's once.
  Expr batches, rowTiles, columnTiles, tiles;
  /// Of a block that takes one tile.
  std::optional<Place> own;
};

} // namespace

void lowerTma(KernelBuilder &builder, const TmaProduct &product, const TmaTiling &tiling,
              const Patch &patch) {
  Lowering(builder, product, tiling, patch).run();
}

} // namespace onnxc::schedules
