// How the importer gives up. The exception never leaves importModel.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <stdexcept>
#include <vector>

namespace onnxc::importer {

/// Its text is for the user. Notes follow on further lines, each starting with "  note: ".
struct ImportError : std::runtime_error {
  explicit ImportError(const std::string &text, std::vector<std::string> nodes = {})
      : runtime_error(text), nodes(std::move(nodes)) {}

  /// Those of the main graph that are at fault.
  std::vector<std::string> nodes;
};

/// Write the model's names with {:?}, which quotes them and escapes what a terminal would obey.
template <typename... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments &&...arguments) {
  throw ImportError(fmt::format(format, std::forward<Arguments>(arguments)...));
}

// Limits, each far above what real models need.
constexpr int64_t kMaxRank = 32;
constexpr size_t kMaxNesting = 64;
/// Counts each node of a function's body at each call.
constexpr size_t kMaxNodes = 1'000'000;

} // namespace onnxc::importer
