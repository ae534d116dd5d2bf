#include "schedules/lowering/Staging.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {

/// More rounds than this are a serial loop.
constexpr int64_t kMaxUnrolledRounds = 16;

/// What one thread writes to shared memory.
struct Share {
  Value memory;
  std::vector<Element> elements;
  SmallVector<Value> values;
};

class Filler {
public:
  Filler(KernelBuilder &builder, const Placement &placement, const Positions &positions,
         Evaluator &outer)
      : builder(builder), schedule(builder.schedule), value(placement.value),
        footprint(schedule, placement), positions(positions) {
    memory = builder.addShared(footprint.element, footprint.numElements);
    for (Value reduction : Kernel::reductionsBehind(value))
      reductions.emplace_back(reduction, outer.evaluate(reduction));
    for (const Footprint::Side &side : footprint.sides)
      packs *= *side.length;
    if (!footprint.sides.empty()) {
      const Footprint::Side &last = footprint.sides.back();
      width = Target::kMaxAccessBytes / graph::byteWidth(footprint.element);
      while (width > 1 && (*last.length % width != 0 || !schedule.keepsTogether(last.loop, width)))
        width /= 2;
    }
    packs /= width;
  }

  int64_t rounds() const { return llvm::divideCeilSigned(packs, schedule.threadsPerBlock()); }

  Share shareOf(const sym::Expr &round) {
    Dim lane = builder.addDim(width);
    sym::Expr pack = round * schedule.threadsPerBlock() + builder.threadRank();
    auto lengths = llvm::map_to_vector(footprint.sides,
                                       [](const auto &side) { return sym::Expr(*side.length); });
    Element element = {0, pack < packs};
    for (auto [side, at] :
         llvm::zip_equal(footprint.sides, delinearize(pack * width + lane.symbol, lengths))) {
      sym::Expr position = builder.indices.simplify(at);
      positions[static_cast<unsigned>(side.loop)] = position;
      element.offset = element.offset + position * side.stride;
    }

    Evaluator evaluator(builder);
    Loops sides = llvm::map_to_vector(footprint.sides, [](const auto &side) { return side.loop; });
    for (unsigned axis : schedule.axes().of(value).members()) {
      sym::Cond valid = validityOf(schedule, Loop(axis), positions, builder.indices.facts(), sides);
      evaluator.bind(axis, positionOf(schedule, Loop(axis), positions),
                     valid.substitute({{lane.symbol.name(), 0}}));
    }
    for (const auto &[reduction, tile] : reductions)
      evaluator.set(reduction, tile);
    Tile tile = evaluator.evaluate(value);
    Dims dims = tile.dims;
    std::vector<Element> elements = builder.spread(element, dims);
    return {memory, std::move(elements), tile.over(dims)};
  }

  Value memory;

private:
  KernelBuilder &builder;
  const Schedule &schedule;
  Value value;
  Footprint footprint;
  Positions positions;
  SmallVector<std::pair<Value, Tile>, 0> reductions;
  int64_t width = 1, packs = 1;
};

} // namespace

SmallVector<Value> fillStages(KernelBuilder &builder, ArrayRef<Placement> placements,
                              const Positions &positions, Evaluator &outer) {
  auto write = [&](const Share &share) {
    builder.store(share.memory, share.elements, share.values);
  };
  SmallVector<Value> memories;
  // The writes come last, so that the loads of all the values are in flight together.
  std::vector<Share> shares;
  for (const Placement &placement : placements) {
    Filler filler(builder, placement, positions, outer);
    memories.push_back(filler.memory);
    if (filler.rounds() <= kMaxUnrolledRounds) {
      shares.push_back(filler.shareOf(builder.addDim(filler.rounds()).symbol));
      continue;
    }
    builder.repeat(filler.rounds(), {}, [&](const sym::Expr &round, ValueRange) {
      write(filler.shareOf(round));
      return KernelBuilder::Values();
    });
  }
  llvm::for_each(shares, write);
  builder.barrier();
  return memories;
}

Tile readStage(KernelBuilder &builder, const Placement &placement, Value memory,
               const Positions &positions) {
  sym::Expr offset = 0;
  for (const Footprint::Side &side : Footprint(builder.schedule, placement).sides)
    offset = offset + positionOf(builder.schedule, side.loop, positions) * side.stride;
  Tile tile;
  tile.values = builder.load(memory, builder.spread({offset}, tile.dims));
  return tile;
}

} // namespace onnxc::schedules
