// Errors and messages, across the borders of two C APIs.
#pragma once

#include <onnxc/runtime.h>
#include <onnxruntime_cxx_api.h>

namespace onnxc::ort {

constexpr const char *kName = "OnnxcExecutionProvider";

/// After any other failure of a provider, ONNX Runtime's Python moves the session to the CPU.
struct BadInput : std::runtime_error {
  using runtime_error::runtime_error;
};

/// Throws std::runtime_error with the runtime's message.
inline void check(onnxc_status status) {
  if (status == ONNXC_INVALID_ARGUMENT || status == ONNXC_FAULT)
    throw BadInput(onnxc_last_error());
  if (status != ONNXC_OK)
    throw std::runtime_error(onnxc_last_error());
}

/// No exception may reach ONNX Runtime.
template <typename Body>
OrtStatus *guarded(Body body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const BadInput &error) {
    return Ort::GetApi().CreateStatus(ORT_INVALID_ARGUMENT, error.what());
  } catch (const std::exception &error) {
    return Ort::GetApi().CreateStatus(ORT_EP_FAIL, error.what());
  }
}

inline void log(const Ort::Logger &logger, const std::string &text,
                OrtLoggingLevel level = ORT_LOGGING_LEVEL_WARNING) {
  ORT_CXX_LOG_NOEXCEPT(logger, level, text.c_str());
}

} // namespace onnxc::ort
