#include "runtime/cuda/Compatibility.h"

#include "runtime/executor/Failure.h"
#include "runtime/format/Needs.h"

#include <algorithm>
#include <optional>

namespace onnxc::cuda {
namespace {

bool hasCode(const format::ModelT &model, size_t program, format::CodeKind kind) {
  return std::ranges::any_of(format::partsOf(model), [&](const format::ModelT *part) {
    return std::ranges::any_of(part->programs[program]->code,
                               [&](const auto &code) { return code->kind == kind; });
  });
}

bool isPtx(const format::ModelT &model, size_t program) {
  return hasCode(model, program, format::CodeKind::Ptx);
}

bool hasInstructionsOf(const format::ModelT &model, size_t index, uint32_t sm) {
  const format::ProgramT &program = *model.programs[index];
  if (program.target == "host" || program.sm > sm)
    return false;
  if (std::ranges::any_of(format::partsOf(model),
                          [&](const auto *part) { return part->programs[index]->exact_sm; }))
    return program.sm == sm;
  return !hasCode(model, index, format::CodeKind::Cubin) || program.sm / 10 == sm / 10;
}

std::string versionText(uint32_t version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

/// It completes "the code for sm_80 ...".
std::optional<std::string> unmetNeed(const format::ModelT &model, size_t program, const Gpu &gpu) {
  format::NeedsT needs = format::needsOf(model, program);
  auto sm = static_cast<uint32_t>(gpu.info.sm);
  // NVIDIA promises that machine code runs on later GPUs only outside Tegra.
  if (model.programs[program]->sm != sm) {
    if (needs.tegra)
      return "runs only on its own Tegra";
    if (format::isTegra(sm) && hasCode(model, program, format::CodeKind::Cubin))
      return "does not run on a Tegra";
  }
  if (needs.shared_bytes > gpu.sharedBytesPerBlock)
    return fmt::format("needs {} bytes of shared memory, where it has {}", needs.shared_bytes,
                       gpu.sharedBytesPerBlock);
  if (needs.cluster_blocks > gpu.blocksPerCluster)
    return fmt::format("needs clusters of {} blocks, where it allows {}", needs.cluster_blocks,
                       gpu.blocksPerCluster);
  if (needs.driver_version > gpu.driverVersion)
    return fmt::format("needs a driver for CUDA {}, where it has one for {}",
                       versionText(needs.driver_version), versionText(gpu.driverVersion));
  return std::nullopt;
}

} // namespace

std::string nameOfProgram(const format::ModelT &model, size_t program) {
  return model.programs[program]->target + (isPtx(model, program) ? " (PTX)" : "");
}

size_t bestProgram(const format::ModelT &model, const Gpu &gpu) {
  auto merit = [&](size_t i) { return std::pair(!isPtx(model, i), model.programs[i]->sm); };
  std::optional<size_t> best;
  std::string reasons;
  bool hasOwnTarget = false;
  for (size_t i = 0; i < model.programs.size(); ++i) {
    if (!hasInstructionsOf(model, i, gpu.info.sm))
      continue;
    hasOwnTarget |= merit(i) == std::pair(true, static_cast<uint32_t>(gpu.info.sm));
    if (std::optional<std::string> need = unmetNeed(model, i, gpu))
      reasons += fmt::format(", and the code for {} {}", nameOfProgram(model, i), *need);
    else if (!best || merit(i) > merit(*best))
      best = i;
  }
  if (!best)
    runtime::fail(ONNXC_NO_DEVICE, "GPU {} ({}) is sm_{}{}{}", gpu.ordinal, gpu.info.name,
                  gpu.info.sm, reasons,
                  hasOwnTarget ? "" : fmt::format("; compile with --target sm_{}", gpu.info.sm));
  return *best;
}

} // namespace onnxc::cuda
