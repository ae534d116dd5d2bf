#include "schedules/tiles/lowering/Operations.h"

#include "schedules/tiles/lowering/RowSquares.h"

#include <numbers>

using namespace mlir;

namespace onnxc::schedules {
using enum Dimension;
using sym::Expr;

static constexpr std::string_view kTiles = "RegisterTile.cuh", kSoftmax = "Softmax.cuh",
                                  kWiden = "Widen.cuh";
static constexpr int kMmaBytes = 32, kQuadLanes = 4, kHalfRows = 8, kWidenedTerms = 16;

Operations::Operations(const Emitter &e, const Place &place, const Warp &warp)
    : e(e), place(place), warp(warp) {
  if (e.program.isProduct && !e.program.widens)
    return;
  for (int line = 0; line < 2 * e.tiling.slabs(); ++line) {
    int slab = line / 2, half = line % 2;
    Expr quad = e.lane() / kQuadLanes;
    bool inPairs = e.tiling.swapped && place.columnOrder == Order::Pairs;
    Expr position = warp.firstPosition(e.tiling) + slab * Tiling::kSlabRows +
                    (inPairs ? quad * 2 + half : quad + half * kHalfRows);
    Evaluator &values = lines.emplace_back(place.inBatch);
    e.tiling.swapped ? place.bindColumns(e, values, position, 1, 0)
                     : place.bindRows(values, position);
  }
  if (e.program.widens) {
    instruction = e.b.addDim(shareOf(Terms) / kWidenedTerms);
  } else {
    laneTerms.push_back(e.b.addDim(shareOf(Terms) / kQuadLanes / runOfTerms()));
    laneTerms.push_back(e.b.addDim(runOfTerms()));
  }
  findBand();
}

void Operations::findBand() {
  Expr terms = e.axes.extent(e.program.dimensions.terms);
  if (!e.program.hasSoftmax() ||
      (!e.program.band && e.b.indices.canProve(eq(terms % e.tiling.terms, 0))))
    return;
  Band seen = e.program.band.value_or(Band{0, terms});
  Values ends;
  for (const Expr &end : {seen.first, seen.end})
    for (const Evaluator &line : lines)
      ends.push_back(e.number(line.here(end)));
  band = e.make({kSoftmax, "tile::bandOf"}, ends);
}

Value Operations::storageOf(Value tile) const {
  if (auto argument = dyn_cast<BlockArgument>(tile))
    return e.program.pipeline->getOperand(argument.getArgNumber());
  Value updated =
      TypeSwitch<Operation *, Value>(tile.getDefiningOp())
          .Case<tile::ContractOp, tile::SquaresOp>([](auto op) { return op.getInto(); })
          .Case<tile::PipelineOp, tile::MapOp, tile::SoftmaxOp, tile::RescaleOp>(
              [&](Operation *op) { return op->getOperand(cast<OpResult>(tile).getResultNumber()); })
          .Default(Value());
  return updated ? storageOf(updated) : tile;
}

int Operations::shareOf(Dimension dimension) const {
  return dimension == Terms      ? e.tiling.terms / e.tiling.termTeams
         : dimension == Features ? e.layout.sizeOf(Features)
                                 : e.tiling.width();
}

int Operations::runOfTerms() const { return place.termOrder == Order::Eights ? 8 : 2; }

static std::string_view spellFactor(Type element) {
  return element.isF32() ? "tf32" : spellElement(element);
}

std::string Operations::spellType(Value tile) const {
  auto type = dyn_cast<tile::TileType>(tile.getType());
  if (isa<tile::SquaresType>(tile.getType()))
    return fmt::format("tile::Squares<{}>", spellSquares(e));
  if (!type)
    return "tile::Softmax";
  if (type.getHome() == tile::Home::Shared) {
    const Slot &slot = e.layout.slotOf(tile);
    return fmt::format("SharedOperand<{}, {}, {}>", spellFactor(type.getElement()), slot.rowBytes,
                       slot.panelBytes);
  }
  int share = shareOf(type.getSecond());
  if (type.getHome() == tile::Home::Registers)
    return fmt::format("tile::Sums<{}, {}, {}>", spellElement(type.getElement()), e.tiling.slabs(),
                       share);
  int steps = share * e.program.elementBytes() / kMmaBytes;
  if (auto widen = tile.getDefiningOp<tile::WidenOp>()) {
    Value scale = e.b.kernel.valueNumbered(widen.getScaleAttr().getInt());
    return fmt::format("tile::Widened<{}, {}, {}, {}, {}, {}>", spellFactor(type.getElement()),
                       spellScale(scale), e.program.loadOf(widen.getCodes()).bits, e.tiling.slabs(),
                       steps, spellType(widen.getCodes()));
  }
  return fmt::format("tile::Fragments<{}, {}, {}>", spellFactor(type.getElement()),
                     e.tiling.slabs(), steps);
}

void Operations::declare(Value tile) {
  const char *how = tile.getDefiningOp<tile::ZerosOp>() ? "zeros" : "undefined";
  std::string_view header = isa<tile::SoftmaxType>(tile.getType())   ? kSoftmax
                            : isa<tile::SquaresType>(tile.getType()) ? kSquaresHeader
                                                                     : kTiles;
  objects[tile] = e.make({header, fmt::format("tile::{}<{}>", how, spellType(tile))});
}

void Operations::setStage(ValueRange addresses, int newTap) { stage = addresses, tap = newTap; }

Value Operations::operandOf(Value tile) {
  if (tile::typeOf(tile).getHome() != tile::Home::Shared)
    return objectOf(tile);
  const TileLoad &load = e.program.loadOf(tile);
  const Slot &slot = e.layout.slotOf(tile);
  Value start = slot.group == Slot::Group::Resident
                    ? e.call({kTiles, "sharedAt"}, e.number(0), {}, e.i32).front()
                    : stage[slot.group == Slot::Group::Right];
  start =
      e.plus(start, warp.startAlong(e.tiling, load.type.getFirst()) * slot.rowBytes +
                        warp.startAlong(e.tiling, load.type.getSecond()) * load.bits / CHAR_BIT);
  int skipped = tap * slot.rows;
  if (const auto &window = e.program.window; load.hasRows())
    skipped = window && e.tiling.window && !e.tiling.usesTma()
                  ? static_cast<int>((tap - window->firstTap()) * window->shift)
                  : 0;
  return e.make({kTiles, fmt::format("tile::operandAt<{}>", spellType(tile))},
                {start, e.number(slot.offset + skipped * slot.rowBytes)});
}

void Operations::contract(tile::ContractOp op) {
  Value first = op.getLhs(), second = op.getRhs();
  Dimension summed = tile::typeOf(first).getSecond();
  if (e.tiling.swapped)
    std::swap(first, second);
  const Instruction &row = e.program.instruction;
  std::string callee = fmt::format(
      "tile::{}<tile::Contraction{{.steps = {}, .team = {}, .warpgroups = {}, .transposed = {}, "
      ".accumulates = {}, .lowPieces = {}}}>",
      row.function, shareOf(summed) * e.program.elementBytes() / kMmaBytes, e.tiling.team(),
      e.layout.warpgroups, tile::typeOf(second).getFirst() == summed,
      static_cast<bool>(op.getInto()), e.layout.lowPieces);
  e.call({row.header, callee}, {objectOf(op), operandOf(first), operandOf(second)});
}

void Operations::squares(tile::SquaresOp op) {
  Value whole = e.make({kTiles, fmt::format("tile::operandAt<{}>", spellType(op.getInput()))},
                       {stage.front(), e.number(e.layout.slotOf(op.getInput()).offset)});
  e.call({kSquaresHeader, "tile::addSquares"}, {objectOf(op), whole});
}

void Operations::shareSquares() {
  if (tile::SquaresOp op = e.program.squares)
    e.call({kSquaresHeader, "tile::shareSquares"}, objectOf(op));
}

void Operations::loadAhead(const Expr &step) {
  for (Operation &op : *tile::PipelineOp(e.program.pipeline).getBody()) {
    if (auto widening = dyn_cast<tile::WidenOp>(op))
      loadScales(widening, step);
    else if (auto mapping = dyn_cast<tile::MapOp>(op))
      loadForMap(mapping, step);
  }
}

static Values valuesNumbered(const Kernel &kernel, ArrayRef<IntegerAttr> numbers) {
  Values values;
  for (IntegerAttr number : numbers)
    if (number)
      values.push_back(kernel.valueNumbered(number.getInt()));
  return values;
}

void Operations::loadScales(tile::WidenOp op, const Expr &step) {
  Expr first = (step * e.tiling.terms + warp.startAlong(e.tiling, Terms)) / kWidenedTerms;
  for (Evaluator &values : prepared[op] = lines) {
    bindRun(values, e.program.dimensions.terms, first + instruction.symbol, kWidenedTerms, 0);
    values.evaluateAll(valuesNumbered(e.b.kernel, {op.getScaleAttr(), op.getZeroAttr()}));
  }
}

void Operations::widen(tile::WidenOp op) {
  Value factor = objects[op] =
      e.make({kWiden, fmt::format("tile::widen<{}>", spellType(op))}, operandOf(op.getCodes()));
  Values wanted = valuesNumbered(e.b.kernel, {op.getScaleAttr(), op.getZeroAttr()});
  for (auto [line, values] : llvm::enumerate(prepared[op])) {
    for (const Point &at : pointsOf({instruction})) {
      Value zero = wanted.size() > 1 ? values.evaluate(wanted[1]).at(at) : e.b.scalars.zero(e.f32);
      e.call(
          {kWiden, fmt::format("tile::setScale<{}, {}, {}>", line / 2, at[instruction], line % 2)},
          {factor, values.evaluate(wanted[0]).at(at), zero});
    }
  }
}

/// Whether the last run of terms is in memory to its end, for each load that the value needs.
static bool hasWholeRuns(const Emitter &e, Value value, int64_t width) {
  AxisSet terms = e.program.dimensions.terms;
  if (terms.size() != 1)
    return false;
  const Expr &term = e.axes.symbol(terms.members().back());
  return llvm::all_of(Kernel::cone(value, kernel::isReduction), [&](Operation *op) {
    auto load = dyn_cast<kernel::LoadOp>(op);
    if (!load || !e.axes.of(op).intersects(terms))
      return !isa<kernel::CheckOp>(op);
    Expr start = load.getOffset() - term, size = load.getBuffer().getType().getNumElements();
    return load.getSubscripts().empty() && load.getMask().isTrue() && !start.uses(term.name()) &&
           e.b.schedule.facts().canProve(eq(start % width, 0) && eq(size % width, 0));
  });
}

/// Where registers allow, a bias arrives together with the keys.
void Operations::loadForMap(tile::MapOp op, const Expr &step) {
  constexpr int64_t kBytesAhead = 128;
  Value value = e.b.kernel.valueNumbered(op.getValueAttr().getInt());
  Evaluator inTerms = place.inBatch;
  Expr first = (step * e.tiling.terms + warp.startAlong(e.tiling, Terms)) / runOfTerms();
  Expr run = first + laneTerms[0].symbol * kQuadLanes + e.lane() % kQuadLanes;
  AxisSet terms = e.program.dimensions.terms;
  // The band hides the scores past the end, whatever they load.
  if (band && hasWholeRuns(e, value, runOfTerms()))
    inTerms.bind(terms.members().back(), run * runOfTerms() + laneTerms[1].symbol,
                 run * runOfTerms() < e.axes.extent(terms));
  else
    bindRun(inTerms, terms, run, runOfTerms(), laneTerms[1].symbol);
  int64_t room = e.loadAhead(inTerms, value, kBytesAhead);
  prepared[op].assign(2, inTerms);
  for (auto [half, values] : llvm::enumerate(prepared[op])) {
    place.bindRows(values, warp.firstPosition(e.tiling) + e.lane() / kQuadLanes +
                               static_cast<int64_t>(half) * kHalfRows);
    e.loadAhead(values, value, room / 2);
  }
}

void Operations::map(tile::MapOp op) {
  Values ends = valuesNumbered(e.b.kernel, {op.getGivenAttr(), op.getValueAttr()});
  for (auto [half, values] : llvm::enumerate(prepared[op])) {
    Values row = e.call({kTiles, fmt::format("tile::readRow<0, {}>", half)}, objectOf(op), {},
                        SmallVector<Type>(shareOf(Terms) / kQuadLanes, e.f32));
    values.set(ends[0], {laneTerms, {row.begin(), row.end()}});
    Values inputs = {objectOf(op)};
    inputs.append(values.evaluate(ends[1]).over(laneTerms));
    e.call({kTiles, fmt::format("tile::writeRow<0, {}>", half)}, inputs);
  }
}

Value Operations::rateOf(tile::SoftmaxOp op) const {
  return e.b.scalars.real(e.f32, op.getScale().convertToFloat() * std::numbers::log2e_v<float>);
}

void Operations::softmax(tile::SoftmaxOp op, const Expr &step, bool isFirst) {
  Value scores = objectOf(op.getScores());
  if (band)
    e.call({kSoftmax, fmt::format("tile::hideOutside<{}>", runOfTerms())},
           {scores, band, e.number(step * e.tiling.terms + warp.startAlong(e.tiling, Terms))});
  e.call({kSoftmax, fmt::format("tile::weigh<{}>", isFirst)},
         {scores, objectOf(op.getBefore()), rateOf(op)});
}

void Operations::rescale(tile::RescaleOp op) {
  e.call({kSoftmax, "tile::rescale"}, {objectOf(op), objectOf(op.getSoftmax())});
}

void Operations::convert(tile::ConvertOp op) {
  e.call({kTiles, "tile::convert"}, {objectOf(op), objectOf(op.getInput())});
}

} // namespace onnxc::schedules
