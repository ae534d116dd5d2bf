// What a compile is given: the model and the options.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace onnxc {

struct Extensions;

/// An ONNX file, or the bytes of one.
struct ModelSource {
  template <std::convertible_to<std::filesystem::path> Path>
  ModelSource(const Path &file) : path(file) {}
  /// The bytes must outlive the call. Their external data is sought beside `path`, if there is one.
  explicit ModelSource(std::span<const std::byte> bytes, std::filesystem::path path = {})
      : path(std::move(path)), bytes(bytes) {}

  std::filesystem::path path;
  std::optional<std::span<const std::byte>> bytes;
};

/// Each list holds values of the flag of the same name, as written on the command line.
struct CompileOptions {
  /// "sm_90" or "host", for example. At least one.
  std::vector<std::string> targets;
  /// Adds PTX for the oldest and the last target, so that the model runs on every later GPU.
  bool ptx = false;
  /// "tf32", "f16" or "bf16"; empty for the model's own.
  std::string precision;
  /// "f16" or "bf16" for the f32 inputs and outputs; empty to keep their types.
  std::string io;
  /// Nodes that stay in f32 whatever the precision. * and ? are wildcards.
  std::vector<std::string> keepF32;
  /// "seq=128" or "batch=1..64:8".
  std::vector<std::string> dims;
  /// "x=1x3x224x224".
  std::vector<std::string> shapes;
  /// "cudnn.conv:rank=3,sm=75", "cudnn", "cublas" or "all".
  std::vector<std::string> disable;
  /// "present=past", or "present.*=past.*".
  std::vector<std::string> aliases;
  /// Files that describe operators of the user's own.
  std::vector<std::filesystem::path> plugins;
  /// Calls a library wherever one is valid, also where a generated kernel should be faster.
  bool preferLibraries = false;
  /// No kernel depends on a float weight's being uniform or like another, as untrained ones are.
  bool refittable = false;
  /// An edited copy of what `Stage::Schedule` prints.
  std::optional<std::filesystem::path> schedule;
  /// Times the ways to make each call on this machine's GPU, for at most about `tuneSeconds`.
  bool tune = false;
  double tuneSeconds = 300;
  /// Its choices are used with or without `tune`, which also adds to it.
  std::optional<std::filesystem::path> timingCache;
  /// Held with flock while the tuner times, so that several programs can take turns at a GPU.
  std::optional<std::filesystem::path> gpuLock;
  /// Gets a line now and then during long work, from one thread at a time.
  std::function<void(const std::string &)> progress;
  /// The most scratch memory that one library call may use.
  uint64_t workspaceBytes = uint64_t{1} << 30;
  /// 0 for one a core. The result does not depend on it.
  unsigned threads = 0;

  /// An input that becomes a constant.
  struct Binding {
    std::string input;
    /// As in ONNX's TensorProto.DataType.
    int32_t elementType;
    std::vector<int64_t> shape;
    std::vector<std::byte> bytes;
    /// Where the bytes came from, if from a file. No output will replace it.
    std::filesystem::path file;
  };
  std::vector<Binding> bindings;

  /// Added operators, passes and rules, from Extensions.h. They must outlive the call.
  const Extensions *extensions = nullptr;
};

} // namespace onnxc
