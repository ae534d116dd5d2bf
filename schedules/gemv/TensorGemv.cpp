#include "schedules/gemv/TensorGemv.h"

#include "schedules/tiles/Packs.h"
#include "schedules/tiles/Parameters.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {

Parameters numbersOf(const GemvTiling &tiling) {
  return parametersOf(
      {{"columns", tiling.columns}, {"warps", tiling.warps}, {"packs", tiling.packs}});
}

class TiledGemv : public Intrinsic {
public:
  TiledGemv(TensorGemv gemv, const GemvTiling &tiling, int64_t vectors)
      : gemv(std::move(gemv)), tiling(tiling), vectors(vectors) {}

  std::string text() const override { return "gemv" + printParameters(numbersOf(tiling)); }
  std::string math() const override {
    return gemv.element.isInteger() ? "int8" : gemv.element.isF16() ? "f16" : "bf16";
  }
  Pattern pattern() const override { return Pattern::TensorGemv; }
  void lower(KernelBuilder &builder) const override {
    lowerTensorGemv(builder, gemv, tiling, vectors);
  }

private:
  TensorGemv gemv;
  GemvTiling tiling;
  int64_t vectors;
};

/// A product of codes widens each to the type of its sum.
Value codeBehind(Value factor) { return factor.getDefiningOp()->getOperand(0); }

bool addMatrix(Schedule &s, TensorGemv &gemv, kernel::DotOp dot) {
  Value matrix = dot.getRhs();
  if ((gemv.factors == Factors::Int8 ? codeBehind(dot.getLhs()) : dot.getLhs()) != gemv.vector ||
      s.axes().loopedBy(dot) != gemv.terms || s.axes().of(matrix).intersects(gemv.vectors) ||
      !Kernel::reductionsBehind(matrix).empty())
    return s.fail("the products do not share their vectors and terms");
  int bits = 16;
  bool scalesSums = false;
  if (gemv.factors == Factors::Int8 || gemv.factors == Factors::E4M3) {
    kernel::LoadOp load = Kernel::loadOf(codeBehind(matrix));
    if (!loadsPacks(s, load, gemv.terms))
      return s.fail("the matrix is not whole packs of codes along its terms");
    bits = 8;
    gemv.matrices.push_back({dot, load});
  } else if (kernel::LoadOp load = Kernel::loadOf(matrix);
             load && load.getBuffer().getType().getElementType() == gemv.element &&
             loadsPacks(s, load, gemv.terms)) {
    gemv.matrices.push_back({dot, load});
  } else if (std::optional<Widening> widening = findWidening(s, matrix, gemv.terms)) {
    bits = widening->codes.nibbles ? 4 : 8;
    auto keepsScaleFor = [&](int terms) {
      return !widening->block || s.facts().canProve(eq(*widening->block % terms, 0));
    };
    if (!keepsScaleFor(128 / bits))
      return s.fail("a pack of the matrix has several scales");
    scalesSums = gemv.element.isF16() && keepsScaleFor(4 * 128 / bits);
    gemv.matrices.push_back({dot, widening->codes.source, widening->scale, widening->zero});
  } else {
    return s.fail("the matrix is not whole packs of floats or codes along its terms");
  }
  if (gemv.matrices.size() > 1 && (bits != gemv.bits || scalesSums != gemv.scalesSums))
    return s.fail("the matrices have different formats");
  gemv.bits = bits, gemv.scalesSums = scalesSums;
  return true;
}

} // namespace

std::optional<TensorGemv> TensorGemv::match(Schedule &s) {
  auto refuse = [&](std::string_view reason) {
    s.fail("{}", reason);
    return std::nullopt;
  };
  const kernel::Axes &axes = s.axes();
  ArrayRef<Operation *> reductions = s.kernel().reductions();
  auto last = reductions.empty() ? nullptr : dyn_cast<kernel::DotOp>(reductions.back());
  Factors factors = last ? last.getFactors() : Factors::Exact;
  if (factors == Factors::Exact || factors == Factors::TF32 ||
      (factors == Factors::BF16 && !s.target().hasBf16()) ||
      (factors == Factors::Int8 && !s.target().hasInt8Mma()))
    return refuse("the kernel does not end in a product that tensor cores take in 8 or 16 bits");

  TensorGemv gemv;
  gemv.factors = factors;
  gemv.vector = factors == Factors::Int8 ? codeBehind(last.getLhs()) : last.getLhs();
  gemv.terms = axes.loopedBy(last);
  AxisSet left = axes.of(gemv.vector) - gemv.terms, right = axes.of(last.getRhs()) - gemv.terms;
  gemv.vectors = left - right, gemv.columns = right - left;
  gemv.batch = axes.parallel() - gemv.vectors - gemv.columns;
  Builder types(last.getContext());
  gemv.element = factors == Factors::Int8   ? gemv.vector.getType()
                 : factors == Factors::BF16 ? types.getBF16Type()
                                            : types.getF16Type();
  if (gemv.columns.empty() || gemv.terms.empty() || !axes.parallel().contains(left | right) ||
      !axes.extent(gemv.terms).constant())
    return refuse("the product has no columns, or no fixed number of terms");

  SmallVector<Operation *> behind = Kernel::cone(gemv.vector);
  for (Operation *op : reductions) {
    auto dot = dyn_cast<kernel::DotOp>(op);
    auto reduce = dyn_cast<kernel::ReduceOp>(op);
    if (reduce && llvm::is_contained(behind, op) && left.contains(axes.of(op)) &&
        axes.extent(axes.loopedBy(op)).constant())
      gemv.statistics.push_back(reduce);
    else if (!dot || dot.getFactors() != last.getFactors())
      return refuse("a reduction is neither a product nor a statistic of the vectors");
    else if (!addMatrix(s, gemv, dot))
      return std::nullopt;
  }
  ArrayRef<kernel::StoreOp> stores = s.kernel().stores();
  if (llvm::any_of(stores, [](kernel::StoreOp store) { return !store.getAxes().empty(); }) ||
      llvm::any_of(Kernel::cone(Kernel::valuesOf(stores), llvm::IsaPred<kernel::DotOp>),
                   kernel::isReduction))
    return refuse("the kernel stores more than what follows from its products");
  return gemv;
}

int64_t TensorGemv::bytesFor(const GemvTiling &tiling) const {
  return std::ssize(matrices) * tiling.columns * tiling.warps * tiling.packs * 4 * kPackBytes;
}

void TensorGemv::tensorize(Schedule &s, const GemvTiling &tiling) const {
  constexpr int kMostWarps = Target::kMaxThreadsPerBlock / Target::kWarpSize;
  int64_t bound = 1;
  while (bound <= kMaxGemvRows && !s.facts().canProve(s.axes().extent(vectors) <= bound))
    ++bound;
  if (bound > kMaxGemvRows)
    s.fail("cannot prove that {}, the number of vectors, is at most {}", s.axes().extent(vectors),
           kMaxGemvRows);
  else if (tiling.columns % GemvTiling::kSlabColumns != 0 || tiling.warps > kMostWarps)
    s.fail("the columns must be a multiple of {}, and the warps at most {}",
           GemvTiling::kSlabColumns, kMostWarps);
  else if (bytesFor(tiling) > s.target().sharedBytesPerBlock)
    s.fail("a round's {} bytes do not fit in shared memory", bytesFor(tiling));
  else
    s.tensorize(std::make_shared<TiledGemv>(*this, tiling, bound));
}

void applyGemvTiling(Schedule &s, ArrayRef<std::string> words) {
  Parameters n = numbersOf({});
  if (std::optional<TensorGemv> gemv = TensorGemv::match(s); gemv && readParameters(s, words, n))
    gemv->tensorize(s, {n["columns"], n["warps"], n["packs"]});
}

} // namespace onnxc::schedules
