#include "runtime/format/Needs.h"

#include <algorithm>

namespace onnxc::format {

NeedsT inferNeeds(const ProgramT &program) {
  NeedsT needs;
  needs.tegra = isTegra(program.sm) && std::ranges::any_of(program.code, [](const auto &code) {
                  return code->kind == CodeKind::Cubin;
                });
  for (const auto &step : program.steps)
    for (const auto &alternative : step->alternatives)
      if (const KernelCallT *kernel = alternative->call.AsKernelCall()) {
        needs.shared_bytes = std::max(needs.shared_bytes, kernel->shared_bytes);
        if (const std::vector<uint32_t> &xyz = kernel->cluster; !xyz.empty())
          needs.cluster_blocks = std::max(needs.cluster_blocks, xyz[0] * xyz[1] * xyz[2]);
      }
  return needs;
}

NeedsT needsOf(const ModelT &model, size_t index) {
  NeedsT all;
  for (const ModelT *part : partsOf(model)) {
    const ProgramT &program = *part->programs[index];
    NeedsT needs = program.needs ? *program.needs : inferNeeds(program);
    all.shared_bytes = std::max(all.shared_bytes, needs.shared_bytes);
    all.cluster_blocks = std::max(all.cluster_blocks, needs.cluster_blocks);
    all.tegra |= needs.tegra;
    all.driver_version = std::max(all.driver_version, needs.driver_version);
  }
  return all;
}

} // namespace onnxc::format
