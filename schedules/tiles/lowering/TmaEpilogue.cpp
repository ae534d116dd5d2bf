#include "schedules/tiles/lowering/TmaEpilogue.h"

using namespace mlir;

namespace onnxc::schedules {
using sym::Expr;

static constexpr std::string_view kHeader = "WarpResults.cuh";

TmaEpilogue::TmaEpilogue(const Emitter &e, const Place &place, const Warp &warp)
    : e(e), place(place), warp(warp), inColumns(place.inBatch), next(place.inBatch) {
  constexpr int64_t kBytesAhead = 128, kRegistersForThat = 104;
  const Layout &layout = e.layout;
  chunks = fmt::format("tma::Chunks{{.start = {}, .warps = {}, .width = {}, .transposed = {}}}",
                       layout.resultsStart, layout.consumers() * Tiling::kTeamWarps,
                       layout.chunkWidth, e.tiling.swapped);
  chunksOfSlab = e.tiling.width() / e.tiling.split / layout.chunkWidth;
  pieces = e.tiling.slabs() * chunksOfSlab;
  bool hasRegisters = e.tiling.pipeline == Pipeline::Persistent &&
                      layout.registerLimit - layout.tileRegisters >= kRegistersForThat;
  room = hasRegisters ? kBytesAhead : kBytesAhead / 2;

  int64_t columns = e.tiling.swapped ? Tiling::kWarpRows : layout.chunkWidth;
  int64_t width = std::max(std::min<int64_t>(layout.chunkWidth / 2, e.alignedRun()),
                           columns / Target::kWarpSize);
  int64_t runs = columns / width, rowsPerPass = Target::kWarpSize / runs;
  inRun = e.b.addDim(width);
  pass = e.b.addDim(Tiling::kWarpRows * layout.chunkWidth / columns / rowsPerPass);
  ownRun = e.lane() % runs;
  ownRow = e.lane() / runs + pass.symbol * rowsPerPass;
  if (pieces > 1)
    prefetch();
  next = start(0);
}

/// Those with the same columns follow each other, and share their loads.
TmaEpilogue::Piece TmaEpilogue::pieceAt(int64_t number) const {
  if (e.tiling.swapped)
    return {number / chunksOfSlab, number % chunksOfSlab};
  return {number % e.tiling.slabs(), number / e.tiling.slabs()};
}

Expr TmaEpilogue::ownStart() const {
  return place.rank % e.tiling.split * (e.tiling.width() / e.tiling.split);
}

/// Brings a residual into the L2 cache.
void TmaEpilogue::prefetch() const {
  constexpr int64_t kLineBytes = 128;
  const Tiling &t = e.tiling;
  int64_t rows = t.swapped ? t.rows / t.split : t.rows,
          columns = t.rows * t.columns / t.split / rows;
  int64_t threads = t.warps() * Target::kWarpSize;
  for (const MemoryAccess &access : e.b.kernel.accesses()) {
    if (access.isStore() || access.isIndirect() || access.axes != e.axes.parallel() ||
        e.b.kernel.contiguousAxis(access) != place.columnAxes.members().back())
      continue;
    auto load = cast<kernel::LoadOp>(access.op);
    int64_t perLine = kLineBytes / access.elementBytes();
    int64_t lines = llvm::divideCeilSigned(columns, perLine);
    for (int64_t done = 0; done < rows * lines; done += threads) {
      Expr line = warp.number * Target::kWarpSize + e.lane() + done;
      Evaluator values = place.inBatch;
      place.bindRows(values, line % rows + (t.swapped ? ownStart() : 0));
      place.bindColumns(e, values, line / rows * perLine + (t.swapped ? 0 : ownStart()), 1, 0);
      Element first = values.locate(load);
      e.b.create<loop::PrefetchOp>(
          e.b.bufferFor(load.getBuffer()), e.b.indices.offset(first.offset, access.buffer),
          e.b.indices.mask(e.b.indices.simplify(first.mask && line < rows * lines)));
    }
  }
}

Evaluator TmaEpilogue::start(int64_t number) {
  auto [slab, chunk] = pieceAt(number);
  Expr row = warp.firstPosition(e.tiling) + slab * Tiling::kSlabRows;
  Expr column = ownStart() + chunk * e.layout.chunkWidth;
  if (e.tiling.swapped)
    std::swap(row, column);
  if ((e.tiling.swapped ? chunk : slab) == 0) {
    place.bindColumns(e, inColumns, column / inRun.extent + ownRun, inRun.extent, inRun.symbol);
    e.loadAhead(inColumns, e.storedValues(), room);
  }
  Evaluator values = inColumns;
  place.bindRows(values, row + ownRow);
  e.loadAhead(values, e.storedValues(), room);
  return values;
}

void TmaEpilogue::addParts(const Finished &finished, Value consumer) const {
  auto forEachTile = [&](const char *function) {
    int64_t bytes = e.layout.partsBytes / std::ssize(finished.sums);
    for (auto [number, sums] : llvm::enumerate(finished.sums))
      e.call({kHeader, function}, {consumer, sums,
                                   e.number(e.layout.resultsStart - e.layout.partsBytes +
                                            static_cast<int64_t>(number) * bytes)});
  };
  forEachTile("tma::sendParts");
  e.call({kHeader, "tma::receiveParts"}, consumer);
  forEachTile("tma::addParts");
}

/// A consumer has too few warps to hide a load's latency, so each piece's loads start before the
/// piece before is finished.
void TmaEpilogue::finish(const Finished &finished, Value consumer) {
  if (finished.softmax)
    e.call({"Softmax.cuh",
            fmt::format("tile::normalize<{}>", tile::StoreOp(e.program.store).getNanIsZero())},
           {finished.sums.front(), finished.softmax});
  if (e.tiling.split > 1)
    addParts(finished, consumer);
  for (int64_t number = 0; number < pieces; ++number) {
    auto [slab, chunk] = pieceAt(number);
    e.call({kHeader, "warpBarrier"});
    for (auto [tile, sums] : llvm::enumerate(finished.sums))
      e.call({kHeader, fmt::format("tma::spill<{}, {}, {}, {}>", chunks, tile, slab, chunk)}, sums);
    e.call({kHeader, "warpBarrier"});
    Evaluator values = next;
    if (number + 1 < pieces)
      next = start(number + 1);
    for (auto [tile, result] : llvm::enumerate(e.program.results))
      values.set(result, sumsOf(tile));
    e.finish(values);
  }
}

Tile TmaEpilogue::sumsOf(size_t tile) const {
  int64_t atOnce = std::min<int64_t>(inRun.extent, 4);
  std::string callee =
      fmt::format("tma::sumsAt<{}, {}, {}, {}>", chunks, tile, spellElement(e.sumType), atOnce);
  std::vector<Values> rows(pass.extent);
  for (int64_t each = 0; each < pass.extent; ++each)
    for (int64_t first = 0; first < inRun.extent; first += atOnce)
      rows[each].append(e.call({kHeader, callee},
                               {e.number(ownRow.substitute({{pass.symbol.name(), each}})),
                                e.number(ownRun * inRun.extent + first)},
                               {}, SmallVector<Type>(atOnce, e.sumType)));
  Tile sums = {{inRun, pass}};
  for (const Point &point : pointsOf(sums.dims))
    sums.values.push_back(rows[point[pass]][point[inRun]]);
  return sums;
}

} // namespace onnxc::schedules
