// What the tuner chose, as versioned JSON. docs/tuning.md has the format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace onnxc::tune {

class TimingCache {
public:
  struct Key {
    /// The fingerprint of the step's kernel, and the library that it calls first, or "kernel".
    std::string kernel, call;
    /// The sizes that the choice is for, as a condition.
    std::string bucket;
    std::string target;

    auto operator<=>(const Key &) const = default;
  };
  struct Entry {
    std::string gpu;
    /// Of cuDNN or cuBLASLt, if the step calls one.
    int64_t libraryVersion = 0;

    enum class Winner : uint8_t { Default, Kernel, Tactic };
    Winner winner = Winner::Default;
    /// A kernel's schedule, and what it needs of the sizes.
    std::vector<std::string> directives;
    std::string condition;
    std::vector<int64_t> tactic;
    /// Against the default, for all the calls in the stretch of the model that was timed.
    double microsecondsSaved = 0;
  };

  /// A missing file is an empty cache. Both throw std::runtime_error, naming the file.
  static TimingCache read(const std::filesystem::path &path);
  /// Atomically.
  void write(const std::filesystem::path &path) const;

  std::map<Key, Entry> entries;
};

} // namespace onnxc::tune
