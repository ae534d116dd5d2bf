// Large or quantized matrices times a few vectors. Tensor cores take eight vectors for the price of
// one, and leave the ordinary cores only the widening of the codes.
#include "schedules/gemv/TensorGemv.h"

#include "schedules/rules/MatrixVector.h"
#include "schedules/rules/Rules.h"
#include "schedules/rules/Sizing.h"

namespace onnxc::schedules {

namespace {

/// The most that a block should have of each.
struct Limits {
  int64_t warps, packs, bytes;
};

/// Warps come first, since they shorten a block's time. More columns then share the work on the
/// vectors, while `leastBlocks` are left.
GemvTiling tilingWithin(const Schedule &s, const TensorGemv &gemv, const Limits &most,
                        int64_t leastBlocks) {
  int64_t steps = ceilDiv(s.typical(s.axes().extent(gemv.terms)), gemv.termsOfStep());
  int64_t columns = s.typical(s.axes().extent(gemv.columns | gemv.batch));
  int64_t room = std::max<int64_t>(most.bytes / gemv.bytesFor({GemvTiling::kSlabColumns, 1, 1}), 1);
  int64_t ofRound = ceilDiv(steps, ceilDiv(steps, std::min(room, most.warps * most.packs)));
  int64_t packs = ceilDiv(ofRound, most.warps);
  // A warp reads whole lines, unless the matrix is so small that only the latency counts.
  if (columns * steps * gemv.termsOfStep() >= kLargeMatrix / 4)
    packs = llvm::alignTo(packs, 2);
  GemvTiling t = {GemvTiling::kSlabColumns, static_cast<int>(ceilDiv(ofRound, packs)),
                  static_cast<int>(packs)};
  while (2 * gemv.bytesFor(t) <= most.bytes && columns >= leastBlocks * 2 * t.columns &&
         t.columns * std::ssize(gemv.matrices) < 4 * GemvTiling::kSlabColumns)
    t.columns *= 2;
  return t;
}

/// From the likeliest best on.
std::vector<GemvTiling> listTilings(const Schedule &s, const TensorGemv &gemv) {
  std::vector<GemvTiling> tilings;
  auto add = [&](const Limits &most, int64_t leastBlocks) {
    if (GemvTiling t = tilingWithin(s, gemv, most, leastBlocks); !llvm::is_contained(tilings, t))
      tilings.push_back(t);
  };
  int64_t blocks = s.target().multiprocessors / 2;
  int64_t bytes = std::bit_floor<uint64_t>(s.target().sharedBytesForEachOf(3));
  for (int64_t leastBlocks : {blocks, 3 * blocks, 8 * blocks})
    for (int64_t warps : {16, 8, 4})
      for (int64_t most : {bytes, bytes / 2})
        add({warps, 8, most}, leastBlocks);
  return tilings;
}

} // namespace

Decision scheduleTensorGemv(Schedule &s) {
  constexpr int64_t kLeastMatrix = 1 << 16;
  std::optional<TensorGemv> gemv = TensorGemv::match(s);
  if (!gemv)
    return {s.failure()};
  sym::Expr vectors = s.axes().extent(gemv->vectors);
  int64_t size = s.typical(s.axes().extent(gemv->batch | gemv->columns | gemv->terms)) *
                 std::ssize(gemv->matrices);
  if (size < kLeastMatrix || s.typical(vectors) > kMaxGemvRows)
    return decline("the matrix is small, or the vectors are many");
  Schedule trial = s;
  if (std::optional<MatrixVector> product = MatrixVector::match(trial);
      product && product->isForTiles(s))
    return decline("a tile program streams so large a matrix faster");
  // One vector is the common case whatever is typical, and has a kernel of its own.
  if (!s.facts().hope(vectors <= 1) && !requireLowBatch(s, vectors))
    return {s.failure()};
  if (gemv->bits == 16 && s.facts().canProve(vectors <= (size < kLargeMatrix / 2 ? 1 : 2)))
    return decline("the ordinary cores keep up with floats for so few vectors");
  std::vector<GemvTiling> tilings = listTilings(s, *gemv);
  gemv->tensorize(s, tilings[s.choose(tilings.size())]);
  return accept();
}

} // namespace onnxc::schedules
