#pragma once

#include <functional>
#include <string_view>

namespace onnxc::cli {

/// `total` is 0 for a task that has no steps.
using Progress = std::function<void(std::string_view task, size_t done, size_t total)>;

/// On standard error: a bar on a terminal, and else a line for each task and every few seconds.
Progress makeProgressBar();

} // namespace onnxc::cli
