#pragma once

#include <fmt/format.h>
#include <onnxc/runtime.h>
#include <stdexcept>

namespace onnxc::runtime {

/// Becomes a status and a last error at the C API.
class Failure : public std::runtime_error {
public:
  Failure(onnxc_status status, const std::string &message)
      : std::runtime_error(message), status(status) {}
  onnxc_status status;
};

template <typename... Arguments>
[[noreturn]] void fail(onnxc_status status, fmt::format_string<Arguments...> message,
                       Arguments &&...arguments) {
  throw Failure(status, fmt::format(message, std::forward<Arguments>(arguments)...));
}

} // namespace onnxc::runtime
