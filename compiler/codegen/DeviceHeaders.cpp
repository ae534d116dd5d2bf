#include "compiler/codegen/DeviceHeaders.h"

namespace onnxc::codegen {

std::span<const DeviceHeader> deviceHeaders() {
  static constexpr DeviceHeader kHeaders[] = {
#include "compiler/codegen/DeviceHeaders.inc"
  };
  return kHeaders;
}

} // namespace onnxc::codegen
