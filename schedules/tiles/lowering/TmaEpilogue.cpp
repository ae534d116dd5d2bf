#include "schedules/tiles/lowering/TmaEpilogue.h"

#include "schedules/tiles/Pricing.h"
#include "schedules/tiles/lowering/RowSquares.h"

using namespace mlir;

namespace onnxc::schedules {
using sym::Expr;

static constexpr std::string_view kHeader = "WarpResults.cuh";

TmaEpilogue::TmaEpilogue(const Emitter &e, const Place &place, const Warp &warp)
    : e(e), place(place), warp(warp),
      isAlone(e.tiling.pipeline == Pipeline::Light &&
              Counts::of(e.b.schedule, e.coverage).tiles(e.tiling) * e.tiling.split <=
                  int64_t{2} * e.layout.target.multiprocessors),
      inColumns(place.inBatch) {
  constexpr int64_t kBytesAhead = 128, kRegistersForThat = 104, kOtherRegisters = 56;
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
  if (!e.tiling.swapped && e.storesAlongRows())
    width = columns / 2;
  int64_t runs = columns / width, rowsPerPass = Target::kWarpSize / runs;
  inRun = e.b.addDim(width);
  pass = e.b.addDim(Tiling::kWarpRows * layout.chunkWidth / columns / rowsPerPass);
  ownRun = e.lane() % runs;
  ownRow = e.lane() / runs + pass.symbol * rowsPerPass;
  int64_t spare = isAlone ? 4 * (layout.registerLimit - layout.tileRegisters - kOtherRegisters) : 0;
  for (int64_t bytes = startPiece(); std::ssize(started) < pieces && 2 * bytes <= spare;
       spare -= bytes)
    startPiece();
  if (std::ssize(started) < pieces)
    prefetch();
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

std::pair<Expr, Expr> TmaEpilogue::cornerOf(const Piece &piece) const {
  Expr first = warp.firstPosition(e.tiling) + piece.slab * Tiling::kSlabRows;
  Expr second = ownStart() + piece.chunk * e.layout.chunkWidth;
  return e.tiling.swapped ? std::pair(second, first) : std::pair(first, second);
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

int64_t TmaEpilogue::startPiece() {
  auto [slab, chunk] = pieceAt(std::ssize(started));
  int64_t bytes = 0;
  auto [row, column] = cornerOf({slab, chunk});
  if ((e.tiling.swapped ? chunk : slab) == 0) {
    place.bindColumns(e, inColumns, column / inRun.extent + ownRun, inRun.extent, inRun.symbol);
    bytes += room - e.loadAhead(inColumns, e.storedValues(), room);
  }
  Evaluator &values = started.emplace_back(inColumns);
  place.bindRows(values, row + ownRow);
  return bytes + room - e.loadAhead(values, e.storedValues(), room);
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
  // With all of them in flight at once, a block waits for shared memory only once.
  std::vector<SmallVector<Tile, 2>> exchanged;
  SquaresReader squares(e);
  for (int64_t number = 0; number < pieces; ++number) {
    while (std::ssize(exchanged) < (isAlone ? pieces : number + 1))
      exchanged.push_back(exchange(finished, std::ssize(exchanged)));
    if (std::ssize(started) < pieces)
      startPiece();
    for (auto [result, sums] : llvm::zip_equal(e.program.results, exchanged[number]))
      started[number].set(result, sums);
    squares.provide(started[number], cornerOf(pieceAt(number)).first + ownRow, pass);
    e.finish(started[number]);
  }
}

SmallVector<Tile, 2> TmaEpilogue::exchange(const Finished &finished, int64_t number) const {
  auto [slab, chunk] = pieceAt(number);
  e.call({kHeader, "warpBarrier"});
  for (auto [tile, sums] : llvm::enumerate(finished.sums))
    e.call({kHeader, fmt::format("tma::spill<{}, {}, {}, {}>", chunks, tile, slab, chunk)}, sums);
  e.call({kHeader, "warpBarrier"});
  return llvm::map_to_vector<2>(llvm::seq(finished.sums.size()),
                                [&](size_t tile) { return sumsOf(tile); });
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
