// Writes the kernel around Matmul.cuh: the functions that fill its tiles, and the work after it.
#include "schedules/tensorcore/Operands.h"
#include "schedules/tensorcore/Product.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {
using matmul::Fill;
using sym::Expr;
using Values = KernelBuilder::Values;

constexpr llvm::StringLiteral kHeader = "Matmul.cuh";
/// The work after the product is unrolled this many times, and loops beyond that.
constexpr int64_t kMaxUnrolledPasses = 8;
/// What a thread loads for that work before the product, so that it is there in time.
constexpr int64_t kMaxEarlyBytes = 160;

std::string spell(const matmul::Shape &s) {
  return fmt::format("matmul::Shape{{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, "
                     "matmul::Fill({}), matmul::Fill({}), {}}}",
                     s.rows, s.columns, s.rowBytes, s.taps, s.halo, s.stages, s.split, s.rowGroups,
                     s.columnGroups, s.depthGroups, s.swapped, s.warpgroups,
                     static_cast<int>(s.left), static_cast<int>(s.right), s.early);
}

class Lowering {
public:
  Lowering(KernelBuilder &b, const Product &product, const Tiling &tiling)
      : b(b), axes(b.kernel.axes()), product(product), dot(product.dot), tiling(tiling),
        shape(product.shapeFor(b.schedule, tiling)), type(templateTypeOf(dot.getFactors())),
        i32(b.builder.getI32Type()), f32(b.builder.getF32Type()), inBatch(b) {}

  void run() {
    launch();
    Expr all = product.steps(b.schedule, tiling), share = ceilDiv(all, shape.split);
    Value first = number(rank * share), steps = number(max(min(all - rank * share, share), 0));
    Lambda left = filler(product.left, /*rewrites=*/false),
           right = filler(product.right, /*rewrites=*/false);
    callTemplate(b, kHeader, fmt::format("matmul::prepare<{}>", spell(shape)),
                 {first, steps, number(rowTile), number(rowTiles)}, {}, {left, right});

    planOutput();
    Evaluator output = inBatch;
    bool isUnrolled = passes <= kMaxUnrolledPasses;
    Dim pass = b.addDim(isUnrolled ? passes : kMaxUnrolledPasses / 2);
    bindColumns(output);
    int64_t room = loadAhead(b.kernel, dot, output, kMaxEarlyBytes, /*onlyWeights=*/true);
    b.wait();
    sym::Cond isOwn = isUnrolled ? bindRows(output, pass.symbol) : sym::Cond();
    loadAhead(b.kernel, dot, output, room);

    Lambda skippedBy = {{i32}, [&](ValueRange tap) -> Values {
                          return {number(skipOf(b.indices.name(tap[0], shape.taps)))};
                        }};
    callTemplate(b, kHeader, fmt::format("matmul::multiply<{}, {}>", type, spell(shape)),
                 {first, steps}, {},
                 {left, right, filler(product.left, /*rewrites=*/true),
                  filler(product.right, /*rewrites=*/true), skippedBy});
    if (isUnrolled)
      return finish(output, pass, 0, isOwn);
    b.repeat(sym::ceilDiv(passes, pass.extent), {}, [&](const Expr &round, ValueRange) {
      Evaluator inner = output;
      Expr done = round * pass.extent;
      finish(inner, pass, done, bindRows(inner, done + pass.symbol));
      return Values();
    });
  }

private:
  Value number(const Expr &expr) { return templateNumber(b, expr); }

  /// Blocks with the same rows are neighbours, so the left factor leaves memory once.
  void launch() {
    rowTiles = b.indices.simplify(ceilDiv(product.rowsToCover(b.schedule, tiling), shape.rows));
    SmallVector<Expr> counts = {axes.extent(product.batch), rowTiles,
                                ceilDiv(axes.extent(product.right.axes), shape.columns),
                                shape.split};
    b.setLaunch({sym::product(counts), 1, 1}, {shape.threads(), 1, 1});
    if (shape.split > 1)
      b.op.setCluster(ArrayRef<int64_t>{shape.split, 1, 1});
    b.op.setSharedBytes(shape.sharedBytes());
    b.op.setCooperative(true);
    b.op.setExactSm(shape.warpgroups);

    SmallVector<Expr> place = delinearize(b.id(LaunchUnit::BlockX), counts);
    for (auto [position, count] : llvm::zip(place, counts))
      position = namePosition(b, position, count);
    bindPoint(inBatch, product.batch, place[0]);
    rowTile = place[1], columnTile = place[2], rank = place[3];
  }

  int64_t halo() const { return shape.halo; }

  Expr skipOf(const Expr &tap) const {
    return tiling.window ? (tap - product.window->firstTap()) * product.window->shift : 0;
  }

  /// Returns whether the terms exist.
  sym::Cond bindPack(Evaluator &values, bool isLeft, ValueRange arguments, const Expr &lane) {
    int64_t width = kPackBytes / product.elementBytes(), packs = tiling.depth / width;
    Expr row = b.indices.name(arguments[2], isLeft ? shape.rows + halo() : shape.columns);
    Expr step = b.indices.name(arguments[3], product.steps(b.schedule, tiling));
    Expr pack = b.indices.name(arguments[5], packs);
    if (isLeft)
      bindPoint(values, product.left.axes, rowTile * shape.rows + row, {}, halo());
    else
      bindPoint(values, product.right.axes, columnTile * shape.columns + row);
    if (tiling.window)
      values.bind(product.window->tap,
                  isLeft ? product.window->firstTap() : b.indices.name(arguments[4], shape.taps));
    AxisSet terms = product.steppedTerms(tiling);
    if (b.indices.canProve(eq(axes.extent(terms.members().back()) % tiling.depth, 0)))
      return bindRun(values, terms, step, tiling.depth, pack * width + lane);
    return bindRun(values, terms, step * packs + pack, width, lane);
  }

  /// A function (action, address, row, step, tap, pack).
  Lambda filler(const Product::Factor &factor, bool rewrites) {
    return {SmallVector<Type>(6, i32), [this, &factor, rewrites](ValueRange arguments) {
              if (!rewrites && factor.load)
                copyPack(factor, arguments);
              else if (rewrites == (factor.fill == Fill::Rewrite))
                computePack(factor, arguments);
              return Values();
            }};
  }

  void copyPack(const Product::Factor &factor, ValueRange arguments) {
    Evaluator values = inBatch;
    kernel::LoadOp load = factor.load;
    sym::Cond exists = bindPack(values, &factor == &product.left, arguments, 0);
    Element first = values.locate(load);
    callTemplate(b, kHeader, "matmul::copyPack",
                 {arguments[0], arguments[1], b.bufferFor(load.getBuffer()),
                  b.indices.offset(first.offset, load.getBuffer().getType()),
                  b.indices.test(b.indices.simplify(first.mask && exists))});
  }

  void computePack(const Product::Factor &factor, ValueRange arguments) {
    Evaluator values = inBatch;
    Dim lane = b.addDim(kPackBytes / product.elementBytes());
    sym::Cond exists = bindPack(values, &factor == &product.left, arguments, lane.symbol);
    if (kernel::LoadOp load = factor.load) {
      Values copied = callTemplate(
          b, kHeader, fmt::format("matmul::readPack<{}>", type == "tf32" ? "f32" : type),
          arguments[1], SmallVector<Type>(lane.extent, f32));
      values.set(load, {{lane}, {copied.begin(), copied.end()}});
    }
    Values inputs = {arguments[1]};
    for (auto [position, value] : llvm::enumerate(values.evaluate(factor.value).over({lane}))) {
      sym::Cond here = exists.substitute({{lane.symbol.name(), static_cast<int64_t>(position)}});
      inputs.push_back(
          b.scalars.select(b.indices.mask(b.indices.simplify(here)), value, b.scalars.zero(f32)));
    }
    callTemplate(b, kHeader, fmt::format("matmul::writePack<{}>", type), inputs);
  }

  //===- The result: in each pass, a thread takes a run of columns of one row -===//

  void planOutput() {
    int64_t width = 8;
    while (width > 2 && shape.ownRows() * shape.columns / width < shape.threads())
      width /= 2;
    lane = b.addDim(width);
    int64_t runs = shape.columns / width;
    rowsPerPass = std::max<int64_t>(shape.threads() / runs, 1);
    passes = llvm::divideCeil(shape.ownRows(), rowsPerPass);
    ownRun = b.id(LaunchUnit::ThreadX) % runs;
    ownRow = b.id(LaunchUnit::ThreadX) / runs;
  }

  void bindColumns(Evaluator &values) {
    bindRun(values, product.right.axes, columnTile * (shape.columns / lane.extent) + ownRun,
            lane.extent, lane.symbol);
  }

  sym::Cond bindRows(Evaluator &values, const Expr &pass) {
    Expr row = pass * rowsPerPass + ownRow, inTile = rank * shape.ownRows() + row;
    Expr point = rowTile * shape.rows + inTile;
    sym::Cond isOwn = ownRow < rowsPerPass && row < shape.ownRows() && inTile < shape.rows;
    const Expr &length = axes.extent(product.left.axes.members().back());
    if (halo() > 0)
      isOwn = isOwn && (product.left.axes.size() == 1 ? point : point % (length + halo())) < length;
    return bindPoint(values, product.left.axes, point, isOwn, halo());
  }

  void finish(Evaluator &values, const Dim &pass, const Expr &done, const sym::Cond &isOwn) {
    Tile sums = {{lane, pass}};
    std::vector<Values> rows;
    for (int64_t each = 0; each < pass.extent; ++each) {
      Expr row = min((done + each) * rowsPerPass + ownRow, shape.ownRows() - 1);
      rows.push_back(callTemplate(
          b, kHeader, fmt::format("matmul::sumsAt<{}, {}>", spell(shape), lane.extent),
          {number(row), number(ownRun * lane.extent)}, SmallVector<Type>(lane.extent, f32)));
    }
    for (const Point &point : pointsOf(sums.dims))
      sums.values.push_back(rows[point[pass]][point[lane]]);
    values.set(dot, sums);
    values.evaluateAll(storedValues(b.kernel));
    for (kernel::StoreOp store : b.kernel.stores())
      values.store(store, isOwn);
  }

  KernelBuilder &b;
  const kernel::Axes &axes;
  const Product &product;
  kernel::DotOp dot;
  const Tiling &tiling;
  matmul::Shape shape;
  std::string_view type;
  Type i32, f32;

  Evaluator inBatch;
  Expr rowTiles, rowTile, columnTile, rank;
  Dim lane = {};
  Expr ownRun, ownRow;
  int64_t rowsPerPass = 0, passes = 0;
};

} // namespace

void lowerProduct(KernelBuilder &builder, const Product &product, const Tiling &tiling) {
  Lowering(builder, product, tiling).run();
}

} // namespace onnxc::schedules
