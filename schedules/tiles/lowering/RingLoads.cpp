#include "schedules/tiles/lowering/RingLoads.h"

#include "schedules/tiles/Packs.h"

using namespace mlir;

namespace onnxc::schedules {
using enum Dimension;
using sym::Expr;
using tile::View;

static constexpr std::string_view kHeader = "TileFill.cuh";

int64_t runOfFewRows(const Emitter &e) {
  constexpr int64_t kLongest = 8;
  int64_t rows = e.b.schedule.typical(e.axes.extent(e.program.dimensions.rows));
  int64_t results = std::min<int64_t>(rows, e.tiling.rows) * e.tiling.columns;
  return std::clamp<int64_t>(std::bit_floor<uint64_t>(results / e.layout.threads), 2, kLongest);
}

/// As a thread writes it.
static std::string_view spellStored(const TileLoad &load) {
  return spellElement(load.bits <= CHAR_BIT ? load.value.getType() : load.type.getElement());
}

static int64_t elementsOfPack(const TileLoad &load) {
  return kPackBytes * CHAR_BIT / std::max(load.bits, CHAR_BIT);
}

/// The one subscript through which a copy finds each of its rows, or null.
static Value indexOfRows(const Emitter &e, const TileLoad &load) {
  kernel::LoadOp source = load.source;
  if (!source || load.type.getFirst() != Terms ||
      e.axes.in(source.getMask()).intersects(load.contiguous))
    return nullptr;
  auto indices = llvm::filter_to_vector(source.getSubscripts(), [&](Value subscript) {
    return !e.program.batch.contains(e.axes.of(subscript));
  });
  bool isOne = indices.size() == 1 &&
               (e.program.batch | e.program.dimensions.terms).contains(e.axes.of(indices.front()));
  return isOne ? indices.front() : nullptr;
}

RingLoads::RingLoads(const Emitter &e, const Place &place, const Place::Steps &steps)
    : e(e), place(place), steps(steps) {
  const std::optional<Band> &band = e.program.band;
  for (const TileLoad &load : e.program.loads) {
    std::optional<NewRow> fresh = NewRow::of(e, load);
    if (!fresh || fresh->position || !indexOfRows(e, load) || !band ||
        !e.program.batch.contains(e.axes.in(band->end)))
      continue;
    lastRows[&load] = {max(place.inBatch.here(band->end) - 1, 0), e.make({kHeader, "tile::Flag"})};
  }
}

bool RingLoads::onlyCopies(bool early) const {
  return llvm::all_of(e.program.loads, [&](const TileLoad &load) {
    return load.isResident() || load.isEarly != early || load.view == View::Copied ||
           load.view == View::Rewritten || (load.view == View::Appended && load.source);
  });
}

Value RingLoads::fills() const {
  auto starting = [&](bool early) {
    return e.procedure(3, [this, early](ValueRange given) {
      forEachOfStep(given[1], given[2], [&](const Tile &tile) {
        if (tile.load.isEarly == early)
          start(tile, given[0]);
      });
    });
  };
  auto finishing = [&](void (RingLoads::*phase)(const Tile &) const) {
    return e.procedure(2, [this, phase](ValueRange given) {
      forEachOfStep(given[0], given[1], [&](const Tile &tile) { (this->*phase)(tile); });
    });
  };
  return e.make({"Ring.cuh", "ring::fillsOf"}, {},
                {starting(true), starting(false), finishing(&RingLoads::append),
                 finishing(&RingLoads::prepare)});
}

void RingLoads::startResident() const {
  forEachResident([&](const Tile &tile) { start(tile, e.number(0)); });
}
void RingLoads::appendResident() const {
  forEachResident([&](const Tile &tile) { append(tile); });
}
void RingLoads::prepareResident() const {
  forEachResident([&](const Tile &tile) { prepare(tile); });
}

void RingLoads::forEachResident(Visit visit) const {
  for (auto [load, slot] : llvm::zip_equal(e.program.loads, e.layout.slots))
    if (load.isResident())
      visit({load, slot, e.call({kHeader, "sharedAt"}, e.number(slot.offset), {}, e.i32).front()});
}

void RingLoads::forEachOfStep(Value stage, Value step, Visit visit) const {
  for (auto [load, slot] : llvm::zip_equal(e.program.loads, e.layout.slots)) {
    if (load.isResident())
      continue;
    sym::Cond exists;
    if (e.layout.overlaps) {
      Expr own = e.b.indices.name(step, e.coverage.steps + 1);
      exists = slot.lags ? own > 0 : own < steps.count;
    }
    e.when(exists, [&, &load = load, &slot = slot] {
      int offset = slot.offset + (slot.group == Slot::Group::Right ? e.layout.leftBytes : 0);
      Value absolute = e.plus(step, steps.first - slot.lags);
      visit({load, slot, e.plus(stage, offset), e.b.indices.name(absolute, e.coverage.steps)});
    });
  }
}

std::string RingLoads::spellFill(const Tile &tile) const {
  Dimension first = tile.load.type.getFirst();
  Order order = first == Columns ? place.columnOrder
                : first == Terms ? place.termOrder
                                 : Order::Natural;
  const Slot &slot = tile.slot;
  return fmt::format("tile::Fill{{.rows = {}, .taps = {}, .packs = {}, .rowBytes = {}, "
                     ".panelBytes = {}, .threads = {}, .order = tile::Order({}), .gathers = {}}}",
                     slot.rows, slot.taps, slot.packs, slot.rowBytes, slot.panelBytes,
                     e.layout.threads, static_cast<int>(order), tile.load.view == View::Gathered);
}

/// `visit` gets (address, row, tap, pack).
void RingLoads::forEachPack(const Tile &tile, function_ref<void(ValueRange)> visit) const {
  e.call({kHeader, fmt::format("tile::forEachPack<{}>", spellFill(tile))}, tile.address,
         e.procedure(4, visit));
}

Expr RingLoads::firstRowOf(const Tile &tile) const {
  Dimension first = tile.load.type.getFirst();
  return first == Rows      ? place.rows.front().first
         : first == Columns ? place.columnTile * e.tiling.columns
                            : tile.step * e.tiling.terms;
}

sym::Cond RingLoads::bind(Evaluator &values, const Tile &tile, const Expr &row, const Expr &run,
                          int64_t width, const Expr &lane) const {
  const TileLoad &load = tile.load;
  Dimension first = load.type.getFirst(), second = load.type.getSecond();
  sym::Cond hasRow = bindPoint(values, e.program.dimensions[first], firstRowOf(tile) + row, {},
                               first == Rows ? e.coverage.haloRows : 0);
  if (second == Columns)
    return hasRow && place.bindColumns(e, values, run, width, lane);
  AxisSet axes = load.contiguous;
  if (second == Features)
    return hasRow && bindRun(values, axes, run, width, lane);
  if (const auto &window = e.program.window; window && e.tiling.window)
    axes = axes - AxisSet::of(window->tap);
  int64_t depth = tile.slot.packs * elementsOfPack(load);
  if (e.b.indices.canProve(eq(e.axes.extent(axes.members().back()) % depth, 0)))
    return hasRow && bindRun(values, axes, tile.step, depth, run * width + lane);
  return hasRow && bindRun(values, axes, tile.step * (depth / width) + run, width, lane);
}

sym::Cond RingLoads::bindPack(Evaluator &values, const Tile &tile, ValueRange pack,
                              const Expr &lane) const {
  if (const auto &window = e.program.window; window && e.tiling.window)
    values.bind(window->tap, tile.load.hasRows() ? window->firstTap()
                                                 : e.b.indices.name(pack[2], tile.slot.taps));
  return bind(values, tile, e.b.indices.name(pack[1], tile.slot.rows),
              e.b.indices.name(pack[3], tile.slot.packs), elementsOfPack(tile.load), lane);
}

void RingLoads::start(const Tile &tile, Value action) const {
  bool isComputed = tile.load.view == View::Computed || tile.load.view == View::Gathered;
  if (Value index = indexOfRows(e, tile.load); index && !isComputed)
    return copyIndexed(tile, action, index);
  forEachPack(tile, [&](ValueRange pack) {
    isComputed ? computePack(tile, pack) : copyPack(tile, action, pack);
  });
}

/// All blocks read small weights from the same few lines of the L2 cache, which serves them in
/// turn.
static bool staysInL1(const TileLoad &load) {
  constexpr int64_t kMostBytes = 24 << 10;
  kernel::BufferType buffer = kernel::LoadOp(load.source).getBuffer().getType();
  return load.isEarly && buffer.getNumElements().constant().value_or(INT32_MAX) <=
                             kMostBytes / graph::byteWidth(buffer.getElementType());
}

/// All that is the same along a row is decided once, by the lane that loads its index.
void RingLoads::copyIndexed(const Tile &tile, Value action, Value index) const {
  // As `tile::copyIndexedPack` takes them.
  constexpr int64_t kZeros = -1, kLeftToAppend = -2;
  Scalars &scalars = e.b.scalars;
  Indices &indices = e.b.indices;
  kernel::LoadOp source = tile.load.source;
  auto test = [&](const sym::Cond &cond) { return indices.test(indices.simplify(cond)); };
  auto constant = [&](int64_t value) { return scalars.integer(indices.type(), value); };
  auto indexOf = [&](ValueRange given) {
    Evaluator values = place.inBatch;
    Expr row = indices.name(given[0], tile.slot.rows);
    sym::Cond exists = bind(values, tile, row, 0, elementsOfPack(tile.load), 0);
    sym::Cond isLeft = isLeftToAppend(tile, values, exists);
    if (auto last = lastRows.find(&tile.load); last != lastRows.end()) {
      sym::Cond isLast = eq(firstRowOf(tile) + row, last->second.position);
      e.call({kHeader, "tile::raiseIf"}, {last->second.hasOthers, test(isLeft && !isLast)});
      isLeft = isLeft || (exists && isLast);
    }
    Value own = scalars.cast(values.evaluate(index).values.front(), indices.type());
    own = scalars.select(test(exists && values.locate(source).mask), own, constant(kZeros));
    return Values{scalars.select(test(isLeft), constant(kLeftToAppend), own)};
  };
  Lambda copy = e.procedure(4, [&](ValueRange pack) {
    Evaluator values = place.inBatch;
    // The index says whether the row exists, which leaves the pack's place in any row.
    sym::Cond exists = bind(values, {tile.load, tile.slot, tile.address, 0}, 0,
                            indices.name(pack[3], tile.slot.packs), elementsOfPack(tile.load), 0);
    bindPack(values, tile, pack, 0);
    values.set(index, {{}, {pack.back()}});
    e.call({kHeader, "tile::copyIndexedPack"},
           {action, pack[0], e.b.bufferFor(source.getBuffer()),
            indices.offset(values.locate(source).offset, source.getBuffer().getType()), pack.back(),
            test(exists)});
  });
  copy.parameters.push_back(indices.type());
  e.call({kHeader, fmt::format("tile::forEachIndexedPack<{}>", spellFill(tile))}, tile.address,
         {Lambda{{e.i32}, indexOf}, copy});
}

sym::Cond RingLoads::isLeftToAppend(const Tile &tile, Evaluator &values,
                                    const sym::Cond &exists) const {
  if (std::optional<NewRow> fresh = NewRow::of(e, tile.load))
    return exists && fresh->isAt(values);
  if (tile.load.view != View::Appended)
    return sym::Cond::constant(false);
  return tile.load.source ? exists && !values.locate(tile.load.source).mask : exists;
}

void RingLoads::copyPack(const Tile &tile, Value action, ValueRange pack) const {
  Evaluator values = place.inBatch;
  sym::Cond exists = bindPack(values, tile, pack, 0);
  kernel::LoadOp source = tile.load.source;
  e.when(!isLeftToAppend(tile, values, exists), [&] {
    if (!source)
      return (void)e.call({kHeader, "tile::clearPack"}, pack[0]);
    Element first = values.locate(source);
    e.call({kHeader, fmt::format("tile::copyPack<{}>", staysInL1(tile.load))},
           {action, pack[0], e.b.bufferFor(source.getBuffer()),
            e.b.indices.offset(first.offset, source.getBuffer().getType()),
            e.b.indices.test(e.b.indices.simplify(first.mask && exists))});
  });
}

void RingLoads::computePack(const Tile &tile, ValueRange pack) const {
  const TileLoad &load = tile.load;
  Evaluator values = place.inBatch;
  Dim lane = e.b.addDim(elementsOfPack(load));
  sym::Cond exists = bindPack(values, tile, pack, lane.symbol);
  Type scalar = load.value.getType();
  if (kernel::LoadOp source = load.source) {
    Values copied = e.call(
        {kHeader, fmt::format("tile::readPack<{}, {}>", spellStored(load), spellElement(scalar))},
        pack[0], {}, SmallVector<Type>(lane.extent, scalar));
    values.set(source, {{lane}, {copied.begin(), copied.end()}});
  }
  Values inputs = {pack[0]};
  for (auto [position, value] : llvm::enumerate(values.evaluate(load.value).over({lane}))) {
    sym::Cond here = exists.substitute({{lane.symbol.name(), static_cast<int64_t>(position)}});
    inputs.push_back(e.b.scalars.select(e.b.indices.mask(e.b.indices.simplify(here)), value,
                                        e.b.scalars.zero(scalar)));
  }
  e.call({kHeader, fmt::format("tile::writeRun<{}>", spellStored(load))}, inputs);
}

void RingLoads::appendPack(const Tile &tile, const NewRow &fresh, ValueRange pack) const {
  Evaluator values = place.inBatch;
  Dim lane = e.b.addDim(elementsOfPack(tile.load));
  sym::Cond exists = bindPack(values, tile, pack, lane.symbol);
  e.when(exists.substitute({{lane.symbol.name(), 0}}) && fresh.isAt(values), [&] {
    Values inputs = {pack[0]};
    inputs.append(values.evaluate(fresh.value).over({lane}));
    e.call({kHeader, fmt::format("tile::writeRun<{}>", spellStored(tile.load))}, inputs);
  });
}

void RingLoads::append(const Tile &tile) const {
  const TileLoad &load = tile.load;
  if (load.view != View::Appended)
    return;
  int64_t width = runOfFewRows(e), runs = tile.slot.packs * elementsOfPack(load) / width;
  int64_t place = &load - e.program.loads.begin(), threads = e.layout.threads;
  Expr first = load.copied, end = e.axes.extent(e.program.dimensions[load.type.getFirst()]);
  std::optional<NewRow> fresh = NewRow::of(e, load);
  auto appendEach = [&](ValueRange pack) { appendPack(tile, *fresh, pack); };
  if (auto last = lastRows.find(&load); last != lastRows.end()) {
    e.call({kHeader, fmt::format("tile::forEachPackIfRaised<{}>", spellFill(tile))},
           {last->second.hasOthers, tile.address}, e.procedure(4, appendEach));
    first = last->second.position, end = first + 1, fresh.reset();
  } else if (fresh && fresh->position) {
    first = this->place.inBatch.here(*fresh->position), end = first + 1;
  } else if (fresh) {
    return forEachPack(tile, appendEach);
  }
  Lambda compute = e.procedure(3, [&](ValueRange given) {
    Evaluator values = this->place.inBatch;
    Dim lane = e.b.addDim(width);
    Expr row = e.b.indices.name(given[1], tile.slot.rows), run = e.b.indices.name(given[2], runs);
    sym::Cond exists = bind(values, tile, row, run, width, lane.symbol);
    exists = exists.substitute({{lane.symbol.name(), 0}});
    e.when(fresh ? exists && fresh->isAt(values) : exists, [&] {
      Values inputs = {given[0]};
      inputs.append(values.evaluate(fresh ? fresh->value : load.value).over({lane}));
      e.call({kHeader, fmt::format("tile::writeRun<{}>", spellStored(load))}, inputs);
    });
  });
  e.call({kHeader, fmt::format("tile::forEachRunOfRows<{}, {}, {}, {}>", spellFill(tile), runs,
                               width * load.bits / CHAR_BIT,
                               (threads - place * Target::kWarpSize % threads) % threads)},
         {tile.address, e.number(first - firstRowOf(tile)), e.number(end - firstRowOf(tile))},
         compute);
}

void RingLoads::prepare(const Tile &tile) const {
  tile::Math math = e.program.instruction.math;
  bool splits = math == tile::Math::Split && !tile.load.hasRows();
  if (tile.load.view != View::Rewritten && !splits && math != tile::Math::TF32)
    return;
  forEachPack(tile, [&](ValueRange pack) {
    if (tile.load.view == View::Rewritten)
      computePack(tile, pack);
    if (splits)
      e.call({kHeader, fmt::format("tile::splitPack<{}>", e.layout.lowPieces)}, pack[0]);
    if (math == tile::Math::TF32)
      e.call({kHeader, "tile::roundPackToTF32"}, pack[0]);
  });
}

} // namespace onnxc::schedules
