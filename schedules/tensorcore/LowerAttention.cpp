// Writes the kernel around Attention.cuh. Stores that ride along get blocks of their own, after the
// attending ones: a decoder's few heads leave most of the GPU free for them.
#include "schedules/tensorcore/Attention.h"
#include "schedules/tensorcore/Operands.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {
using sym::Expr;
using Values = KernelBuilder::Values;

/// Elements that a thread copies at once, and keys whose bias it loads at once.
constexpr int64_t kRun = 8;

class Lowering {
public:
  Lowering(KernelBuilder &b, const Attention &attention, const AttentionTiling &tiling)
      : b(b), axes(b.kernel.axes()), a(attention), attend(attention.attend), tiling(tiling),
        rows(axes.extent(a.queries.rows)), keys(axes.extent(a.keys.rows)),
        i32(b.builder.getI32Type()), f32(b.builder.getF32Type()), inBatch(b) {}

  void run() {
    const Target &target = b.schedule.target();
    SmallVector<Expr> counts = {axes.extent(a.batch), ceilDiv(rows, tiling.rows()), a.valueParts,
                                tiling.cluster};
    // Later rows of a causal band see more keys. They start first, so that all end together.
    if (a.band)
      std::swap(counts[0], counts[1]);
    Expr attending = b.indices.simplify(sym::product(counts)), copying = 0;
    for (kernel::StoreOp store : a.copies)
      copying = max(copying,
                    ceilDiv(axes.extent(axesOf(store)), kRun * tiling.threads() * tiling.cluster) *
                        tiling.cluster);
    b.setLaunch({attending + copying, 1, 1}, {tiling.threads(), 1, 1});
    if (tiling.cluster > 1)
      b.op.setCluster(ArrayRef<int64_t>{tiling.cluster, 1, 1});
    b.op.setSharedBytes(a.sharedBytes(b.schedule, tiling));
    b.op.setCooperative(true);
    b.op.setWaits(target.hasDependentLaunch());
    b.op.setExactSm(target.hasWarpgroupMma() && tiling.rowWarps % 4 == 0);

    Expr block = b.id(LaunchUnit::BlockX);
    auto attendInBlock = [&] {
      SmallVector<Expr> place = delinearize(named(block, attending), counts);
      size_t batchAt = a.band ? 1 : 0;
      bindPoint(inBatch, a.batch, named(place[batchAt], counts[batchAt]));
      valuePart = a.valueParts > 1 ? named(place[2], counts[2]) : 0;
      callAttend((a.band ? counts[0] - 1 - place[0] : place[1]) * tiling.rows());
    };
    if (a.copies.empty())
      return attendInBlock();
    when(block < attending, attendInBlock);
    when(block >= attending, [&] { copy(named(block - attending, copying)); });
  }

private:
  Value number(const Expr &expr) { return templateNumber(b, expr); }
  Expr named(const Expr &expr, const Expr &limit) {
    return b.indices.name(b.indices.value(b.indices.simplify(expr)), limit);
  }

  void when(const sym::Cond &condition, function_ref<void()> body) {
    auto branch = b.create<loop::IfOp>(TypeRange(), b.indices.test(condition), ValueRange());
    b.fillRegion(branch.getBodyRegion(), {}, [&](ValueRange) {
      body();
      return Values();
    });
  }

  int64_t featuresOf(const Attention::Operand &operand) const {
    return a.featuresOf(axes, operand);
  }

  /// Few rows are spread over many threads.
  int64_t width() const {
    int64_t results =
        std::min<int64_t>(b.schedule.typical(rows), tiling.rows()) * featuresOf(a.values);
    return std::clamp<int64_t>(std::bit_floor<uint64_t>(results / tiling.threads()), 2, kRun);
  }

  bool overlaps() const {
    constexpr int64_t kRegisters = 65536, kMaxRegisters = 255, kOtherRegisters = 48;
    int64_t wanted = tiling.warpKeys * 3 / 4 + featuresOf(a.values) / 2 + kOtherRegisters;
    return b.op.getExactSm() && tiling.stages == 2 &&
           wanted <= std::min(kMaxRegisters, kRegisters / tiling.threads());
  }

  std::string spellShape() const {
    auto isEarly = [&](const Attention::Operand &operand) {
      return operand.load && readsOnlyWeights(b.kernel, kernel::LoadOp(operand.load));
    };
    return fmt::format("attention::Shape{{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}}",
                       featuresOf(a.keys), featuresOf(a.values), tiling.rowWarps, tiling.keyWarps,
                       tiling.warpKeys, tiling.stages, tiling.cluster, width(), b.op.getExactSm(),
                       isEarly(a.keys) && isEarly(a.values),
                       kernel::AttendOp(attend).getNanIsZero(), a.band.has_value(), overlaps());
  }

  void callAttend(const Expr &firstRow) {
    Values inputs = {number(firstRow), number(rows), number(keys),
                     b.scalars.real(f32, a.scale.value_or(1))};
    SmallVector<Lambda, 0> lambdas;
    for (const Attention::Operand *operand : {&a.queries, &a.keys, &a.values}) {
      kernel::LoadOp load = operand->load;
      inputs.append({load ? b.bufferFor(load.getBuffer()) : b.op.getBody()->getArgument(0),
                     number(operand->copied)});
      lambdas.push_back(
          {{i32, i32}, [this, operand](ValueRange at) { return offsetOf(*operand, at); }});
      lambdas.push_back(
          {{i32, i32}, [this, operand](ValueRange at) { return compute(*operand, at); }});
    }
    lambdas.push_back({{i32}, [this](ValueRange at) { return bandOf(at[0]); }});
    lambdas.push_back({{i32, i32}, [this](ValueRange at) { return biasesAt(at); }});
    lambdas.push_back({{i32, i32}, [this](ValueRange at) { return scoresAt(at); }});
    lambdas.back().parameters.append(2 * kRun, f32);
    lambdas.push_back({{i32, i32}, [this](ValueRange at) { return output(at); }});
    lambdas.back().parameters.append(width(), f32);
    callTemplate(
        b, "Attention.cuh",
        fmt::format("attention::attend<{}, {}>", templateTypeOf(attend.getFactors()), spellShape()),
        inputs, {}, lambdas);
  }

  /// At a row and a run of features, given as a lambda's first two arguments.
  Evaluator placed(AxisSet rowAxes, AxisSet features, ValueRange at, int64_t run,
                   const Expr &lane) {
    Evaluator values = inBatch;
    bindPoint(values, rowAxes, b.indices.name(at[0], axes.extent(rowAxes)));
    bool isValues = features == a.values.features;
    int64_t own = featuresOf(isValues ? a.values : a.keys);
    bindRun(values, features,
            (isValues ? valuePart * (own / run) : 0) + b.indices.name(at[1], own, run) / run, run,
            lane);
    return values;
  }

  Values offsetOf(const Attention::Operand &operand, ValueRange at) {
    kernel::LoadOp load = operand.load;
    if (!load)
      return {number(0)};
    Element first = placed(operand.rows, operand.features, at, kRun, 0).locate(load);
    return {b.indices.offset(first.offset, load.getBuffer().getType())};
  }

  Values compute(const Attention::Operand &operand, ValueRange at) {
    if (!operand.rest)
      return Values(width(), b.scalars.zero(f32));
    Dim lane = b.addDim(width());
    return placed(operand.rows, operand.features, at, width(), lane.symbol)
        .evaluate(operand.rest)
        .over({lane});
  }

  Values bandOf(Value row) {
    if (!a.band)
      return {number(0), number(keys)};
    Evaluator values = inBatch;
    bindPoint(values, a.queries.rows, b.indices.name(row, rows));
    return {number(values.here(a.band->first)), number(values.here(a.band->end))};
  }

  /// At a row and a run of keys, given as a lambda's first two arguments.
  Evaluator atScores(ValueRange at, const Dim &lane) {
    Evaluator values = inBatch;
    bindPoint(values, a.queries.rows, b.indices.name(at[0], rows));
    Expr key = b.indices.name(at[1], keys + tiling.stepKeys(), kRun);
    bindRun(values, a.keys.rows, key / kRun, kRun, lane.symbol);
    return values;
  }

  Values biasesAt(ValueRange at) {
    if (!a.bias)
      return Values(kRun, b.scalars.zero(f32));
    Dim lane = b.addDim(kRun);
    return atScores(at, lane).evaluate(a.bias).over({lane});
  }

  Values scoresAt(ValueRange at) {
    ValueRange products = at.slice(2, kRun);
    if (a.scale)
      return products;
    Dim lane = b.addDim(kRun);
    Evaluator values = atScores(at, lane);
    values.set(kernel::DotOp(a.dot), {{lane}, llvm::to_vector<8>(products)});
    if (a.bias)
      values.set(a.bias, {{lane}, llvm::to_vector<8>(at.take_back(kRun))});
    return values.evaluate(a.score).over({lane});
  }

  Values output(ValueRange at) {
    Dim lane = b.addDim(width());
    Evaluator values = placed(a.queries.rows, a.values.features, at, width(), lane.symbol);
    values.set(attend, {{lane}, llvm::to_vector<8>(at.drop_front(2))});
    for (kernel::StoreOp store : a.outputs)
      values.store(store);
    return {};
  }

  AxisSet axesOf(kernel::StoreOp store) const {
    return axes.in(store.getOffset()) | axes.loopedBy(store);
  }

  void copy(const Expr &block) {
    Dim lane = b.addDim(kRun);
    Expr run = block * tiling.threads() + b.id(LaunchUnit::ThreadX);
    SmallVector<Evaluator, 0> places(a.copies.size(), Evaluator(b));
    for (auto [store, values] : llvm::zip(a.copies, places)) {
      AxisSet own = axesOf(store);
      for (unsigned axis : (axes.parallel() - own).members())
        values.bind(axis, 0);
      // Features are innermost in memory, though those of values are parallel axes.
      AxisSet features = own & (a.keys.features | a.values.features);
      Expr runs = ceilDiv(axes.extent(features), kRun);
      auto bind = [&](const sym::Cond &valid) {
        bindRun(values, features, run % runs, kRun, lane.symbol,
                bindPoint(values, own - features, run / runs, valid));
      };
      bind({});
      bind(values.maskOf(store));
      for (const MemoryAccess &load : b.kernel.loadsBehind(kernel::StoreOp(store).getValue()))
        if (readsOnlyWeights(b.kernel, load.result()))
          values.evaluate(load.result());
    }
    b.wait();
    for (auto [store, values] : llvm::zip(a.copies, places))
      values.evaluate(kernel::StoreOp(store).getValue());
    for (auto [store, values] : llvm::zip(a.copies, places))
      values.store(store);
  }

  KernelBuilder &b;
  const kernel::Axes &axes;
  const Attention &a;
  kernel::AttendOp attend;
  const AttentionTiling &tiling;
  Expr rows, keys, valuePart;
  Type i32, f32;
  Evaluator inBatch;
};

} // namespace

void lowerAttention(KernelBuilder &builder, const Attention &attention,
                    const AttentionTiling &tiling) {
  Lowering(builder, attention, tiling).run();
}

} // namespace onnxc::schedules
