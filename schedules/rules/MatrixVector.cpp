#include "schedules/rules/MatrixVector.h"

#include "schedules/rules/Sizing.h"

using namespace mlir;

namespace onnxc::schedules {

/// Along less than this, threads cannot read the matrix together.
static constexpr int64_t kLeastContiguous = 16;

bool requireLowBatch(Schedule &s, const sym::Expr &vectors) {
  // Every vector up to the bound costs work, whether it is there or not.
  int64_t bound = s.typical(vectors) <= kMaxGemvRows / 2 ? kMaxGemvRows / 2 : kMaxGemvRows;
  return s.facts().canProve(vectors <= kMaxGemvRows) || s.facts().expect(vectors <= bound) ||
         s.fail("cannot prove that {}, the number of vectors, is at most {}", vectors, bound);
}

std::optional<MatrixVector> MatrixVector::match(Schedule &s) {
  auto refuse = [&](std::string_view reason) {
    s.fail("{}", reason);
    return std::nullopt;
  };
  std::optional<Stream> matrix = Stream::of(s);
  if (!matrix)
    return refuse("nothing is read along an inner axis");
  if (llvm::any_of(s.kernel().reductions(), llvm::IsaPred<kernel::AttendOp>))
    return refuse("the kernel is an attention");
  AxisSet rows = matrix->load.axes & s.axes().parallel();
  for (kernel::StoreOp store : s.kernel().stores())
    if (s.axes().loopedBy(store).intersects(matrix->group) &&
        s.axes().of(store.getValue()).intersects(rows))
      return refuse("the rows are stored, not only reduced");

  auto isVector = [&](const MemoryAccess &load) {
    bool followsColumns =
        matrix->runsAcrossResults(s) && load.axes.contains(*matrix->contiguousAxis);
    return load.axes.intersects(matrix->group) && !load.axes.contains(rows) && !followsColumns;
  };
  auto isProduct = [&](Operation *reduction) {
    SmallVector<MemoryAccess> loads = s.kernel().loadsBehind(reduction->getResult(0));
    return llvm::any_of(loads, [&](auto &load) { return load.op == matrix->load.op; }) &&
           llvm::any_of(loads, isVector);
  };
  if (llvm::none_of(s.kernel().reductions(), isProduct))
    return refuse("no reduction has a matrix and a vector that its rows share");
  if (!matrix->contiguousAxis || s.typical(Loop(*matrix->contiguousAxis)) < kLeastContiguous)
    return refuse(fmt::format("the matrix has no run of {} contiguous elements", kLeastContiguous));
  return MatrixVector{*matrix, s.axes().parallel() - rows};
}

bool MatrixVector::isForTiles(const Schedule &s) const {
  auto dot = dyn_cast<kernel::DotOp>(s.kernel().reductions().front());
  const MemoryAccess &load = matrix.load;
  return dot && s.kernel().reductions().size() == 1 && s.target().hasWarpgroupMma() &&
         llvm::is_contained({Factors::F16, Factors::BF16}, dot.getFactors()) &&
         Kernel::loadOf(dot.getLhs()) && Kernel::loadOf(dot.getRhs()) && load.isWeight() &&
         !load.isIndirect() && !load.axes.intersects(batch) &&
         load.axes.contains(s.axes().parallel().members().back()) && !matrix.runsAcrossResults(s) &&
         s.typical(s.axes().extent(batch)) > kMaxGemvRows / 2 &&
         s.typical(s.axes().extent(load.axes)) >= kLargeMatrix;
}

/// The inner axes that walk the codes within one of the matrix's bytes.
static AxisSet codeAxes(const Schedule &s, const Stream &matrix) {
  AxisSet last = AxisSet::of(matrix.group.members().back());
  return matrix.load.elementBytes() == 1 ? last - matrix.load.axes : AxisSet();
}

/// A matrix of bytes is still loaded in whole vectors, however many terms those are.
static Loop packTerms(Schedule &s, const Stream &matrix) {
  AxisSet codes = codeAxes(s, matrix), bytes = matrix.group - codes;
  int64_t perByte = s.axes().extent(codes).constant().value_or(0);
  if (matrix.load.elementBytes() > 1 || bytes.empty() || perByte < 1 || perByte > 4)
    return packGroup(s, matrix.group);
  int64_t width = packWidth(s, s.axes().extent(bytes.members().back()),
                            std::min<int64_t>(Target::kMaxAccessBytes, 32 / perByte));
  return splitOffVector(s, s.fuse(Schedule::loopsOf(matrix.group), "inner"), width * perByte);
}

/// All of a thread's part of the matrix is in registers, so weights are loaded before the wait.
static void scheduleAlongRows(Schedule &s, const Stream &matrix, int64_t batch) {
  constexpr int64_t kMaxLoads = 16, kMaxWarpSteps = 4, kMostThreads = 512, kMaxResults = 16;
  constexpr int64_t kWarpsPerMultiprocessor = 16, kFewLoads = 8;
  auto matrices = llvm::filter_to_vector(s.kernel().accesses(), [&](const MemoryAccess &access) {
    return !access.isStore() && access.axes == matrix.load.axes;
  });
  Loop rows = s.fuse(Schedule::loopsOf(matrix.load.axes & s.axes().parallel()), "row");
  Loop packs = packTerms(s, matrix);

  // A warp needs no barrier. Longer rows take more threads, since each holds its part of the
  // vector.
  int64_t length = s.typical(packs),
          maxSteps = std::max<int64_t>(
              kMaxWarpSteps / batch / (matrix.load.elementBytes() == 1 ? 4 : 1), 1);
  int64_t threads =
      length <= Target::kWarpSize * maxSteps
          ? powerOfTwoWithin(length, 1, Target::kWarpSize)
          : std::min(threadsAlongRow(length, std::min<int64_t>(maxSteps, 2)), kMostThreads);
  threads = s.choose(threads, {threadsAlongRow(length, 1), threadsAlongRow(length, 2),
                               threadsAlongRow(length, 4), threadsAlongRow(length, 8)});
  maxSteps = std::clamp(ceilDiv(length, threads), maxSteps, 2 * maxSteps);
  Team team = {threads, LaunchUnit::ThreadX, maxSteps, maxSteps};
  shareAmong(s, packs, team);
  shareOtherGroups(s, matrix.group, team);

  // Rows that share a thread share its loads of the vector.
  int64_t loadsPerRow = std::min(ceilDiv(length, threads), maxSteps) * std::ssize(matrices);
  int64_t spare = s.typical(rows) * threads /
                  (s.target().multiprocessors * kWarpsPerMultiprocessor * Target::kWarpSize);
  // Widening the vector is then as much work as a row.
  if (matrix.load.elementBytes() == 1)
    spare = std::min<int64_t>(2 * spare, 4);
  // One vector costs little to load again. Few registers then leave room for the next kernel's
  // blocks, which load their weights meanwhile.
  int64_t loads = batch == 1 && matrix.load.elementBytes() > 1 ? kFewLoads : kMaxLoads;
  int64_t most = std::min({spare, loads / loadsPerRow, kMaxResults / batch});
  int64_t perThread = std::bit_floor<uint64_t>(std::max<int64_t>(most, 1));
  rows = splitOffUnrolled(s, rows,
                          matrix.load.elementBytes() == 1 ? s.choose(perThread, {2, 4, 8})
                                                          : s.choose(perThread, {1, 2, 4}),
                          "own");
  // Where one block for each multiprocessor is enough, that starts soonest.
  int64_t share = ceilDiv(s.typical(rows) * threads, s.target().multiprocessors);
  int64_t block = share <= kMostThreads ? powerOfTwoWithin(share, 128, kMostThreads) : 128;
  spreadOverGrid(s, rows, std::max<int64_t>(s.choose(block, {128, 256, 512}) / threads, 1),
                 LaunchUnit::ThreadY);

  holdWeights(s, [&](const MemoryAccess &load) { return load.axes.intersects(s.axes().inner()); });
}

void MatrixVector::schedule(Schedule &s) const {
  int64_t results = 1;
  if (!batch.empty()) {
    Loop vectors = s.fuse(Schedule::loopsOf(batch), "batch");
    results = std::max<int64_t>(s.unroll(vectors)[vectors].width, 1);
  }
  if (matrix.runsAcrossResults(s))
    reduceDownColumns(s, matrix, s.axes().parallel() - batch, Splitting::IfFaster);
  else
    scheduleAlongRows(s, matrix, results);
}

} // namespace onnxc::schedules
