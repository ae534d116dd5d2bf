#include "runtime/driver/Driver.h"

#include "runtime/executor/Failure.h"

namespace onnxc::cuda {

using runtime::fail;

static std::string describe(const Driver &cu, CUresult result) {
  const char *name = nullptr, *text = nullptr;
  cu.cuGetErrorName(result, &name);
  cu.cuGetErrorString(result, &text);
  return name && text ? fmt::format("{} ({})", text, name)
                      : fmt::format("CUDA error {}", static_cast<int>(result));
}

static const Driver *open() {
  std::unique_ptr<Driver> cu;
  try {
    cu = std::make_unique<Driver>();
  } catch (const runtime::Failure &failure) {
    fail(ONNXC_NO_DEVICE, "there is no NVIDIA driver for CUDA 13 or later ({})", failure.what());
  }
  if (CUresult result = cu->cuInit(0); result != CUDA_SUCCESS)
    fail(ONNXC_NO_DEVICE, "there is no usable GPU: {}", describe(*cu, result));
  return cu.release();
}

const Driver &driver() {
  // Never destroyed, since a caller's static objects may hold models.
  static const Driver *cu = open();
  return *cu;
}

void check(CUresult result, std::string_view action) {
  if (result != CUDA_SUCCESS)
    fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ONNXC_OUT_OF_MEMORY : ONNXC_FAILED, "cannot {}: {}",
         action, describe(driver(), result));
}

Owned<CUstream> createStream() {
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  return {stream, driver().cuStreamDestroy};
}

Owned<CUevent> createEvent(CUevent_flags flags) {
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, flags), "create an event");
  return {event, driver().cuEventDestroy};
}

} // namespace onnxc::cuda
