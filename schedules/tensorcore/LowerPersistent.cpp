// Writes the kernel around Persistent.cuh: where each box is, and the work after the product.
#include "schedules/tensorcore/Operands.h"
#include "schedules/tensorcore/PersistentProduct.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {
using persistent::Shape;
using sym::Expr;
using Values = KernelBuilder::Values;

constexpr llvm::StringLiteral kHeader = "Persistent.cuh";
/// The columns that a thread finishes together.
constexpr int64_t kRunColumns = 8;
/// What a thread has registers to load ahead; half of it beside more than `kFewSums` sums.
constexpr int64_t kBytesAhead = 128, kFewSums = 128;

std::string spell(const Shape &s) {
  return fmt::format("persistent::Shape{{{}, {}, {}, {}, {}, {}, {}, {}, {}}}", s.rows, s.columns,
                     s.rowBytes, s.stages, s.rowGroups, s.cluster, s.boxRows, s.taps, s.rowsPerTap);
}

/// Where a tile is.
struct Place {
  /// The first position of each run of rows and of the batch, by `Run::last`.
  std::map<unsigned, Expr> corner;
  Expr columnTile, rank;
};

class Lowering {
public:
  Lowering(KernelBuilder &b, const PersistentProduct &p, const PersistentTiling &tiling,
           const Patch &patch)
      : b(b), p(p), dot(p.product.dot), tiling(tiling), patch(patch), shape(p.shapeFor(tiling, patch)),
        i32(b.builder.getI32Type()) {}

  void run() {
    launch();
    SmallVector<int64_t> leftBox = {tiling.depth};
    for (auto [size, halo] : llvm::zip_equal(patch.sizes, patch.halos))
      leftBox.push_back(size + halo);
    Value left = tensorMap(p.left, leftBox, p.rows);
    Value right = tensorMap(p.right, {tiling.depth, shape.columns / shape.cluster}, p.columns);
    callTemplate(b, kHeader, fmt::format("persistent::prepare<{}>", spell(shape)), {left, right});
    b.wait();

    auto lambda = [&](SmallVector<Type> parameters, std::function<void(ValueRange)> body) {
      return Lambda{std::move(parameters), [body = std::move(body)](ValueRange arguments) {
                      body(arguments);
                      return Values();
                    }};
    };
    SmallVector<Type> ofCopy(5, i32);
    callTemplate(b, kHeader,
                 fmt::format("persistent::run<{}, {}>", templateTypeOf(dot.getFactors()), spell(shape)),
                 {number(tiles), number(sym::product(p.boxCounts(tiling)))}, {},
                 {lambda(ofCopy, [&](ValueRange given) { copy(p.left, left, 1, given); }),
                  lambda(ofCopy, [&](ValueRange given) { copy(p.right, right, shape.cluster, given); }),
                  lambda({i32, i32, b.builder.getNoneType()},
                         [&](ValueRange given) { takeTile(given[0], given[1], given[2]); })});
  }

private:
  Value number(const Expr &expr) {
    return b.scalars.cast(b.indices.value(b.indices.simplify(expr)), i32);
  }
  /// As a name of its own, a position has a range that the analyzer need not derive.
  Expr named(const Expr &position, const Expr &count) {
    return count.is(1) ? 0 : b.indices.name(b.indices.value(b.indices.simplify(position)), count);
  }
  Expr lane() { return b.id(LaunchUnit::ThreadX) % Target::kWarpSize; }

  void launch() {
    rowTiles = b.indices.simplify(ceilDiv(p.patches(patch), shape.cluster));
    columnTiles = b.indices.simplify(ceilDiv(p.columns.extent, shape.columns));
    batches = b.kernel.axes().extent(p.product.batch);
    tiles = batches * rowTiles * columnTiles * shape.cluster;
    b.setLaunch({tiles, 1, 1}, {Shape::kThreads, 1, 1});
    if (shape.cluster > 1)
      b.op.setCluster(ArrayRef<int64_t>{shape.cluster, 1, 1});
    b.op.setSharedBytes(shape.sharedBytes());
    b.op.setMinBlocks(1);
    b.op.setCooperative(true);
    b.op.setExactSm(true);
    b.op.setPersistent(true);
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
    int64_t band = kBandRows / (shape.rows * shape.cluster);
    Expr first = named(tile / (columnTiles * band), ceilDiv(rowTiles, band)) * band;
    Expr inBand = tile % (columnTiles * band), height = max(min(rowTiles - first, band), 1);
    return {first + inBand % height, inBand / height};
  }

  Place placeOf(Value tileNumber) {
    Expr tile = b.indices.name(tileNumber, tiles), work = tile / shape.cluster;
    Expr perBatch = rowTiles * columnTiles;
    // The groups of a convolution share the lines of their input, so they are neighbours.
    bool isGrouped = p.product.isEarly;
    Expr batch = named(isGrouped ? work % batches : work / perBatch, batches);
    auto [row, column] = rowAndColumnOf(named(isGrouped ? work / batches : work % perBatch, perBatch));
    Place place = {.columnTile = named(column, columnTiles), .rank = tile % shape.cluster};

    Expr rest = named(row, rowTiles) * shape.cluster + place.rank;
    for (auto [i, run] : llvm::enumerate(p.rows)) {
      // A cluster's last block may have no patch. It is then past the end of the outermost run.
      Expr count = b.indices.simplify(ceilDiv(run.extent, patch.sizes[i]));
      Expr position = i + 1 < p.rows.size() ? named(rest % count, count)
                                            : named(rest, count + (shape.cluster - 1));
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
    positions[p.columns.last()] =
        place.columnTile * shape.columns + place.rank * (shape.columns / shape.cluster);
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

  Values storedValues() const {
    return llvm::map_to_vector(b.kernel.stores(),
                               [](kernel::StoreOp store) { return store.getValue(); });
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
      for (int64_t first = 0; first < shape.columns; first += kLinesAtOnce * perLine) {
        Expr column = lane() / Shape::kWarpRows * perLine + first;
        bindPoint(values, p.columns.axes, place.columnTile * shape.columns + column,
                  column < shape.columns);
        Element line = values.locate(load);
        b.create<loop::PrefetchOp>(b.bufferFor(load.getBuffer()),
                                   b.indices.offset(line.offset, access.buffer),
                                   b.indices.mask(line.mask));
      }
    }
  }

  /// Starts the loads that the bound axes allow, up to a number of bytes for each thread.
  void loadAhead(Evaluator &values) {
    int64_t room = shape.sums() > kFewSums ? kBytesAhead / 2 : kBytesAhead;
    for (Operation *op : Kernel::cone(storedValues(), [&](Operation *op) { return op == dot; })) {
      auto load = dyn_cast<kernel::LoadOp>(op);
      if (!load || values.has(load) || !load.getSubscripts().empty() ||
          !values.bound().contains(b.kernel.axes().of(op)))
        continue;
      int64_t bytes = graph::byteWidth(load.getBuffer().getType().getElementType());
      for (const Dim &dim : values.dimsOf(b.kernel.axes().of(op)))
        bytes *= dim.extent;
      if (bytes <= room)
        room -= bytes, values.evaluate(load);
    }
  }

  /// In each pass over a chunk, a thread takes a run of columns of one row. A consumer has too few
  /// warps to hide a load's latency, so each chunk's loads start before the chunk before is finished.
  void takeTile(Value tile, Value warpRow, Value consumer) {
    Place place = placeOf(tile);
    Expr firstRow = b.indices.name(warpRow, shape.rows - (shape.slabs() - 1) * Shape::kSlabRows,
                                   Shape::kWarpRows);
    Evaluator inBatch(b);
    for (const Run &run : p.batch)
      bindPoint(inBatch, run.axes, place.corner.at(run.last()));
    for (int slab = 0; slab < shape.slabs(); ++slab)
      prefetchRows(inBatch, place, firstRow + slab * Shape::kSlabRows);

    int64_t runs = shape.chunkColumns() / kRunColumns, rowsPerPass = Target::kWarpSize / runs;
    Dim inRun = b.addDim(kRunColumns), pass = b.addDim(Shape::kWarpRows / rowsPerPass);
    Expr ownRun = lane() % runs, ownRow = lane() / runs + pass.symbol * rowsPerPass;
    Evaluator inColumns = inBatch;
    auto start = [&](int64_t piece) {
      if (piece % shape.slabs() == 0) {
        Expr first = place.columnTile * (shape.columns / kRunColumns) + piece / shape.slabs() * runs;
        bindRun(inColumns, p.columns.axes, first + ownRun, kRunColumns, inRun.symbol);
        loadAhead(inColumns);
      }
      Evaluator values = inColumns;
      bindRows(values, place, firstRow + piece % shape.slabs() * Shape::kSlabRows + ownRow);
      loadAhead(values);
      return values;
    };

    Evaluator next = start(0);
    callTemplate(b, kHeader, "persistent::multiply", consumer);
    int64_t pieces = int64_t{shape.slabs()} * shape.columns / shape.chunkColumns();
    for (int64_t piece = 0; piece < pieces; ++piece) {
      callTemplate(b, kHeader,
                   fmt::format("persistent::spill<{}, {}>", piece % shape.slabs(), piece / shape.slabs()),
                   consumer);
      Evaluator values = next;
      if (piece + 1 < pieces)
        next = start(piece + 1);
      values.set(dot, sumsAt(ownRow, ownRun * kRunColumns, inRun, pass));
      values.evaluateAll(storedValues());
      for (kernel::StoreOp store : b.kernel.stores())
        values.store(store);
    }
  }

  Tile sumsAt(const Expr &row, const Expr &column, const Dim &inRun, const Dim &pass) {
    std::vector<Values> rows;
    for (int64_t each = 0; each < pass.extent; ++each)
      rows.push_back(callTemplate(b, kHeader, fmt::format("persistent::sumsAt<{}>", spell(shape)),
                                  {number(row.substitute({{pass.symbol.name(), each}})), number(column)},
                                  SmallVector<Type>(kRunColumns, b.builder.getF32Type())));
    Tile sums = {{inRun, pass}};
    for (const Point &point : pointsOf(sums.dims))
      sums.values.push_back(rows[point[pass]][point[inRun]]);
    return sums;
  }

  KernelBuilder &b;
  const PersistentProduct &p;
  kernel::DotOp dot;
  const PersistentTiling &tiling;
  const Patch &patch;
  Shape shape;
  Type i32;
  /// `rowTiles` counts a cluster's once.
  Expr batches, rowTiles, columnTiles, tiles;
};

} // namespace

void lowerPersistent(KernelBuilder &builder, const PersistentProduct &product,
                     const PersistentTiling &tiling, const Patch &patch) {
  Lowering(builder, product, tiling, patch).run();
}

} // namespace onnxc::schedules
