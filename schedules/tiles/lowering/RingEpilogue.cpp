#include "schedules/tiles/lowering/RingEpilogue.h"

#include "schedules/tiles/lowering/RingLoads.h"
#include "schedules/tiles/lowering/RowSquares.h"

using namespace mlir;

namespace onnxc::schedules {
using sym::Expr;

static constexpr std::string_view kHeader = "BlockResults.cuh", kMerge = "SoftmaxMerge.cuh";
/// The passes are unrolled this many times, and loop beyond that.
static constexpr int64_t kMaxUnrolledPasses = 8;
/// What a thread loads for them before the steps, so that it is there in time.
static constexpr int64_t kMaxEarlyBytes = 160;

RingEpilogue::RingEpilogue(const Emitter &e, const Place &place)
    : e(e), place(place), output(place.inBatch) {
  if (e.program.hasSoftmax())
    return;
  int64_t width = 8, threads = e.layout.threads, aligned = e.alignedRun();
  auto leavesIdle = [&] { return int64_t{e.layout.ownRows} * e.tiling.columns / width < threads; };
  while ((width > aligned || (width > 2 && leavesIdle())) &&
         e.tiling.columns / (width / 2) <= threads)
    width /= 2;
  int64_t runs = e.tiling.columns / width;
  rowsPerPass = std::max<int64_t>(threads / runs, 1);
  passes = llvm::divideCeilSigned(e.layout.ownRows, rowsPerPass);
  lane = e.b.addDim(width);
  pass = e.b.addDim(passes <= kMaxUnrolledPasses ? passes : kMaxUnrolledPasses / 2);
  Expr thread = e.b.id(LaunchUnit::ThreadX);
  bool alongRows = threads % runs == 0 && e.storesAlongRows();
  ownRun = alongRows ? thread / rowsPerPass : thread % runs;
  ownRow = alongRows ? thread % rowsPerPass : thread / runs;
}

std::string RingEpilogue::spellResults() const {
  const Layout &layout = e.layout;
  return fmt::format("ring::Results{{.start = {}, .mailbox = {}, .ownRows = {}, .pitch = {}, "
                     ".split = {}, .termWarps = {}, .team = {}, .order = tile::Order({})}}",
                     layout.resultsStart, layout.mailbox, layout.ownRows, layout.pitch,
                     e.tiling.split, e.tiling.termTeams, e.tiling.team(),
                     static_cast<int>(place.columnOrder));
}

void RingEpilogue::open() const {
  if (e.program.hasSoftmax() || e.tiling.split == 1)
    return;
  Expr rows = min(max(e.tiling.rows - place.rank * e.layout.ownRows, 0), e.layout.ownRows);
  int64_t rowBytes = std::ssize(e.program.results) * e.tiling.split * e.tiling.termTeams *
                     e.tiling.columns * graph::byteWidth(e.sumType);
  e.call({kHeader, fmt::format("ring::openMailbox<{}>", spellResults())},
         e.number(rows * rowBytes + e.layout.squaresBytes));
}

void RingEpilogue::loadWeights() {
  if (e.program.hasSoftmax())
    return;
  if (e.tiling.split > 1)
    e.call({kHeader, fmt::format("ring::awaitPeers<{}>", spellResults())});
  place.bindColumns(e, output, ownRun, lane.extent, lane.symbol);
  room = e.loadAhead(output, e.storedValues(), kMaxEarlyBytes, /*onlyWeights=*/true);
}

void RingEpilogue::loadOthers() {
  if (e.program.hasSoftmax())
    return;
  if (pass.extent == passes)
    ownsRows = bindRows(output, pass.symbol);
  e.loadAhead(output, e.storedValues(), room);
}

sym::Cond RingEpilogue::bindRows(Evaluator &values, const Expr &inPass) const {
  AxisSet axes = e.program.dimensions.rows;
  Expr row = inPass * rowsPerPass + ownRow, inTile = place.rank * e.layout.ownRows + row;
  Expr point = place.rows.front().first + inTile;
  sym::Cond isOwn = ownRow < rowsPerPass && row < e.layout.ownRows && inTile < e.tiling.rows;
  int halo = e.coverage.haloRows;
  if (halo > 0) {
    const Expr &length = e.axes.extent(axes.members().back());
    isOwn = isOwn && (axes.size() == 1 ? point : point % (length + halo)) < length;
  }
  return bindPoint(values, axes, point, isOwn, halo);
}

void RingEpilogue::finish(const Finished &finished, const Warp &warp, const Expr &steps) {
  if (finished.softmax)
    return mergeSoftmax(finished, steps);
  if (e.tiling.split == 1)
    e.b.barrier();
  Value share =
      e.make({kHeader, "ring::shareOf"}, {e.number(warp.startAlong(e.tiling, Dimension::Rows)),
                                          e.number(warp.startAlong(e.tiling, Dimension::Columns)),
                                          e.number(warp.termTeam(e.tiling))});
  for (auto [number, sums] : llvm::enumerate(finished.sums))
    e.call({kHeader, fmt::format("ring::deliver<{}, {}>", spellResults(), number)}, {sums, share});
  if (e.tiling.split == 1)
    e.b.barrier();
  else
    e.call({kHeader, fmt::format("ring::receive<{}>", spellResults())});

  if (pass.extent == passes)
    return finishPasses(output, 0, ownsRows);
  e.b.repeat(sym::ceilDiv(passes, pass.extent), {}, [&](const Expr &round, ValueRange) {
    Evaluator inner = output;
    Expr done = round * pass.extent;
    finishPasses(inner, done, bindRows(inner, done + pass.symbol));
    return Values();
  });
}

void RingEpilogue::finishPasses(Evaluator &values, const Expr &done, const sym::Cond &isOwn) const {
  for (auto [number, result] : llvm::enumerate(e.program.results)) {
    std::vector<Values> rows;
    for (int64_t each = 0; each < pass.extent; ++each) {
      Expr row = min((done + each) * rowsPerPass + ownRow, e.layout.ownRows - 1);
      rows.push_back(e.call({kHeader, fmt::format("ring::sumsAt<{}, {}, {}, {}>", spellResults(),
                                                  number, spellElement(e.sumType), lane.extent)},
                            {e.number(row), e.number(ownRun * lane.extent)}, {},
                            SmallVector<Type>(lane.extent, e.sumType)));
    }
    Tile sums = {{lane, pass}};
    for (const Point &point : pointsOf(sums.dims))
      sums.values.push_back(rows[point[pass]][point[lane]]);
    values.set(result, sums);
  }
  Expr row = place.rank * e.layout.ownRows + (done + pass.symbol) * rowsPerPass + ownRow;
  SquaresReader(e).provide(values, min(row, e.tiling.rows - 1), pass);
  e.finish(values, isOwn);
}

void RingEpilogue::mergeSoftmax(const Finished &finished, const Expr &steps) const {
  int64_t width = runOfFewRows(e);
  std::string merge = fmt::format(
      "tile::Merge{{.rows = {}, .columns = {}, .termWarps = {}, .split = {}, .width = {}, "
      ".nanIsZero = {}}}",
      e.tiling.rows, e.tiling.columns, e.tiling.termTeams, e.tiling.split, width,
      tile::StoreOp(e.program.store).getNanIsZero());
  Value rows = e.number(e.axes.extent(e.program.dimensions.rows) - place.rows.front().first);
  e.call({kMerge, fmt::format("tile::spillPart<{}>", merge)},
         {finished.sums.front(), finished.softmax, rows});

  Lambda finishRun = e.procedure(2, [&](ValueRange given) {
    Evaluator values = place.inBatch;
    Dim inRun = e.b.addDim(width);
    place.bindRows(values, e.b.indices.name(given[0], e.tiling.rows));
    place.bindColumns(e, values, e.b.indices.name(given[1], e.tiling.columns, width) / width, width,
                      inRun.symbol);
    values.set(e.program.results.front(), {{inRun}, llvm::to_vector<8>(given.drop_front(2))});
    e.finish(values);
  });
  finishRun.parameters.append(width, e.f32);
  SmallVector<Lambda, 2> lambdas = {finishRun};
  if (IntegerAttr sink = tile::StoreOp(e.program.store).getSinkAttr())
    lambdas.push_back(
        {{e.i32}, [&, sink](ValueRange given) -> Values {
           Evaluator values = place.inBatch;
           place.bindRows(values, e.b.indices.name(given[0], e.tiling.rows));
           return {values.evaluate(e.b.kernel.valueNumbered(sink.getInt())).values.front()};
         }});
  // A row that sees none of its terms is NaN, but a row of no terms is 0.
  Expr counted = e.program.band ? max(steps, min(e.coverage.steps, 1)) : steps;
  e.call({kMerge, fmt::format("tile::mergeAndFinish<{}>", merge)},
         {rows, e.number(counted), finished.rate}, lambdas);
}

} // namespace onnxc::schedules
