// CUDA events, by which a DeviceArray orders the streams that use it.
#include "runtime/driver/Gpu.h"

#include <nanobind/nanobind.h>

namespace nb = nanobind;
using namespace onnxc::cuda;

namespace {

bool isCapturing(CUstream stream) {
  CUstreamCaptureStatus status{};
  check(driver().cuStreamIsCapturing(stream, &status), "use the stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

bool isIdle(CUstream stream) {
  static const auto query =
      reinterpret_cast<decltype(&cuStreamQuery)>(driver().library.symbol("cuStreamQuery"));
  // Asking would end a capture.
  return !isCapturing(stream) && query(stream) == CUDA_SUCCESS;
}

/// The work that a stream has been given so far. Unlike the stream's handle, it stays valid when
/// the stream's owner destroys that.
class Event {
public:
  Event(int device, uintptr_t stream) : gpu(Gpu::get(device)) {
    Gpu::Scope scope(gpu);
    event = createEvent(CU_EVENT_DISABLE_TIMING);
    check(driver().cuEventRecordWithFlags(event.get(), std::bit_cast<CUstream>(stream), 0),
          "record an event");
  }

  /// The stream's later work waits for it. The CPU does not.
  void precede(uintptr_t stream) const {
    Gpu::Scope scope(gpu);
    check(driver().cuStreamWaitEvent(std::bit_cast<CUstream>(stream), event.get(), 0),
          "order two streams");
  }

private:
  const Gpu &gpu;
  Owned<CUevent> event{nullptr, nullptr};
};

} // namespace

void defineEvents(nb::module_ &module) {
  module.def("is_capturing", [](int device, uintptr_t stream) {
    Gpu::Scope scope(Gpu::get(device));
    return isCapturing(std::bit_cast<CUstream>(stream));
  });
  module.def("is_idle", [](int device, uintptr_t stream) {
    Gpu::Scope scope(Gpu::get(device));
    return isIdle(std::bit_cast<CUstream>(stream));
  });
  nb::class_<Event>(module, "Event")
      .def(nb::init<int, uintptr_t>())
      .def("precede", &Event::precede);
}
