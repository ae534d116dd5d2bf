// The plugin's entry points, and the devices that it offers ONNX Runtime.
#include "tools/ort/Allocator.h"
#include "tools/ort/Provider.h"

#include <fmt/format.h>

namespace onnxc::ort {
namespace {

/// In a device's metadata, the GPU's number as CUDA counts.
constexpr const char *kDeviceKey = "device";

const cuda::Gpu &gpuWith(const OrtMemoryInfo *memory) {
  return cuda::Gpu::get(gpuOf(Ort::GetEpApi().MemoryInfo_GetMemoryDevice(memory)));
}

class Factory : public OrtEpFactory {
public:
  Factory() : OrtEpFactory{ORT_API_VERSION} {
    GetName = [](const OrtEpFactory *) noexcept { return kName; };
    GetVendor = [](const OrtEpFactory *) noexcept { return "onnxc"; };
    GetVendorId = [](const OrtEpFactory *) noexcept { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory *) noexcept { return ONNXC_VERSION; };
    GetSupportedDevices = [](OrtEpFactory *self, const OrtHardwareDevice *const *found,
                             size_t count, OrtEpDevice **offered, size_t room,
                             size_t *numOffered) noexcept {
      return guarded([&] {
        *numOffered = static_cast<Factory *>(self)->offer({found, count}, {offered, room});
      });
    };
    CreateEp = [](OrtEpFactory *, const OrtHardwareDevice *const *,
                  const OrtKeyValuePairs *const *metadata, size_t count,
                  const OrtSessionOptions *session, const OrtLogger *logger,
                  OrtEp **provider) noexcept {
      return guarded([&] {
        if (count != 1)
          throw std::invalid_argument("a session of onnxc runs on one device, so add only one");
        const char *gpu = Ort::ConstKeyValuePairs(*metadata).GetValue(kDeviceKey);
        *provider =
            new Provider(Ort::ConstSessionOptions(session), gpu ? std::stoi(gpu) : -1, logger);
      });
    };
    ReleaseEp = [](OrtEpFactory *, OrtEp *provider) noexcept {
      delete static_cast<Provider *>(provider);
    };

    CreateAllocator = [](OrtEpFactory *, const OrtMemoryInfo *memory, const OrtKeyValuePairs *,
                         OrtAllocator **allocator) noexcept {
      return guarded([&] { *allocator = memory ? &Allocator::of(gpuWith(memory)) : nullptr; });
    };
    ReleaseAllocator = [](OrtEpFactory *, OrtAllocator *allocator) noexcept {
      static_cast<Allocator *>(allocator)->trim();
    };
    CreateDataTransfer = [](OrtEpFactory *, OrtDataTransferImpl **transfer) noexcept {
      return guarded([&] { *transfer = createTransfer(); });
    };
    IsStreamAware = [](const OrtEpFactory *) noexcept { return true; };
    CreateSyncStreamForDevice = [](OrtEpFactory *, const OrtMemoryDevice *memory,
                                   const OrtKeyValuePairs *, OrtSyncStreamImpl **stream) noexcept {
      return guarded([&] { *stream = expose(Stream::create(cuda::Gpu::get(gpuOf(memory)))); });
    };
  }

private:
  /// Each GPU, or else the CPU for the host target. ONNX Runtime's own list of GPUs is in another
  /// order than CUDA's, and is empty in many containers.
  size_t offer(std::span<const OrtHardwareDevice *const> found, std::span<OrtEpDevice *> offered) {
    const OrtEpApi &api = Ort::GetEpApi();
    size_t count = 0;
    for (onnxc_gpu_info info;
         count < offered.size() && onnxc_gpu_describe(static_cast<int>(count), &info) == ONNXC_OK;
         ++count) {
      Ort::KeyValuePairs metadata;
      metadata.Add(kDeviceKey, std::to_string(count).c_str());
      metadata.Add("name", info.name);
      OrtHardwareDevice *gpu = nullptr;
      Ort::ThrowOnError(api.CreateHardwareDevice(OrtHardwareDeviceType_GPU, kNvidia, count,
                                                 "NVIDIA", metadata, &gpu));
      gpus.emplace_back(gpu, api.ReleaseHardwareDevice);
      Ort::ThrowOnError(api.CreateEpDevice(this, gpu, metadata, nullptr, &offered[count]));
      Ort::ThrowOnError(api.EpDevice_AddAllocatorInfo(
          offered[count], Allocator::of(cuda::Gpu::get(static_cast<int>(count))).memory));
    }
    for (const OrtHardwareDevice *each : found)
      if (count == 0 && !offered.empty() &&
          Ort::ConstHardwareDevice(each).Type() == OrtHardwareDeviceType_CPU)
        Ort::ThrowOnError(api.CreateEpDevice(this, each, nullptr, nullptr, &offered[count++]));
    return count;
  }

  std::vector<std::shared_ptr<OrtHardwareDevice>> gpus;
};

} // namespace
} // namespace onnxc::ort

extern "C" OrtStatus *CreateEpFactories(const char *, const OrtApiBase *base, const OrtLogger *,
                                        OrtEpFactory **factories, size_t room, size_t *count) {
  const OrtApi *api = base->GetApi(ORT_API_VERSION);
  if (!api)
    return base->GetApi(1)->CreateStatus(
        ORT_EP_FAIL,
        fmt::format("onnxc needs ONNX Runtime 1.{} or later", ORT_API_VERSION).c_str());
  Ort::InitApi(api);
  *count = std::min<size_t>(room, 1);
  if (room > 0)
    *factories = new onnxc::ort::Factory;
  return nullptr;
}

extern "C" OrtStatus *ReleaseEpFactory(OrtEpFactory *factory) {
  delete static_cast<onnxc::ort::Factory *>(factory);
  return nullptr;
}
