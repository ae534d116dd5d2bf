// Writes a tile program's kernel around Ring.cuh.
#include "schedules/tiles/Packs.h"
#include "schedules/tiles/lowering/LiveBatches.h"
#include "schedules/tiles/lowering/NewRow.h"
#include "schedules/tiles/lowering/Pipelines.h"
#include "schedules/tiles/lowering/RingEpilogue.h"
#include "schedules/tiles/lowering/RingLoads.h"
#include "schedules/tiles/lowering/SideStores.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {
using sym::Expr;

constexpr std::string_view kHeader = "Ring.cuh";

class RingStages : public Stages {
public:
  RingStages(const Emitter &e, const RingLoads &loads, Value ring)
      : e(e), loads(loads), ring(ring) {}

  Values acquire(const Expr &step) override {
    Lambda prepareResident = e.procedure(0, [&](ValueRange) { loads.prepareResident(); });
    Value stage =
        e.call({kHeader, "ring::acquire"}, {ring, e.number(step)}, prepareResident, e.i32).front();
    return {stage, e.plus(stage, e.layout.leftBytes)};
  }
  void issued(const Expr &step, bool stillRead) override {
    e.call({kHeader, fmt::format("ring::refill<{}>", stillRead)}, {ring, e.number(step)});
  }

private:
  const Emitter &e;
  const RingLoads &loads;
  Value ring;
};

class RingLowering {
public:
  explicit RingLowering(const Emitter &e)
      : e(e), b(e.b), tiling(e.tiling), place{Evaluator(e.b)},
        rowTiles(b.indices.simplify(e.coverage.rowTiles)) {}

  void run() {
    // Blocks with the same rows are neighbours, so the left factor leaves memory once. But the
    // later rows of a causal band see more keys; they start first, so that all end together.
    SmallVector<Expr> counts = {e.coverage.batches, rowTiles,
                                ceilDiv(e.coverage.columns, tiling.columns), tiling.split};
    size_t batchAt = e.program.band ? 1 : 0;
    std::swap(counts[0], counts[batchAt]);
    Expr multiplying = b.indices.simplify(sym::product(counts)), copying = blocksForSideStores(e);
    launch(multiplying + copying);

    Expr block = b.id(LaunchUnit::BlockX);
    if (!copying.is(0))
      e.when(block >= multiplying,
             [&] { lowerSideStores(e, e.named(block - multiplying, copying)); });
    e.when(copying.is(0) ? sym::Cond() : block < multiplying, [&] {
      SmallVector<Expr> at =
          delinearize(copying.is(0) ? block : e.named(block, multiplying), counts);
      for (auto [position, count] : llvm::zip(at, counts))
        position = e.named(position, count);
      rowTile = e.program.band ? rowTiles - 1 - at[0] : at[1];
      locate(at[batchAt], at[2], at[3]);
      std::optional<Expr> live = readLiveBatches(e);
      e.when(live ? at[batchAt] < *live : sym::Cond(), [&] { takeTile(); });
    });
  }

private:
  void launch(const Expr &blocks) {
    b.setLaunch({blocks, 1, 1}, {e.layout.threads, 1, 1});
    // Unless it knows that blocks are few, the compiler saves registers and serializes loads.
    for (int64_t each : {2, 1})
      if (b.indices.canProve(blocks <= each * e.layout.target.multiprocessors) &&
          each * e.layout.threads * e.layout.registerLimit <= Target::kRegisters)
        b.op.setMinBlocks(each);
    if (tiling.split > 1)
      b.op.setCluster(ArrayRef<int64_t>{tiling.split, 1, 1});
    b.op.setSharedBytes(e.layout.sharedBytes);
    b.op.setCooperative(true);
    b.op.setExactSm(e.layout.warpgroups);
  }

  void locate(const Expr &batch, const Expr &columnTile, const Expr &rank) {
    const Dimensions &dimensions = e.program.dimensions;
    bindPoint(place.inBatch, e.program.batch, batch);
    Expr first = rowTile * tiling.rows;
    place.rows = {
        {dimensions.rows, first, min(first + tiling.rows, e.axes.extent(dimensions.rows)) - 1}};
    place.bindRows = [first, axes = dimensions.rows](Evaluator &values, const Expr &row) {
      return bindPoint(values, axes, first + row);
    };
    place.columnAxes = dimensions.columns;
    place.columnTile = columnTile;
    place.rank = rank;
    if (e.program.isProduct)
      place.columnOrder = tiling.swapped ? Order::Pairs : Order::Fours;
    else
      place.termOrder = Order::Eights;
  }

  void takeTile() {
    prefetchFirstRows(e, place);
    if (!llvm::all_of(e.program.pinned, std::bind_front(&Kernel::readsOnlyWeights, &b.kernel)))
      b.wait();
    for (Value subscript : e.program.pinned)
      place.inBatch.pin(subscript.getDefiningOp<kernel::SubscriptOp>());
    // Such as whether a row is valid, which would else be read at the very end.
    for (const MemoryAccess &access : b.kernel.accesses())
      if (e.program.band && access.isWeight() && !access.isIndirect() &&
          e.program.batch.contains(access.axes))
        place.inBatch.evaluate(access.result());
    Place::Steps all = place.visibleSteps(e);
    // The blocks that a short cache does not need leave at once.
    sym::Cond isSpare =
        e.program.hasSoftmax() ? all.count <= 1 && place.rank > 0 : sym::Cond::constant(false);
    e.when(isSpare, [&] { b.wait(); });
    e.when(!isSpare, [&] { takeSteps(all); });
  }

  void takeSteps(const Place::Steps &all) {
    Expr share = ceilDiv(all.count, tiling.split), done = place.rank * share;
    Place::Steps own = all;
    if (tiling.split > 1)
      own = {all.first + done, b.indices.simplify(max(min(all.count - done, share), 0))};
    RingLoads loads(e, place, own);
    RingEpilogue epilogue(e, place);

    epilogue.open();
    std::string shape = fmt::format(
        "ring::Shape{{.stages = {}, .start = {}, .stageBytes = {}, .warpgroups = {}, "
        ".copiesEarly = {}, .copiesLate = {}}}",
        tiling.stages, e.layout.residentBytes, e.layout.leftBytes + e.layout.rightBytes,
        e.layout.warpgroups, loads.onlyCopies(/*early=*/true), loads.onlyCopies(/*early=*/false));
    Expr stages = e.layout.overlaps ? own.count + min(own.count, 1) : own.count;
    // A cache may be too large to bring ahead.
    Expr sharers = e.program.isProduct ? rowTiles : 0;
    Value ring = e.make({kHeader, fmt::format("ring::open<{}>", shape)},
                        {loads.fills(), e.number(stages), e.number(rowTile), e.number(sharers)});
    epilogue.loadWeights();
    b.wait();
    epilogue.loadOthers();
    loads.startResident();
    e.call({kHeader, "ring::start"}, ring);
    loads.appendResident();

    Warp warp = {b.id(LaunchUnit::ThreadX) / Target::kWarpSize};
    if (e.layout.warpgroups && tiling.groups() > 1)
      warp.number = b.indices.name(e.call({kHeader, "tile::warpNumber"}, {}, {}, e.i32).front(),
                                   tiling.warps());
    RingStages steps(e, loads, ring);
    epilogue.finish(lowerSteps(e, place, warp, steps, own), warp, all.count);
  }

  const Emitter &e;
  KernelBuilder &b;
  const Tiling &tiling;
  Place place;
  Expr rowTiles, rowTile;
};

} // namespace

void lowerOnRing(const Emitter &e) { RingLowering(e).run(); }

} // namespace onnxc::schedules
