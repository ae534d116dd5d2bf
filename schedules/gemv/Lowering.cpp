// Writes a tensor-core GEMV around Gemv.cuh. Each warp brings its own terms of the matrices and the
// vectors into shared memory, a round at a time, so the block meets only for a statistic and for
// the final sums. The first round's weights come before the wait. They take no registers meanwhile,
// so they can do so while the kernel before fills the multiprocessor.
#include "schedules/gemv/TensorGemv.h"
#include "schedules/lowering/DeviceCalls.h"
#include "schedules/lowering/Exchange.h"
#include "schedules/tiles/Packs.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {
using sym::Expr;

constexpr std::string_view kHeader = "Gemv.cuh";
constexpr int64_t kQuadLanes = 4, kQuads = 8, kSumsOfLane = 4;

class GemvLowering : DeviceCalls {
public:
  GemvLowering(KernelBuilder &b, const TensorGemv &gemv, const GemvTiling &tiling, int64_t vectors)
      : DeviceCalls(b), gemv(gemv), tiling(tiling), vectors(vectors),
        threads(tiling.warps * Target::kWarpSize), terms(*axes.extent(gemv.terms).constant()),
        termsOfRound(int64_t{tiling.packs} * gemv.termsOfStep()),
        slabs(tiling.columns / GemvTiling::kSlabColumns),
        runLength(kPackBytes / graph::byteWidth(gemv.element)),
        sumType(gemv.matrices.front().product.getType()), inBlock(b), inVectors(b) {}

  void run() {
    locate();
    bool isEarly = llvm::all_of(gemv.matrices, [&](const TensorGemv::Matrix &matrix) {
      return b.kernel.readsOnlyWeights(matrix.product.getDefiningOp()->getOperand(1));
    });
    if (!isEarly)
      b.wait();
    Round first = startRound(0);
    SmallVector<Result, 0> results = locateResults();
    if (isEarly) {
      loadOperands(first, results, /*onlyWeights=*/true);
      b.wait();
    }
    loadOperands(first, results, /*onlyWeights=*/false);
    for (kernel::ReduceOp statistic : gemv.statistics)
      inVectors.set(statistic, reduce(statistic));

    Values sums(gemv.matrices.size() * slabs * kSumsOfLane, b.scalars.zero(sumType));
    sums = multiply(first, sums);
    if (int64_t rounds = llvm::divideCeilSigned(terms, termsOfRound * tiling.warps); rounds > 1)
      sums = b.repeat(rounds - 1, sums, [&](const Expr &before, ValueRange carried) {
        call({"Threads.cuh", "warpBarrier"});
        Round round = startRound(before + 1);
        return multiply(round, carried);
      });
    finish(sums, results);
  }

private:
  /// A lane's pack of one column of a matrix.
  struct Row {
    const TensorGemv::Matrix *matrix;
    Evaluator values;
    Expr place;
  };
  /// The same for a lane's run of every vector.
  struct Run {
    Evaluator values;
    Expr number;
    sym::Cond exists;
  };
  struct Round {
    /// By step, matrix, slab and half.
    SmallVector<Row, 0> rows;
    SmallVector<Run, 0> runs;
  };
  struct Result {
    Evaluator values;
    /// Counts the block's columns for each vector.
    Expr number;
  };

  void locate() {
    SmallVector<Expr> counts = {axes.extent(gemv.batch),
                                ceilDiv(axes.extent(gemv.columns), tiling.columns)};
    b.setLaunch({sym::product(counts), 1, 1}, {threads, 1, 1});
    b.op.setCooperative(true);
    SmallVector<Expr> at = delinearize(b.id(LaunchUnit::BlockX), counts);
    bindPoint(inBlock, gemv.batch, named(at[0], counts[0]));
    firstColumn = named(at[1], counts[1]) * tiling.columns;
    warp = named(b.threadRank() / Target::kWarpSize, tiling.warps);
    laneInWarp = named(lane(), Target::kWarpSize);

    vector = b.addDim(vectors), term = b.addDim(runLength);
    inVectors = inBlock;
    bindPoint(inVectors, gemv.vectors, vectors == 1 ? 0 : vector.symbol);
    staged = b.addShared(gemv.element, tiling.warps * vectors * vectorStride());
    packs =
        b.addShared(b.builder.getIntegerType(CHAR_BIT, /*isSigned=*/false), gemv.bytesFor(tiling));
  }

  /// Odd steps swap neighbouring columns, so that a column's packs are copied to different banks.
  Expr placeOf(size_t matrix, const Expr &column, const Expr &step, const Expr &pack) const {
    Expr tile =
        (warp * tiling.packs + step) * std::ssize(gemv.matrices) + static_cast<int64_t>(matrix);
    return (tile * tiling.columns + column / 2 * 2 + (column + step) % 2) * kQuadLanes + pack;
  }

  /// With the padding, two vectors' packs lie in different banks.
  int64_t vectorStride() const { return termsOfRound + kQuadLanes * runLength; }

  Expr stagedAt(const Expr &which) const { return (warp * vectors + which) * vectorStride(); }

  Evaluator at(const Expr &column, const Expr &first) const {
    Evaluator values = inBlock;
    bindPoint(values, gemv.columns, firstColumn + column);
    values.bindFused(gemv.terms, first, first < terms);
    return values;
  }

  /// Neighbouring lanes copy neighbouring packs.
  void startCopies(const Expr &start) const {
    int64_t ofColumn = tiling.packs * kQuadLanes;
    for (int64_t done = 0; done < tiling.columns * ofColumn; done += Target::kWarpSize) {
      Expr column = (done + laneInWarp) / ofColumn, pack = (done + laneInWarp) % ofColumn;
      Evaluator values = at(column, start + pack * gemv.termsOfPack());
      for (auto [which, matrix] : llvm::enumerate(gemv.matrices)) {
        kernel::LoadOp load = matrix.load;
        Element from = values.locate(load);
        call({kHeader, "gemv::copyPack"},
             {packs, number(placeOf(which, column, pack / kQuadLanes, pack % kQuadLanes)),
              b.bufferFor(load.getBuffer()),
              b.indices.offset(from.offset, load.getBuffer().getType()),
              b.indices.test(from.mask)});
      }
    }
  }

  Round startRound(const Expr &number) const {
    Expr start = (number * tiling.warps + warp) * termsOfRound, pack = laneInWarp % kQuadLanes;
    startCopies(start);
    Round round;
    for (int64_t step = 0; step < tiling.packs; ++step)
      for (auto [which, matrix] : llvm::enumerate(gemv.matrices))
        for (int64_t done = 0; done < tiling.columns; done += kQuads) {
          Expr column = done + laneInWarp / kQuadLanes;
          Row &row = round.rows.emplace_back(
              Row{&matrix, at(column, start + (step * kQuadLanes + pack) * gemv.termsOfPack()),
                  placeOf(which, column, step, pack)});
          for (Value parameter : {matrix.scale, matrix.zero})
            if (parameter)
              loadAhead(row.values, parameter, INT32_MAX);
        }
    for (int64_t done = 0; done < termsOfRound / runLength; done += Target::kWarpSize) {
      Expr run = done + laneInWarp, first = start + run * runLength;
      sym::Cond exists = b.indices.simplify(run * runLength < termsOfRound && first < terms);
      round.runs.push_back({inVectors, run, exists});
      round.runs.back().values.bindFused(gemv.terms, first + term.symbol, exists);
    }
    return round;
  }

  SmallVector<Result, 0> locateResults() const {
    SmallVector<Result, 0> results;
    for (int64_t done = 0; done < vectors * tiling.columns; done += threads) {
      Result &result = results.emplace_back(Result{inBlock, done + b.threadRank()});
      sym::Cond exists = result.number < vectors * tiling.columns;
      bindPoint(result.values, gemv.vectors, result.number / tiling.columns, exists);
      bindPoint(result.values, gemv.columns, firstColumn + result.number % tiling.columns, exists);
    }
    return results;
  }

  /// So that their latency overlaps the statistics' and the products'.
  void loadOperands(Round &round, MutableArrayRef<Result> results, bool onlyWeights) const {
    constexpr int64_t kBytesForVectors = 128, kBytesForResults = 16;
    int64_t room = kBytesForVectors;
    for (Run &run : round.runs)
      room = loadAhead(run.values, gemv.vector, room, onlyWeights);
    room = kBytesForResults;
    for (Result &result : results)
      room = loadAhead(result.values, Kernel::valuesOf(b.kernel.stores()), room, onlyWeights);
  }

  /// By all of the block's threads, for each vector.
  Tile reduce(kernel::ReduceOp op) {
    constexpr int64_t kMostUnrolled = 4;
    AxisSet looped = axes.loopedBy(op);
    int64_t length = *axes.extent(looped).constant();
    Dim own = b.addDim(std::gcd(length, int64_t{8}));
    Value identity = b.scalars.identity(op.getCombiner(), op.getType());
    auto add = [&](const Expr &round, ValueRange before) {
      Evaluator values = inVectors;
      Expr first = (round * threads + b.threadRank()) * own.extent;
      values.bindFused(looped, first + own.symbol, first < length);
      Tile all = values.evaluate(op.getInput());
      Value exists = b.indices.mask(b.indices.simplify(first < length));
      Values after;
      for (auto [total, at] : llvm::zip_equal(before, pointsOf({vector}))) {
        Values run = llvm::map_to_vector(pointsOf({own}, at), std::bind_front(&Tile::at, &all));
        Value part =
            b.scalars.select(exists, b.scalars.combineAll(op.getCombiner(), run), identity);
        after.push_back(b.scalars.combine(op.getCombiner(), total, part));
      }
      return after;
    };
    Values totals(vectors, identity);
    int64_t rounds = llvm::divideCeilSigned(length, threads * own.extent);
    if (rounds * vectors > kMostUnrolled && rounds > 1)
      totals = b.repeat(rounds, totals, add);
    else
      for (int64_t round = 0; round < rounds; ++round)
        totals = add(round, totals);
    totals = combineAcrossThreads(b, LaunchUnit::ThreadX, op.getCombiner(), totals);
    return {{vector}, {totals.begin(), totals.end()}};
  }

  /// In the order in which the lanes read them, and `gemv::widen` gives the codes.
  void stage(Run &run) {
    for (kernel::ReduceOp statistic : gemv.statistics)
      run.values.set(statistic, inVectors.evaluate(statistic));
    int64_t ofPack = gemv.termsOfPack() / runLength, ofStep = kQuadLanes * ofPack;
    Expr slot = run.number / ofStep * ofStep + run.number % ofPack * kQuadLanes +
                run.number / ofPack % kQuadLanes;
    Tile all = run.values.evaluate(gemv.vector);
    std::vector<Element> elements;
    Values values;
    for (const Point &at : pointsOf({vector, term})) {
      int64_t place = gemv.bits == 4 ? at[term] % 4 * 2 + at[term] / 4 : at[term];
      elements.push_back(
          {stagedAt(at[vector]) + slot * runLength + place, run.number * runLength < termsOfRound});
      values.push_back(b.scalars.select(b.indices.mask(run.exists), all.at(at),
                                        b.scalars.zero(gemv.vector.getType())));
    }
    b.store(staged, elements, values);
  }

  Value scalarOf(Row &row, Value parameter) const {
    return parameter ? row.values.evaluate(parameter).values.front() : b.scalars.zero(f32);
  }

  Value widen(Row &row) const {
    const TensorGemv::Matrix &matrix = *row.matrix;
    Value pack = make({kHeader, "gemv::readPack"}, {packs, number(row.place)});
    if (!matrix.scale)
      return gemv.factors == Factors::E4M3 ? make({kHeader, "gemv::widenE4M3"}, pack) : pack;
    kernel::LoadOp codes = matrix.load;
    return make({kHeader, fmt::format("gemv::widen<{}, {}, {}, {}, {}>", spellElement(gemv.element),
                                      spellScale(matrix.scale), spellElement(codes.getType()),
                                      gemv.bits, !gemv.scalesSums)},
                {pack, scalarOf(row, matrix.zero), scalarOf(row, matrix.scale)});
  }

  Values multiply(Round &round, ValueRange before) {
    llvm::for_each(round.runs, [&](Run &run) { stage(run); });
    call({kHeader, "gemv::awaitPacks"});
    Values sums = before;
    Row *row = round.rows.begin();
    // A lane past the last vector repeats it, for results that nothing uses.
    Expr own =
        stagedAt(min(laneInWarp / kQuadLanes, vectors - 1)) + laneInWarp % kQuadLanes * runLength;
    for (int64_t step = 0; step < tiling.packs; ++step) {
      Value factors =
          make({kHeader, fmt::format("gemv::readVector<{}>", gemv.termsOfPack() / runLength)},
               {staged, number(own + step * gemv.termsOfStep())});
      for (Value *slab = sums.begin(); slab != sums.end(); slab += kSumsOfLane, row += 2) {
        Type rowType =
            gemv.element.isInteger() ? kernel::LoadOp(row->matrix->load).getType() : gemv.element;
        Values inputs = {widen(row[0]), widen(row[1]), factors};
        for (int64_t i = 0; i < kSumsOfLane; ++i)
          inputs.push_back(gemv.scalesSums ? b.scalars.zero(f32) : slab[i]);
        Values products =
            call({kHeader, fmt::format("gemv::multiply<{}, {}>", spellElement(rowType),
                                       spellElement(gemv.element))},
                 inputs, {}, SmallVector<Type>(kSumsOfLane, sumType));
        for (auto [i, product] : llvm::enumerate(products))
          slab[i] = gemv.scalesSums ? b.scalars.addProduct(slab[i], product,
                                                           scalarOf(row[i / 2], row->matrix->scale))
                                    : product;
      }
    }
    return sums;
  }

  void finish(ValueRange sums, MutableArrayRef<Result> results) {
    int64_t ofMatrix = vectors * tiling.columns, ofWarp = ofMatrix * std::ssize(gemv.matrices);
    Value partials = b.addShared(sumType, tiling.warps * ofWarp);
    std::vector<Element> elements;
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      Expr which = laneInWarp % kQuadLanes * 2 + i % 2;
      Expr column = i / 2 % (2 * slabs) * kQuads + laneInWarp / kQuadLanes;
      elements.push_back(
          {warp * ofWarp + i / (slabs * kSumsOfLane) * ofMatrix + which * tiling.columns + column,
           which < vectors});
    }
    b.store(partials, elements, sums);
    b.barrier();

    for (Result &result : results) {
      when(result.number < ofMatrix, [&] {
        for (auto [number, matrix] : llvm::enumerate(gemv.matrices)) {
          elements.clear();
          for (int64_t each = 0; each < tiling.warps; ++each)
            elements.push_back(
                {each * ofWarp + static_cast<int64_t>(number) * ofMatrix + result.number});
          result.values.set(
              matrix.product,
              {{}, {b.scalars.combineAll(Combiner::Add, b.load(partials, elements))}});
        }
        result.values.evaluateAll(Kernel::valuesOf(b.kernel.stores()));
        for (kernel::StoreOp store : b.kernel.stores())
          result.values.store(store);
      });
    }
  }

  const TensorGemv &gemv;
  const GemvTiling &tiling;
  const int64_t vectors, threads, terms, termsOfRound, slabs;
  /// A lane converts this many neighbouring terms of a vector together, which make a pack.
  const int64_t runLength;
  const Type sumType;
  Expr firstColumn, warp, laneInWarp;
  Dim vector, term;
  /// The second has all the vectors, and their statistics.
  Evaluator inBlock, inVectors;
  /// In shared memory.
  Value staged, packs;
};

} // namespace

void lowerTensorGemv(KernelBuilder &builder, const TensorGemv &gemv, const GemvTiling &tiling,
                     int64_t vectors) {
  GemvLowering(builder, gemv, tiling, vectors).run();
}

} // namespace onnxc::schedules
