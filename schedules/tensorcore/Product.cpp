#include "schedules/tensorcore/Product.h"

#include "schedules/tensorcore/Operands.h"

using namespace mlir;

namespace onnxc::schedules {
using matmul::Fill;

static SmallVector<Parameter> parametersOf(Tiling &t) {
  return {{"rows", &t.rows},
          {"columns", &t.columns},
          {"depth", &t.depth},
          {"stages", &t.stages},
          {"split", &t.split},
          {"row-groups", &t.rowGroups},
          {"column-groups", &t.columnGroups},
          {"depth-groups", &t.depthGroups},
          {"window", &t.window}};
}

std::string Tiling::text() const {
  Tiling copy = *this;
  return "matmul" + printParameters(parametersOf(copy));
}

std::optional<Tiling> Tiling::parse(Schedule &s, ArrayRef<std::string> words) {
  Tiling tiling;
  return parseParameters(s, words, parametersOf(tiling)) ? std::optional(tiling) : std::nullopt;
}

static Product::Factor describeFactor(Schedule &s, kernel::DotOp dot, Value value, Value other) {
  AxisSet terms = s.axes().loopedBy(dot), all = s.axes().of(value);
  Product::Factor factor = {value, all - s.axes().of(other) - terms, Fill::Gather};
  for (const MemoryAccess &access : s.kernel().loadsBehind(value)) {
    auto load = cast<kernel::LoadOp>(access.op);
    if (access.axes != all)
      continue;
    if (loadsPacks(s, load, dot.getFactors(), terms))
      return {value, factor.axes, load == Kernel::loadOf(value) ? Fill::Copy : Fill::Rewrite, load};
    if (s.kernel().contiguousAxis(access) == terms.members().back())
      factor.fill = Fill::Compute;
  }
  return factor;
}

static std::optional<Product::Window> findWindow(Schedule &s, const Product &product) {
  constexpr int64_t kMaxTaps = 16, kMaxHalo = 128;
  SmallVector<unsigned> terms = product.terms.members();
  if (terms.size() < 2 || product.left.fill != Fill::Copy || product.left.axes.empty())
    return std::nullopt;
  unsigned tap = terms[terms.size() - 2], row = product.left.axes.members().back();
  const sym::Expr &t = s.axes().symbol(tap), &p = s.axes().symbol(row);
  kernel::LoadOp load = product.left.load;
  auto strideOf = [&](const sym::Expr &axis) {
    return slopeOf(load.getOffset(), axis).constant().value_or(0);
  };
  if (strideOf(p) <= 0)
    return std::nullopt;
  Product::Window window = {tap, s.axes().extent(tap).constant().value_or(0),
                            strideOf(t) / strideOf(p)};
  if (window.taps < 2 || window.taps > kMaxTaps || window.shift == 0 || window.halo() > kMaxHalo)
    return std::nullopt;
  sym::Substitution slid = {{p.name(), p + (t - window.firstTap()) * window.shift},
                            {t.name(), window.firstTap()}};
  if (load.getOffset().substitute(slid) != load.getOffset() ||
      load.getMask().substitute(slid) != load.getMask())
    return std::nullopt;
  // With fewer rows than the shift, the tile would have rows that no tap reads, and no mask guards.
  if (std::abs(window.shift) > 1 &&
      !s.facts().expect(s.axes().extent(row) >= std::abs(window.shift)))
    return std::nullopt;
  return window;
}

std::optional<Product> Product::match(Schedule &s) {
  auto refuse = [&](std::string_view reason) {
    s.fail("{}", reason);
    return std::nullopt;
  };
  ArrayRef<Operation *> reductions = s.kernel().reductions();
  auto dot = reductions.size() == 1 ? dyn_cast<kernel::DotOp>(reductions.front()) : nullptr;
  if (!dot)
    return refuse("the kernel's reductions are not one kernel.dot");
  if (!requireTensorCores(s, dot.getFactors()))
    return std::nullopt;
  AxisSet terms = s.axes().loopedBy(dot);
  if (terms.empty() || terms != s.axes().inner() ||
      llvm::any_of(s.kernel().stores(),
                   [](kernel::StoreOp store) { return !store.getAxes().empty(); }))
    return refuse("the kernel has loops besides the product's");

  Product product = {dot, describeFactor(s, dot, dot.getLhs(), dot.getRhs()),
                     describeFactor(s, dot, dot.getRhs(), dot.getLhs()), terms};
  if (product.left.axes.empty() || product.right.axes.empty())
    return refuse("the product has only one row or column");
  // The results that a thread stores together are neighbouring columns.
  if (product.left.axes.contains(s.axes().parallel().members().back()))
    std::swap(product.left, product.right);
  product.batch = s.axes().parallel() - product.left.axes - product.right.axes;
  product.window = findWindow(s, product);
  product.isEarly =
      s.target().hasDependentLaunch() && readsOnlyWeights(s.kernel(), product.right.value);
  return product;
}

int Product::elementBytes() const {
  return kernel::DotOp(dot).getFactors() == Factors::TF32 ? 4 : 2;
}

AxisSet Product::steppedTerms(const Tiling &tiling) const {
  return tiling.window ? terms - AxisSet::of(window->tap) : terms;
}

sym::Expr Product::rowsToCover(const Schedule &s, const Tiling &tiling) const {
  unsigned last = left.axes.members().back();
  int64_t halo = tiling.window ? window->halo() : 0;
  return s.axes().extent(left.axes - AxisSet::of(last)) * (s.axes().extent(last) + halo) - halo;
}

sym::Expr Product::steps(const Schedule &s, const Tiling &tiling) const {
  return ceilDiv(s.axes().extent(steppedTerms(tiling)), tiling.depth);
}

matmul::Shape Product::shapeFor(const Schedule &s, const Tiling &t) const {
  constexpr int kSlab = 64;
  return {.rows = t.rows,
          .columns = t.columns,
          .rowBytes = t.depth * elementBytes(),
          .taps = t.window ? static_cast<int>(window->taps) : 1,
          .halo = t.window ? static_cast<int>(window->halo()) : 0,
          .stages = t.stages,
          .split = t.split,
          .rowGroups = t.rowGroups,
          .columnGroups = t.columnGroups,
          .depthGroups = t.depthGroups,
          .swapped = t.rows / t.rowGroups % kSlab != 0,
          .warpgroups = s.target().hasWarpgroupMma(),
          .left = left.fill,
          .right = right.fill,
          .early = isEarly};
}

std::optional<std::string> Product::obstacleTo(const Schedule &s, const Tiling &t) const {
  constexpr int kMaxGroups = 4, kMaxSplit = 8, kMaxWidth = 256, kMaxSums = 256 * 128,
                kMaxStages = 32;
  if (std::min({t.rows, t.columns, t.depth, t.stages, t.split, t.rowGroups, t.columnGroups,
                t.depthGroups}) < 1)
    return "only `window` may be 0";
  if (t.window > (window ? 1 : 0))
    return window ? "`window` is 0 or 1" : "the left factor is not read through a sliding window";
  if (int64_t groups = int64_t{t.rowGroups} * t.columnGroups * t.depthGroups; groups > kMaxGroups)
    return fmt::format("{} warpgroups are more than {}", groups, kMaxGroups);
  matmul::Shape shape = shapeFor(s, t);
  if (!llvm::is_contained({32, 64, 128}, shape.rowBytes) ||
      shape.rowBytes % (32 * t.depthGroups) != 0)
    return "a step must be 32, 64 or 128 bytes deep, and a multiple of 32 for each depth group";
  if (t.rows % (16 * t.rowGroups) != 0 ||
      t.columns % ((shape.swapped ? 64 : 16) * t.columnGroups) != 0)
    return "a warpgroup's rows and columns must be multiples of 16, and one of them of 64";
  if ((shape.swapped ? t.rows / t.rowGroups : t.columns / t.columnGroups) > kMaxWidth ||
      t.rows * t.columns * t.depthGroups > std::min(kMaxSums, shape.threads() * 128))
    return "the tile's sums do not fit in the registers";
  if (t.split > (s.target().hasClusters() ? kMaxSplit : 1))
    return fmt::format("{} has no clusters of {} blocks", s.target().name, t.split);
  if (t.stages > kMaxStages || (t.stages == 1 && !s.facts().canProve(steps(s, t) <= t.split)))
    return fmt::format("there must be 2 to {} stages, unless a block has only one step",
                       kMaxStages);
  if (shape.sharedBytes() > s.target().sharedBytesPerBlock)
    return fmt::format("{} bytes of shared memory are more than {}'s {}", shape.sharedBytes(),
                       s.target().name, s.target().sharedBytesPerBlock);
  return std::nullopt;
}

namespace {

struct TiledProduct : Intrinsic {
  TiledProduct(const Product &product, const Tiling &tiling) : product(product), tiling(tiling) {}
  std::string text() const override { return tiling.text(); }
  void lower(KernelBuilder &builder) const override { lowerProduct(builder, product, tiling); }

  Product product;
  Tiling tiling;
};

} // namespace

void Product::tensorize(Schedule &s, const Tiling &tiling) const {
  if (std::optional<std::string> obstacle = obstacleTo(s, tiling))
    s.fail("{}", *obstacle);
  s.tensorize(std::make_shared<TiledProduct>(*this, tiling));
}

} // namespace onnxc::schedules
