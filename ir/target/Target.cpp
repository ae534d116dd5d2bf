#include "ir/target/Target.h"

namespace onnxc {

static constexpr int64_t kKiB = 1024;
// The rates are the data sheets', but for the H100's bandwidth, which is measured.
static constexpr Target kTargets[] = {
    {"sm_75", 75, 40, 64 * kKiB, {1590, 128, 1024, 1024, 320}},
    {"sm_80", 80, 108, 163 * kKiB, {1410, 128, 2048, 2048, 1900}},
    {"sm_86", 86, 72, 99 * kKiB, {1695, 256, 1024, 1024, 600}},
    {"sm_87", 87, 16, 163 * kKiB, {1300, 256, 2048, 2048, 200}},
    {"sm_88", 88, 12, 99 * kKiB, {1000, 256, 1024, 1024, 100}},
    {"sm_89", 89, 128, 99 * kKiB, {2520, 256, 512, 512, 1000}},
    {"sm_90", 90, 132, 227 * kKiB, {1755, 256, 4096, 4096, 3180}},
    {"sm_100", 100, 148, 227 * kKiB, {1900, 256, 2048, 8192, 7700}},
    {"sm_103", 103, 148, 227 * kKiB, {1900, 256, 2048, 8192, 7700}},
    {"sm_110", 110, 20, 227 * kKiB, {1570, 256, 2048, 8192, 270}},
    {"sm_120", 120, 170, 99 * kKiB, {2410, 256, 512, 512, 1790}},
    {"sm_121", 121, 48, 99 * kKiB, {2400, 256, 1024, 1024, 270}},
    {"host", 90, 132, 227 * kKiB, {1755, 256, 4096, 4096, 3180}, /*isHost=*/true},
};

std::span<const Target> Target::all() { return kTargets; }

std::optional<Target> Target::find(std::string_view name) {
  constexpr std::string_view kOnHost = "host:";
  if (name.starts_with(kOnHost)) {
    std::optional<Target> gpu = find(name.substr(kOnHost.size()));
    if (!gpu || gpu->isHost)
      return std::nullopt;
    gpu->name = "host", gpu->isHost = true;
    return gpu;
  }
  for (const Target &target : kTargets)
    if (target.name == name)
      return target;
  return std::nullopt;
}

int64_t Target::sharedBytesForEachOf(int blocks) const {
  // The driver keeps this much for each block.
  int64_t reserved = sm >= 80 ? kKiB : 0;
  return (sharedBytesPerBlock + reserved) / blocks - reserved;
}

Target Target::portable() const {
  Target common = *this;
  common.isPortable = true;
  // Without warpgroup instructions.
  if (hasWarpgroupMma())
    common.rates.tensor *= 0.625;
  for (const Target &later : all())
    if (later.sm > sm)
      common.sharedBytesPerBlock = std::min(common.sharedBytesPerBlock, later.sharedBytesPerBlock);
  return common;
}

} // namespace onnxc
