#include "compiler/tune/Candidates.h"

#include "mlir/IR/Threading.h"

using namespace mlir;

namespace onnxc::tune {
using schedules::Scheduled;

/// Enough to share the cost of starting NVRTC, and few enough to keep every core busy to the end.
static constexpr size_t kKernelsPerObject = 3;

namespace {

struct Batch {
  size_t tunable;
  /// Its first candidate's place among the tunable's.
  size_t rank;
  std::vector<Scheduled> candidates;
  std::optional<codegen::BuiltCode> code;
  std::string failure;

  SmallVector<loop::KernelOp> kernels() const {
    return llvm::map_to_vector(candidates, [](const Scheduled &each) { return each.kernel; });
  }
};

} // namespace

static std::vector<Batch> propose(Program &program, ArrayRef<Tunable> tunables,
                                  const Buckets &buckets, Deadline deadline) {
  auto homes = llvm::map_to_vector(
      tunables, [&](const Tunable &) { return schedules::addHomeForKernels(*program.module); });
  std::vector<std::vector<Scheduled>> proposed(tunables.size());
  parallelFor(program.module->getContext(), 0, tunables.size(), [&](size_t i) {
    OpBuilder builder = OpBuilder::atBlockEnd(homes[i]);
    if (std::chrono::steady_clock::now() < deadline)
      proposed[i] = schedules::proposeSchedules(tunables[i].def, program.target,
                                                buckets.profiles()[tunables[i].profile].sizes,
                                                builder, program.rules);
  });
  std::vector<Batch> batches;
  for (auto [tunable, candidates] : llvm::enumerate(proposed))
    for (size_t rank = 0; rank < candidates.size(); rank += kKernelsPerObject)
      batches.push_back(
          {tunable, rank,
           ArrayRef(candidates).drop_front(rank).take_front(kKernelsPerObject).vec()});
  std::ranges::stable_sort(batches, {}, &Batch::rank);
  return batches;
}

std::vector<std::vector<size_t>> addCandidates(Program &program, ArrayRef<Tunable> tunables,
                                               const Buckets &buckets, Deadline deadline,
                                               const Warn &warn) {
  std::vector<Batch> batches = propose(program, tunables, buckets, deadline);
  parallelForEach(program.module->getContext(), batches, [&](Batch &batch) {
    if (std::chrono::steady_clock::now() < deadline)
      batch.failure = llvm::toString(codegen::buildKernels(batch.kernels(), program.target,
                                                           codegen::CodeKind::Cubin, /*threads=*/1)
                                         .moveInto(batch.code));
  });

  std::vector<std::vector<size_t>> places(tunables.size());
  for (Batch &batch : batches) {
    StringRef name = kernel::DefOp(tunables[batch.tunable].def).getSymName();
    if (!batch.failure.empty())
      warn(fmt::format("tactics for the kernel {} do not build, and are skipped: {}", name.str(),
                       batch.failure));
    if (!batch.code)
      continue;
    program.addCode(batch.kernels(), std::move(*batch.code));
    std::vector<Scheduled> &alternatives = program.alternatives[name];
    for (const Scheduled &candidate : batch.candidates) {
      places[batch.tunable].push_back(alternatives.size());
      alternatives.push_back(candidate);
    }
  }
  return places;
}

} // namespace onnxc::tune
