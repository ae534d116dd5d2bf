// A warpgroup's contractions run in the background, in groups. This waits for a group only where
// its sums are next used, so a program says nothing about that.
#include "schedules/tiles/lowering/Steps.h"

#include "schedules/tiles/lowering/Operations.h"

#include <deque>

using namespace mlir;

namespace onnxc::schedules {
namespace {
using sym::Expr;

constexpr std::string_view kHeader = "RegisterTile.cuh";

class StepLowering {
public:
  StepLowering(const Emitter &e, const Place &place, const Warp &warp, Stages &stages,
               const Place::Steps &steps)
      : e(e), pipeline(e.program.pipeline), tail(e.layout.overlaps ? e.program.tail : nullptr),
        stages(stages), steps(steps), operations(e, place, warp),
        isAsync(e.layout.warpgroups && !e.program.instruction.addsOutside),
        stillRead(isAsync && e.program.isProduct && !e.program.widens) {}

  Finished run() {
    for (Value initial : pipeline.getInitial()) {
      operations.declare(initial);
      touch(initial);
    }
    pinWritten();
    stages.begin();
    if (tail) {
      operations.declare(tail.getLhs());
      e.when(e.tiling.usesTma() ? sym::Cond() : steps.count > 0, [&] { runOverlapped(); });
    } else {
      // A short cache takes one step, and its code should then be straight.
      bool mayHaveOneStep =
          e.layout.hasOneStep || (e.program.band && e.tiling.rows == Tiling::kWarpRows);
      if (mayHaveOneStep && !e.tiling.usesTma() && !isAsync)
        e.when(steps.count > 0, [&] { runPeeled(); });
      else
        repeat(steps.count * (e.tiling.usesTma() ? e.coverage.taps : 1),
               [&](const Expr &i) { step(i, e.layout.hasOneStep ? Kind::First : Kind::Later); });
      stages.passTurn();
      operations.shareSquares();
      awaitAll();
    }
    stages.end(stillRead);

    tile::StoreOp store = e.program.store;
    Finished finished;
    for (Value tile : store.getTiles())
      finished.sums.push_back(operations.objectOf(tile));
    if (Value softmax = store.getSoftmax()) {
      finished.softmax = operations.objectOf(softmax);
      finished.rate = operations.rateOf(*pipeline.getOps<tile::SoftmaxOp>().begin());
    }
    return finished;
  }

private:
  /// The first step has no sums to rescale, and no tail of an earlier one.
  enum class Kind { First, Later, OnlyTail };

  void repeat(const Expr &count, function_ref<void(const Expr &)> body) {
    e.b.repeat(count, {}, [&](const Expr &i, ValueRange) {
      cast<loop::ForOp>(e.b.builder.getBlock()->getParentOp()).setUnroll(1);
      body(i);
      return Values();
    });
  }

  void runPeeled() {
    step(0, Kind::First);
    if (!e.layout.hasOneStep)
      repeat(steps.count - 1, [&](const Expr &i) { step(i + 1, Kind::Later); });
  }

  void runOverlapped() {
    runPeeled();
    stages.passTurn();
    step(steps.count, Kind::OnlyTail);
  }

  void step(const Expr &i, Kind kind) {
    current = i, hasIssued = false;
    Expr absolute;
    if (kind != Kind::OnlyTail && (!e.program.isProduct || e.program.widens)) {
      absolute = e.named(steps.first + i, e.coverage.steps);
      operations.loadAhead(absolute);
    }
    Values addresses = stages.acquire(i);
    if (!isAsync)
      beforeWaiting();
    for (int tap = 0; tap < (e.tiling.usesTma() ? 1 : e.coverage.taps); ++tap) {
      operations.setStage(addresses, tap);
      kind == Kind::OnlyTail ? contract(tail) : emitBody(absolute, kind);
    }
    commit();
    if (!stillRead)
      awaitAll();
    if (!std::exchange(hasIssued, true))
      stages.issued(i, stillRead);
    pinWritten();
    stages.release(i, stillRead);
    // Among the instructions, it would hold up their start. Its stage stays for another step.
    if (e.program.squares && stillRead)
      operations.squares(e.program.squares);
  }

  void emitBody(const Expr &absolute, Kind kind) {
    bool owesTail = tail && kind == Kind::Later;
    for (Operation &op : pipeline.getBody()->without_terminator()) {
      if (isa<tile::LoadOp>(op) || &op == tail || (isa<tile::SquaresOp>(op) && stillRead))
        continue;
      if (!isa<tile::ContractOp, tile::WidenOp>(op)) {
        if (std::exchange(owesTail, false))
          contract(tail);
        if (isa<tile::RescaleOp>(op) && kind == Kind::First)
          continue;
        llvm::for_each(op.getOperands(), [&](Value operand) { await(operand); });
        // The tail of the step before reads the fragments that this overwrites.
        if (tail && isa<tile::ConvertOp>(op))
          awaitAll();
      }
      TypeSwitch<Operation *>(&op)
          .Case([&](tile::ContractOp contraction) { contract(contraction); })
          .Case([&](tile::WidenOp widen) { operations.widen(widen); })
          .Case([&](tile::SquaresOp squares) { operations.squares(squares); })
          .Case([&](tile::MapOp map) { operations.map(map); })
          .Case([&](tile::SoftmaxOp softmax) {
            operations.softmax(softmax, absolute, kind == Kind::First);
          })
          .Case([&](tile::RescaleOp rescale) {
            operations.rescale(rescale);
            touch(rescale);
          })
          .Case([&](tile::ConvertOp convert) {
            if (!tail || convert != tail.getLhs().getDefiningOp())
              operations.declare(convert);
            operations.convert(convert);
          });
    }
  }

  void contract(tile::ContractOp op) {
    if (!op.getInto())
      operations.declare(op);
    if (isAsync && open.empty()) {
      pinWritten();
      e.call({kHeader, "beginMmas"});
    }
    operations.contract(op);
    if (!isAsync)
      return;
    open.insert(operations.objectOf(op));
    if (!isa<tile::YieldOp>(*op->user_begin()))
      commit();
  }

  void commit() {
    if (open.empty())
      return;
    e.call({kHeader, "commitMmas"});
    running.push_back(open.takeVector());
  }

  void beforeWaiting() {
    if (!std::exchange(hasIssued, true))
      stages.issued(current, /*stillRead=*/false);
  }

  void await(Value tile) {
    commit();
    Value object = operations.objectOf(tile);
    auto group =
        llvm::find_if(running, [&](auto &each) { return llvm::is_contained(each, object); });
    if (group != running.end())
      awaitAllBut(running.end() - group - 1);
  }

  void awaitAll() {
    commit();
    if (!running.empty())
      awaitAllBut(0);
  }

  void awaitAllBut(size_t latest) {
    beforeWaiting();
    e.call({kHeader, fmt::format("waitMmas<{}>", latest)});
    for (; running.size() > latest; running.pop_front())
      written.insert_range(running.front());
    pinWritten();
  }

  /// Notes that ordinary instructions wrote the sums.
  void touch(Value tile) {
    if (isAsync && isa<tile::TileType>(tile.getType()))
      written.insert(operations.objectOf(tile));
  }

  void pinWritten() {
    for (Value object : written.takeVector())
      e.call({kHeader, "tile::pin"}, object);
  }

  const Emitter &e;
  tile::PipelineOp pipeline;
  /// Null unless it runs a step late.
  tile::ContractOp tail;
  Stages &stages;
  const Place::Steps &steps;
  Operations operations;
  const bool isAsync, stillRead;

  Expr current;
  bool hasIssued = false;
  /// The sums of the group that is being started, and of those that have been.
  llvm::SetVector<Value> open, written;
  std::deque<SmallVector<Value, 0>> running;
};

} // namespace

Finished lowerSteps(const Emitter &e, const Place &place, const Warp &warp, Stages &stages,
                    const Place::Steps &steps) {
  return StepLowering(e, place, warp, stages, steps).run();
}

} // namespace onnxc::schedules
