#include "ir/target/Target.h"

namespace onnxc {

static constexpr int64_t kKiB = 1024;
static constexpr Target kTargets[] = {
    {"sm_75", 75, 40, 64 * kKiB},
    {"sm_80", 80, 108, 163 * kKiB},
    {"sm_86", 86, 72, 99 * kKiB},
    {"sm_87", 87, 16, 163 * kKiB},
    {"sm_88", 88, 12, 99 * kKiB},
    {"sm_89", 89, 128, 99 * kKiB},
    {"sm_90", 90, 132, 227 * kKiB},
    {"sm_100", 100, 148, 227 * kKiB},
    {"sm_103", 103, 148, 227 * kKiB},
    {"sm_110", 110, 20, 227 * kKiB},
    {"sm_120", 120, 170, 99 * kKiB},
    {"sm_121", 121, 48, 99 * kKiB},
    {"host", 90, 132, 227 * kKiB, /*isHost=*/true},
};

std::span<const Target> Target::all() { return kTargets; }

std::optional<Target> Target::find(std::string_view name) {
  for (const Target &target : kTargets)
    if (target.name == name)
      return target;
  return std::nullopt;
}

Target Target::portable() const {
  Target common = *this;
  common.isPortable = true;
  for (const Target &later : all())
    if (later.sm > sm)
      common.sharedBytesPerBlock = std::min(common.sharedBytesPerBlock, later.sharedBytesPerBlock);
  return common;
}

} // namespace onnxc
