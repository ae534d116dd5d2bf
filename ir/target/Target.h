// What the compiler may assume about a GPU. Nothing in it is read from the local machine.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace onnxc {

struct Target {
  std::string_view name;
  /// 90 for compute capability 9.0.
  int sm;
  /// Of the usual card with this SM version, as the rates are. Only for estimates.
  int multiprocessors;
  /// With the opt-in.
  int64_t sharedBytesPerBlock;

  struct Rates {
    double megahertz;
    /// Operations of a multiprocessor in a cycle: in f32 on the ordinary cores, and in f16 on the
    /// tensor cores, by the instructions that we generate and by those that the libraries use.
    double ordinary, tensor, libraryTensor;
    double gigabytesPerSecond;
  } rates;

  /// The code runs on the CPU; all other fields are those of the GPU that it stands in for.
  bool isHost = false;
  /// The code is PTX, and must also run on later GPUs.
  bool isPortable = false;

  static constexpr int64_t kWarpSize = 32;
  static constexpr int64_t kMaxThreadsPerBlock = 1024;
  static constexpr int64_t kMaxBlockZ = 64;
  static constexpr int64_t kMaxGridX = INT32_MAX;
  static constexpr int64_t kMaxGridYZ = 65535;
  static constexpr int64_t kMaxAccessBytes = 16;

  static constexpr int64_t kRegisters = 65536, kMaxRegistersPerThread = 255;

  bool hasBf16() const { return sm >= 80; }
  bool hasTf32() const { return sm >= 80; }
  bool hasInt8Mma() const { return sm >= 80; }
  bool hasFp8() const { return sm >= 89; }
  bool hasAsyncCopy() const { return sm >= 80; }
  bool hasClusters() const { return sm >= 90; }
  bool hasDependentLaunch() const { return sm >= 90; }
  bool hasWarpgroupMma() const { return sm == 90 && !isPortable; }

  /// With no more shared memory than any later GPU has.
  Target portable() const;

  /// The most shared memory with which this many blocks fit on a multiprocessor.
  int64_t sharedBytesForEachOf(int blocks) const;

  static std::span<const Target> all();
  /// Also takes "host:sm_86" and the like, for the host with that GPU's passes and schedules.
  static std::optional<Target> find(std::string_view name);
};

} // namespace onnxc
