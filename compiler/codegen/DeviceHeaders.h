// The files that generated kernels include, as they were when the compiler was built.
#pragma once

#include <span>

namespace onnxc::codegen {

struct DeviceHeader {
  const char *name;
  const char *text;
};

std::span<const DeviceHeader> deviceHeaders();

} // namespace onnxc::codegen
