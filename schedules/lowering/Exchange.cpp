#include "schedules/lowering/Exchange.h"

#include "schedules/lowering/Reductions.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {

using Values = KernelBuilder::Values;

/// The most partial results that a thread reads in straight-line code.
constexpr int64_t kMaxReads = 32;

constexpr LaunchUnit kThreadUnits[] = {LaunchUnit::ThreadX, LaunchUnit::ThreadY,
                                       LaunchUnit::ThreadZ};

/// A number for each combination of some positions.
struct Count {
  sym::Expr position = 0;
  int64_t size = 1;

  void addOuter(const sym::Expr &outer, int64_t extent) {
    position = position + outer * size;
    size *= extent;
  }
};

/// How a block's threads fall into teams that each combine their values.
struct Teams {
  Teams(KernelBuilder &builder, ArrayRef<LaunchUnit> units) {
    bool hasWholeWarps = builder.threadsPerBlock() % Target::kWarpSize == 0;
    int64_t stride = 1;
    for (auto [unit, width] : llvm::zip_equal(kThreadUnits, builder.op.getBlock())) {
      int64_t lanes = 1;
      sym::Expr id = builder.id(unit);
      if (llvm::is_contained(units, unit)) {
        for (; hasWholeWarps && llvm::isPowerOf2_64(stride) && stride * lanes < Target::kWarpSize &&
               width % (2 * lanes) == 0;
             lanes *= 2) {
          laneMasks.push_back(stride * lanes);
          laneBits.push_back(id / lanes % 2);
        }
        member.addOuter(id, width);
        part.addOuter(id / lanes, width / lanes);
      } else {
        team.addOuter(id, width);
        differAlongX |= unit == LaunchUnit::ThreadX && width > 1;
      }
      stride *= width;
    }
  }

  Count team, member;
  bool differAlongX = false;
  /// Shuffles reach the members of one part.
  Count part;
  SmallVector<int64_t> laneMasks;
  /// This thread's bit under each mask.
  SmallVector<sym::Expr> laneBits;
};

class ThreadExchange {
public:
  ThreadExchange(KernelBuilder &builder, ArrayRef<LaunchUnit> units, Combiner combiner)
      : builder(builder), scalars(builder.scalars), teams(builder, units), combiner(combiner) {}

  Values run(Values values) {
    if (teams.part.size > 1)
      return throughSharedMemory(values);
    for (int64_t mask : teams.laneMasks)
      for (Value &value : values)
        value = scalars.combine(combiner, value, shuffle(value, mask));
    return values;
  }

private:
  Value shuffle(Value value, int64_t mask) {
    builder.op.setCooperative(true);
    return builder.create<loop::ShuffleOp>(value.getType(), value, mask);
  }

  /// Combines within each part, and says which lanes then hold which of the results. While there
  /// are several values, two lanes take half each, which halves the shuffles still to come.
  Element scatterWithinParts(Values &values) {
    Element first = {0};
    for (auto [mask, bit] : llvm::zip_equal(teams.laneMasks, teams.laneBits)) {
      if (values.size() % 2 != 0) {
        for (Value &value : values)
          value = scalars.combine(combiner, value, shuffle(value, mask));
        first.mask = first.mask && eq(bit, 0);
        continue;
      }
      size_t half = values.size() / 2;
      Value isLow = builder.indices.test(builder.indices.simplify(eq(bit, 0)));
      for (size_t i = 0; i < half; ++i) {
        Value low = values[i], high = values[half + i];
        values[i] = scalars.combine(combiner, scalars.select(isLow, low, high),
                                    shuffle(scalars.select(isLow, high, low), mask));
      }
      values.truncate(half);
      first.offset = first.offset + bit * static_cast<int64_t>(half);
    }
    return first;
  }

  static std::vector<Element> series(const Element &first, int64_t count, int64_t stride = 1) {
    std::vector<Element> elements;
    for (int64_t i = 0; i < count; ++i)
      elements.push_back({first.offset + i * stride, first.mask});
    return elements;
  }

  Value combineSeries(Value memory, const Element &first, int64_t count, int64_t stride) {
    if (count <= kMaxReads)
      return scalars.combineAll(combiner, builder.load(memory, series(first, count, stride)));
    Value identity = scalars.identity(combiner, kernel::bufferTypeOf(memory).getElementType());
    return builder.repeat(count, identity, [&](const sym::Expr &i, ValueRange carried) {
      Value next = builder.load(memory, Element{first.offset + i * stride, first.mask}).front();
      return Values{scalars.combine(combiner, carried.front(), next)};
    })[0];
  }

  Values throughSharedMemory(Values values) {
    Type type = values.front().getType();
    int64_t count = std::ssize(values), parts = teams.part.size, slots = teams.team.size * count;
    // With many results, the threads share out the work instead of each doing all of it.
    bool sharesWork = count * parts > kMaxReads;
    // Neighbouring threads of different teams would else meet in one bank.
    bool isByPart = sharesWork || teams.differAlongX;
    int64_t slotStride = isByPart ? 1 : parts, partStride = isByPart ? slots : 1;
    Value memory = builder.addShared(type, slots * parts);
    sym::Expr firstSlot = teams.team.position * count;

    Element held = scatterWithinParts(values);
    held.offset = (firstSlot + held.offset) * slotStride + teams.part.position * partStride;
    builder.store(memory, series(held, std::ssize(values), slotStride), values);
    builder.barrier();

    Values results;
    if (sharesWork) {
      for (int64_t start = 0; start < slots; start += builder.threadsPerBlock()) {
        Element slot = {start + builder.threadRank(), start + builder.threadRank() < slots};
        builder.store(memory, slot, combineSeries(memory, slot, parts, partStride));
      }
      builder.barrier();
      results = builder.load(memory, series({firstSlot}, count));
    } else {
      std::vector<Element> all;
      for (int64_t i = 0; i < count; ++i)
        llvm::append_range(all, series({(firstSlot + i) * slotStride}, parts, partStride));
      Values loaded = builder.load(memory, all);
      for (int64_t i = 0; i < count; ++i)
        results.push_back(
            scalars.combineAll(combiner, Values(ArrayRef(loaded).slice(i * parts, parts))));
    }
    if (builder.isInLoop())
      builder.barrier();
    return results;
  }

  KernelBuilder &builder;
  Scalars &scalars;
  Teams teams;
  Combiner combiner;
};

} // namespace

Values combineAcrossThreads(KernelBuilder &builder, ArrayRef<LaunchUnit> units, Combiner combiner,
                            ValueRange values) {
  if (units.empty())
    return values;
  return ThreadExchange(builder, units, combiner).run(values);
}

void combineAcrossBlocks(Scope &scope, Loop loop, function_ref<void(Scope &)> rest) {
  constexpr int64_t kLoadsPerRound = 4;
  KernelBuilder &builder = scope.builder;
  const Schedule &schedule = scope.schedule;
  SmallVector<Value> results;
  for (Operation *op : schedule.kernel().reductions())
    if (schedule.axes().loopedBy(op).intersects(schedule[loop].axes))
      results.push_back(op->getResult(0));
  scope.values.evaluateAll(results);

  // The blocks of a group differ only in `loop`.
  sym::Expr group = 0, groups = 1;
  SmallVector<LaunchUnit> units(std::begin(kThreadUnits), std::end(kThreadUnits));
  for (Loop leaf : schedule.leaves()) {
    const LoopInfo &info = schedule[leaf];
    if (info.isParallel && info.isOnThreads()) {
      llvm::erase(units, info.unit);
    } else if (info.isParallel && !info.isInRegisters()) {
      group = group * info.extent + scope.position(leaf);
      groups = groups * info.extent;
    }
  }
  Teams teams(builder, units);
  auto tiles = llvm::map_to_vector(results, [&](Value v) { return scope.values.evaluate(v); });
  Values own;
  SmallVector<Combiner> combiners;
  for (auto [result, tile] : llvm::zip_equal(results, tiles)) {
    own.append(tile.values);
    combiners.append(tile.values.size(), combinerOf(result.getDefiningOp()));
  }

  Type type = own.front().getType();
  int64_t count = std::ssize(own);
  sym::Expr blocks = schedule.extent(loop);
  Value workspace = builder.addScratch(type, groups * blocks * teams.team.size * count);
  Value counters = builder.addScratch(builder.builder.getI32Type(), groups);
  auto elementsOf = [&](const sym::Expr &block, const sym::Cond &mask) {
    sym::Expr first = ((group * blocks + block) * teams.team.size + teams.team.position) * count;
    return llvm::map_to_vector(llvm::seq(count),
                               [&](int64_t i) { return Element{first + i, mask}; });
  };
  builder.store(workspace, elementsOf(scope.position(loop), eq(teams.member.position, 0)), own);
  builder.op.setCooperative(true);
  Indices &indices = builder.indices;
  Value isLast = builder.create<loop::ArriveOp>(builder.builder.getI1Type(), counters,
                                                indices.value(indices.simplify(group)),
                                                indices.value(indices.simplify(blocks)));

  auto finish = builder.create<loop::IfOp>(TypeRange(), isLast, ValueRange());
  builder.fillRegion(finish.getBodyRegion(), {}, [&](ValueRange) {
    Scalars &scalars = builder.scalars;
    Values identities =
        llvm::map_to_vector(combiners, [&](Combiner c) { return scalars.identity(c, type); });
    sym::Expr rounds = ceilDiv(blocks, teams.member.size * kLoadsPerRound);
    Values totals = builder.repeat(rounds, identities, [&](sym::Expr round, ValueRange carried) {
      SmallVector<std::pair<Values, Value>> loaded;
      for (int64_t step = 0; step < kLoadsPerRound; ++step) {
        sym::Expr block =
            (round * kLoadsPerRound + step) * teams.member.size + teams.member.position;
        loaded.emplace_back(
            builder.load(workspace, elementsOf(block, block < blocks), /*coherent=*/true),
            indices.mask(indices.simplify(block < blocks)));
      }
      Values next = carried;
      for (auto &[partials, exists] : loaded)
        for (auto [total, partial, combiner, identity] :
             llvm::zip_equal(next, partials, combiners, identities))
          total = scalars.combine(combiner, total, scalars.select(exists, partial, identity));
      return next;
    });

    Scope last(scope);
    ValueRange remaining = totals;
    for (auto [result, tile] : llvm::zip_equal(results, tiles)) {
      tile.values = combineAcrossThreads(builder, units, combinerOf(result.getDefiningOp()),
                                         remaining.take_front(tile.values.size()));
      remaining = remaining.drop_front(tile.values.size());
      last.values.set(result, tile);
    }
    rest(last);
    return Values();
  });
}

} // namespace onnxc::schedules
