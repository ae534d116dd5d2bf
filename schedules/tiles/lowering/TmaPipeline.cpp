// Writes a tile program's kernel around TmaPipeline.cuh: its loads for the producer, and the rest
// for the consumers.
#include "schedules/tiles/lowering/Pipelines.h"
#include "schedules/tiles/lowering/TmaEpilogue.h"
#include "schedules/tiles/lowering/TmaGrid.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {
using sym::Expr;
using Group = Slot::Group;

constexpr std::string_view kHeader = "TmaPipeline.cuh";

class TmaStages : public Stages {
public:
  TmaStages(const Emitter &e, Value consumer, Expr boxes)
      : e(e), consumer(consumer), boxes(std::move(boxes)) {}

  void begin() override { e.call({kHeader, "tma::begin"}, consumer); }
  Values acquire(const Expr &) override {
    return e.call({kHeader, "tma::acquire"}, consumer, {}, {e.i32, e.i32});
  }
  void issued(const Expr &, bool) override { e.call({kHeader, "tma::issued"}, consumer); }
  void release(const Expr &step, bool stillRead) override {
    e.call({kHeader, fmt::format("tma::release<{}>", stillRead)}, {consumer, e.number(step)});
  }
  void passTurn() override { e.call({kHeader, "tma::passTurn"}, consumer); }
  void end(bool stillRead) override {
    e.call({kHeader, fmt::format("tma::end<{}>", stillRead)}, {consumer, e.number(boxes)});
  }

private:
  const Emitter &e;
  Value consumer;
  Expr boxes;
};

class TmaLowering {
public:
  TmaLowering(const Emitter &e, const Boxes &boxes)
      : e(e), b(e.b), tiling(e.tiling), layout(e.layout), boxes(boxes), grid(e, boxes),
        isPersistent(tiling.pipeline == Pipeline::Persistent) {}

  void run() {
    launch();
    for (size_t load = 0; load < e.program.loads.size(); ++load)
      maps.push_back(tensorMap(load));
    if (!isPersistent)
      own = grid.tileAt(b.id(LaunchUnit::BlockX));

    Lambda boxesOf = {{e.i32}, [&](ValueRange given) -> Values {
                        Place::Steps range = tileAt(given[0]).boxes;
                        return {e.number(range.first), e.number(range.count)};
                      }};
    auto copying = [&](Group group) {
      return e.procedure(5, [this, group](ValueRange given) { copy(group, given); });
    };
    Value copies =
        e.make({kHeader, "tma::copiesOf"}, {},
               {boxesOf, copying(Group::Resident), copying(Group::Left), copying(Group::Right)});
    Lambda prefetchMaps = e.procedure(0, [&](ValueRange) {
      for (Value map : llvm::reverse(maps))
        e.call({kHeader, "prefetchMap"}, map);
    });
    Lambda consuming = e.procedure(2, [&](ValueRange given) { consume(given); });
    consuming.parameters.push_back(e.object);
    e.call({kHeader, fmt::format("tma::run<{}>", spellShape())},
           {e.number(grid.readLiveTiles()), copies}, {prefetchMaps, consuming});
  }

private:
  void launch() {
    b.setLaunch({grid.tiles(), 1, 1}, {layout.threads, 1, 1});
    if (int64_t cluster = int64_t{tiling.multicast} * tiling.split; cluster > 1)
      b.op.setCluster(ArrayRef<int64_t>{cluster, 1, 1});
    b.op.setSharedBytes(layout.sharedBytes);
    b.op.setMinBlocks(isPersistent ? 1 : 2);
    b.op.setPersistent(isPersistent);
    b.op.setCooperative(true);
    b.op.setExactSm(true);
    b.op.setWaits(true);
  }

  std::string spellShape() const {
    std::map<Group, int> copied;
    bool isEarly = true;
    for (auto [number, load, slot] : llvm::enumerate(e.program.loads, layout.slots)) {
      copied[slot.group] += layout.copiedBytes(number);
      isEarly &= slot.group != Group::Right || load.isEarly;
    }
    int rightStart = layout.residentBytes + layout.leftSlots * layout.leftBytes;
    bool alternates = e.program.hasSoftmax() && tiling.groups() > 1;
    return fmt::format(
        "tma::Shape{{.consumers = {}, .sharers = {}, .persistent = {}, .registers = {}, "
        ".multicast = {}, .split = {}, .partsBytes = {}, .stages = {}, .taps = {}, "
        ".leftSlots = {}, .leftStart = {}, .leftBytes = {}, .tapBytes = {}, .rightStart = {}, "
        ".rightBytes = {}, .barriersStart = {}, .residentCopied = {}, .leftCopied = {}, "
        ".rightCopied = {}, .early = {}, .leftLags = {}, .splitsRight = {}, .shrinks = {}, "
        ".alternates = {}}}",
        layout.consumers(), tiling.groups(), isPersistent,
        layout.movesRegisters ? layout.registerLimit : 0, tiling.multicast, tiling.split,
        layout.partsBytes + layout.squaresBytes, tiling.stages, e.coverage.taps, layout.leftSlots,
        layout.residentBytes, layout.leftBytes,
        e.coverage.rowsPerTap * layout.slots.front().rowBytes, rightStart, layout.rightBytes,
        layout.barriersStart, copied[Group::Resident], copied[Group::Left], copied[Group::Right],
        isEarly, layout.overlaps, layout.lowPieces > 0, e.program.band.has_value(), alternates);
  }

  /// The blocks that each load a share of its rows for all.
  int sharersOf(const TileLoad &load) const {
    return load.hasRows() || load.isResident() ? 1 : tiling.multicast;
  }

  static int64_t elementsOfPanel(const TileLoad &load, const Slot &slot) {
    return slot.rowBytes * CHAR_BIT / std::max(load.bits, CHAR_BIT);
  }

  Value tensorMap(size_t number) {
    const TileLoad &load = e.program.loads[number];
    const Slot &slot = layout.slots[number];
    const StridedView &view = boxes.views[number];
    const Patch &patch = e.coverage.patch;
    SmallVector<int64_t> box(view.dimensions.size(), 1), steps = box;
    box[0] = elementsOfPanel(load, slot);
    for (auto [i, run] : llvm::enumerate(boxes.runsOf(load.type.getFirst()))) {
      box[1 + i] = load.hasRows() ? patch.sizes[i] + patch.halos[i] : slot.rows / sharersOf(load);
      steps[1 + i] = view.dimensions[1 + i].factors.at(run.last());
    }
    SmallVector<Expr> extents, strides;
    for (const StridedView::Dimension &dimension : view.dimensions)
      extents.push_back(dimension.extent), strides.push_back(dimension.stride);
    return b.create<loop::TensorMapOp>(
        b.builder.getI64Type(), b.bufferFor(kernel::LoadOp(view.load).getBuffer()), view.offset,
        extents, strides, box, steps, e.program.instruction.math == tile::Math::TF32);
  }

  TmaTile tileAt(Value number) {
    return own ? *own : grid.tileAt(b.indices.name(number, grid.tiles()));
  }

  /// The arguments are (tile, box, tap, address, barrier).
  void copy(Group group, ValueRange given) {
    if (llvm::none_of(layout.slots, [&](const Slot &slot) { return slot.group == group; }))
      return;
    TmaTile tile = tileAt(given[0]);
    std::map<unsigned, Expr> positions = tile.corner;
    SmallVector<Expr> counts = boxes.counts(tiling.terms, tiling.window);
    Expr box = b.indices.name(given[1], sym::product(counts));
    for (auto [run, count] : llvm::zip_equal(boxes.terms, counts)) {
      positions[run.last()] = box % count * (&run == boxes.terms.begin() ? tiling.terms : 1);
      box = box / count;
    }
    if (const std::optional<Boxes::Window> &window = boxes.window; window && tiling.window) {
      Expr tap = b.indices.name(given[2], window->taps);
      positions[boxes.terms[window->tap].last()] = window->shift > 0 ? tap : window->taps - 1 - tap;
    }
    if (!boxes.features.axes.empty())
      positions[boxes.features.last()] = 0;
    for (auto [number, slot] : llvm::enumerate(layout.slots))
      if (slot.group == group)
        copyBoxes(number, positions, tile.place, given.take_back(2));
  }

  sym::Substitution subscriptsOf(const TileLoad &load, Evaluator values) const {
    sym::Substitution all;
    for (Value each : kernel::LoadOp(load.source).getSubscripts()) {
      auto subscript = each.getDefiningOp<kernel::SubscriptOp>();
      all[subscript.getSymbol().name()] =
          b.indices.name(values.evaluate(each).values.front(), subscript.getExtent());
    }
    return all;
  }

  /// `to` has the group's address, and the barrier.
  void copyBoxes(size_t number, std::map<unsigned, Expr> positions, const Place &place,
                 ValueRange to) {
    const TileLoad &load = e.program.loads[number];
    const Slot &slot = layout.slots[number];
    unsigned contiguous = load.contiguous.members().back();
    if (load.bits < CHAR_BIT)
      positions[contiguous] = positions.at(boxes.terms.front().last()) * load.bits / CHAR_BIT;
    int sharers = sharersOf(load);
    sym::Substitution subscripts = subscriptsOf(load, place.inBatch);
    Expr skipped = place.rank % sharers * (slot.rows / sharers);
    Expr &firstRow = positions.at(boxes.runsOf(load.type.getFirst()).front().last());
    firstRow = firstRow + skipped;
    for (int panel = 0; panel < slot.panels; ++panel) {
      Values inputs = {
          maps[number],
          e.plus(to[0], skipped * slot.rowBytes + slot.offset + panel * slot.panelBytes), to[1]};
      for (const StridedView::Dimension &dimension : boxes.views[number].dimensions)
        inputs.push_back(e.number(dimension.coordinate(positions).substitute(subscripts)));
      e.call({kHeader, fmt::format("copyBox<{}>", sharers)}, inputs);
      positions.at(contiguous) = positions.at(contiguous) + elementsOfPanel(load, slot);
    }
  }

  /// The arguments are (tile, warp, consumer).
  void consume(ValueRange given) {
    TmaTile tile = tileAt(given[0]);
    Warp warp = {b.indices.name(given[1], tiling.warps())};
    TmaEpilogue epilogue(e, tile.place, warp);
    TmaStages stages(e, given[2], tile.boxes.count);
    epilogue.finish(lowerSteps(e, tile.place, warp, stages, tile.boxes), given[2]);
  }

  const Emitter &e;
  KernelBuilder &b;
  const Tiling &tiling;
  const Layout &layout;
  const Boxes &boxes;
  TmaGrid grid;
  bool isPersistent;
  /// By load.
  Values maps;
  /// Of a block that takes one tile.
  std::optional<TmaTile> own;
};

} // namespace

void lowerOnTma(const Emitter &e, const Boxes &boxes) { TmaLowering(e, boxes).run(); }

} // namespace onnxc::schedules
