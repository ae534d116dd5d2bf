// A matrix product; and so every convolution too, as an implicit GEMM whose rows are pixels and
// whose terms are taps and channels. Products that share a factor, as a gated unit's do, share its
// tiles. So does the sum of the squares of its rows, which an RMSNorm needs.
#include "schedules/programs/Programs.h"

using namespace mlir;

namespace onnxc::schedules {
using enum Dimension;

namespace {

struct Products {
  Dimensions dimensions;
  Value left;
  /// For each of the `dots`.
  SmallVector<Value> rights, dots;
  /// The sum of the squares of each of the left factor's rows, or null.
  Value squares;
};

bool sumsSquares(Operation *reduction, const Products &products, const kernel::Axes &axes) {
  auto op = dyn_cast<kernel::ReduceOp>(reduction);
  kernel::ApplyOp square = op ? Kernel::applied(op.getInput(), ScalarFn::Mul) : nullptr;
  return square && llvm::count(square.getInputs(), products.left) == 2 && op.getType().isF32() &&
         op.getCombiner() == Combiner::Add && axes.loopedBy(op) == products.dimensions.terms;
}

std::optional<Products> findProducts(Schedule &s) {
  const kernel::Axes &axes = s.axes();
  auto reductions = llvm::filter_to_vector(s.kernel().reductions(), llvm::IsaPred<kernel::DotOp>);
  if (reductions.empty() || reductions.size() > 2)
    return s.fail("the kernel's reductions are not one kernel.dot, or two"), std::nullopt;
  auto first = cast<kernel::DotOp>(reductions.front());
  AxisSet terms = axes.inner(), lhs = axes.of(first.getLhs()), rhs = axes.of(first.getRhs());
  Products found = {{lhs - rhs - terms, rhs - lhs - terms, terms}};
  if (found.dimensions.rows.empty() || found.dimensions.columns.empty())
    return s.fail("the product has only one row or column"), std::nullopt;
  // The results that a thread stores together are neighbouring columns.
  unsigned shared = found.dimensions.rows.contains(axes.parallel().members().back()) ? 1 : 0;
  if (shared == 1)
    std::swap(found.dimensions.rows, found.dimensions.columns);

  found.left = first.getOperand(shared);
  for (Operation *dot : reductions) {
    Value right = dot->getOperand(1 - shared);
    if (terms.empty() || axes.loopedBy(dot) != terms || dot->getOperand(shared) != found.left ||
        axes.of(right) != (shared ? lhs : rhs) || !Kernel::reductionsBehind(right).empty() ||
        cast<kernel::DotOp>(dot).getFactors() != first.getFactors())
      return s.fail("the kernel has loops besides the product's"), std::nullopt;
    found.rights.push_back(right);
    found.dots.push_back(dot->getResult(0));
  }
  bool isNarrow = llvm::is_contained({Factors::F16, Factors::BF16}, first.getFactors());
  for (Operation *other : s.kernel().reductions()) {
    if (isa<kernel::DotOp>(other))
      continue;
    if (!isNarrow || found.squares || !sumsSquares(other, found, axes))
      return s.fail("the kernel has loops besides the product's"), std::nullopt;
    found.squares = other->getResult(0);
  }
  return found;
}

template <bool Widens>
OwningOpRef<tile::ProgramOp> writeMatmul(Schedule &s) {
  std::optional<Products> p = findProducts(s);
  auto dot = p ? p->dots.front().getDefiningOp<kernel::DotOp>() : nullptr;
  std::optional<tile::Math> math =
      dot ? chooseMath(s, dot.getFactors(), dot.getType()) : std::nullopt;
  if (!p || !math)
    return nullptr;

  TileBuilder t(s, *math, p->dimensions);
  auto zeros = llvm::map_to_vector(p->dots, [&](Value) { return t.zeros(); });
  if (p->squares)
    zeros.push_back(t.emptySquares());
  TileBuilder::Tiles sums = t.pipeline(zeros, [&](ValueRange before) {
    Value left = t.load(p->left, Rows, Terms);
    auto next = llvm::map_to_vector(p->rights, [&](Value right) {
      Value widened = Widens ? t.widen(right, Columns, Terms) : nullptr;
      return widened ? widened : t.load(right, Columns, Terms);
    });
    for (auto [tile, sum] : llvm::zip_first(next, before))
      tile = t.contract(left, tile, sum);
    if (p->squares)
      next.push_back(t.squares(left, before.back(), p->squares));
    return next;
  });
  return t.store(ValueRange(sums).take_front(p->dots.size()), p->dots);
}

const ProgramKind kWithoutWidening = {"matmul", writeMatmul<false>};

} // namespace

const ProgramKind kMatmul = {"matmul", writeMatmul<true>, Spelling::Groups, &kWithoutWidening};

} // namespace onnxc::schedules
