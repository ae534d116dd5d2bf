#include "tools/ort/Streams.h"

#include "runtime/driver/Memory.h"

namespace onnxc::ort {
using cuda::driver;
using cuda::Gpu;

namespace {

struct Registry {
  std::mutex mutex;
  std::vector<std::weak_ptr<Stream>> streams;

  /// The caller holds the mutex.
  std::vector<std::shared_ptr<Stream>> on(const Gpu &gpu) {
    std::erase_if(streams, [](const auto &each) { return each.expired(); });
    std::vector<std::shared_ptr<Stream>> found;
    for (const std::weak_ptr<Stream> &each : streams)
      if (std::shared_ptr<Stream> stream = each.lock(); stream && &stream->gpu == &gpu)
        found.push_back(std::move(stream));
    return found;
  }
};

/// Never destroyed, since a program's static objects may hold sessions.
Registry &registry() {
  static auto *all = new Registry;
  return *all;
}

CUstream handleOf(OrtSyncStream *stream) {
  return stream ? static_cast<CUstream>(Ort::GetApi().SyncStream_GetHandle(stream)) : nullptr;
}

struct Notification : OrtSyncNotificationImpl {
  explicit Notification(std::shared_ptr<Stream> on)
      : OrtSyncNotificationImpl{ORT_API_VERSION}, stream(std::move(on)) {
    Gpu::Scope scope(stream->gpu);
    event = cuda::createEvent(CU_EVENT_DISABLE_TIMING);
    Release = [](OrtSyncNotificationImpl *self) noexcept {
      Gpu::Scope scope(static_cast<Notification *>(self)->stream->gpu);
      delete static_cast<Notification *>(self);
    };
    Activate = [](OrtSyncNotificationImpl *self) noexcept {
      return use(self, [](Stream &stream, CUevent event) {
        return driver().cuEventRecordWithFlags(event, stream.handle, 0);
      });
    };
    WaitOnDevice = [](OrtSyncNotificationImpl *self, OrtSyncStream *consumer) noexcept {
      return use(self, [&](Stream &, CUevent event) {
        // A consumer without a stream is a node on the CPU.
        CUstream other = handleOf(consumer);
        return other ? driver().cuStreamWaitEvent(other, event, 0)
                     : driver().cuEventSynchronize(event);
      });
    };
    WaitOnHost = [](OrtSyncNotificationImpl *self) noexcept {
      return use(self, [](Stream &, CUevent event) { return driver().cuEventSynchronize(event); });
    };
  }

  template <typename Call>
  static OrtStatus *use(OrtSyncNotificationImpl *self, Call call) {
    auto &notification = *static_cast<Notification *>(self);
    return guarded([&] {
      Gpu::Scope scope(notification.stream->gpu);
      cuda::check(call(*notification.stream, notification.event.get()), "order two streams");
    });
  }

  std::shared_ptr<Stream> stream;
  cuda::Owned<CUevent> event{nullptr, nullptr};
};

struct ExposedStream : OrtSyncStreamImpl {
  explicit ExposedStream(std::shared_ptr<Stream> stream)
      : OrtSyncStreamImpl{ORT_API_VERSION}, stream(std::move(stream)) {
    Release = [](OrtSyncStreamImpl *self) noexcept { delete static_cast<ExposedStream *>(self); };
    GetHandle = [](OrtSyncStreamImpl *self) noexcept -> void * { return of(self)->handle; };
    CreateNotification = [](OrtSyncStreamImpl *self, OrtSyncNotificationImpl **made) noexcept {
      return guarded([&] { *made = new Notification(of(self)); });
    };
    Flush = [](OrtSyncStreamImpl *self) noexcept { return guarded([&] { of(self)->wait(); }); };
    // It comes only in a run that waits, and unlike Flush it can fail that run.
    OnSessionRunEnd = [](OrtSyncStreamImpl *self) noexcept {
      return guarded([&] { of(self)->finish(); });
    };
  }

  static const std::shared_ptr<Stream> &of(OrtSyncStreamImpl *self) {
    return static_cast<ExposedStream *>(self)->stream;
  }

  std::shared_ptr<Stream> stream;
};

void copyTensor(Ort::ConstValue from, Ort::UnownedValue to, CUstream on) {
  int source = gpuOf(from), target = gpuOf(to);
  const Gpu &gpu = Gpu::get(source >= 0 ? source : target);
  size_t bytes = from.GetTensorSizeInBytes();
  if (bytes != to.GetTensorSizeInBytes())
    throw std::runtime_error("cannot copy between tensors of different sizes");
  if (on && (source == target || source < 0 || target < 0))
    return Stream::of(gpu, on)->copy(to.GetTensorMutableRawData(), from.GetTensorRawData(), bytes,
                                     /*toHost=*/target < 0);
  // Any stream may be the one that writes the source, or reads the target.
  for (int each : {source, target})
    if (each >= 0)
      std::ranges::for_each(Stream::busy(Gpu::get(each)), &Stream::wait);
  Gpu::Scope scope(gpu);
  cuda::copyAndWait(to.GetTensorMutableRawData(), from.GetTensorRawData(), bytes, nullptr);
}

} // namespace

std::shared_ptr<Stream> Stream::create(const Gpu &gpu) {
  Gpu::Scope scope(gpu);
  CUstream handle = nullptr;
  cuda::check(driver().cuStreamCreate(&handle, CU_STREAM_DEFAULT), "create a stream");
  std::shared_ptr<Stream> stream(new Stream(gpu, handle, /*isOurs=*/true));
  std::scoped_lock lock(registry().mutex);
  registry().streams.push_back(stream);
  return stream;
}

std::shared_ptr<Stream> Stream::of(const Gpu &gpu, CUstream handle) {
  std::scoped_lock lock(registry().mutex);
  for (const std::shared_ptr<Stream> &stream : registry().on(gpu))
    if (stream->handle == handle)
      return stream;
  std::shared_ptr<Stream> stream(new Stream(gpu, handle, /*isOurs=*/false));
  registry().streams.push_back(stream);
  return stream;
}

std::vector<std::shared_ptr<Stream>> Stream::busy(const Gpu &gpu) {
  std::scoped_lock lock(registry().mutex);
  std::vector<std::shared_ptr<Stream>> streams = registry().on(gpu);
  std::erase_if(streams, [](const auto &each) { return each->given == each->awaited; });
  return streams;
}

// Once it is gone, nobody could tell that memory is still in use.
Stream::~Stream() {
  Gpu::Scope scope(gpu);
  if (given != awaited)
    driver().cuStreamSynchronize(handle);
  if (isOurs)
    driver().cuStreamDestroy(handle);
}

void Stream::noteWork(const std::shared_ptr<onnxc_context> &context) {
  std::scoped_lock lock(mutex);
  ++given;
  if (context)
    contexts.insert(context);
}

void Stream::copy(void *to, const void *from, size_t bytes, bool toHost) {
  if (bytes == 0)
    return;
  Gpu::Scope scope(gpu);
  cuda::check(driver().cuMemcpyAsync(cuda::toDevice(to), cuda::toDevice(from), bytes, handle),
              "copy a tensor");
  noteWork();
  if (toHost)
    wait();
}

void Stream::wait() {
  uint64_t now = given;
  if (now == awaited)
    return;
  Gpu::Scope scope(gpu);
  cuda::check(driver().cuStreamSynchronize(handle), "finish the GPU's work");
  awaited = now;
}

void Stream::finish() {
  wait();
  std::scoped_lock lock(mutex);
  // Each context is checked, so that none keeps its fault for a later run.
  std::exception_ptr first;
  for (const std::weak_ptr<onnxc_context> &each : std::exchange(contexts, {}))
    try {
      if (std::shared_ptr<onnxc_context> context = each.lock())
        check(onnxc_context_check(context.get()));
    } catch (const std::runtime_error &) {
      first = first ? first : std::current_exception();
    }
  if (first)
    std::rethrow_exception(first);
}

OrtSyncStreamImpl *expose(std::shared_ptr<Stream> stream) {
  stream->isExposed = true;
  return new ExposedStream(std::move(stream));
}

OrtDataTransferImpl *createTransfer() {
  auto *transfer = new OrtDataTransferImpl{ORT_API_VERSION};
  transfer->Release = [](OrtDataTransferImpl *self) noexcept { delete self; };
  transfer->CanCopy = [](const OrtDataTransferImpl *, const OrtMemoryDevice *from,
                         const OrtMemoryDevice *to) noexcept {
    auto isOnCpu = [](const OrtMemoryDevice *memory) {
      return Ort::GetEpApi().MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_CPU;
    };
    return gpuOf(from) >= 0 ? gpuOf(to) >= 0 || isOnCpu(to) : gpuOf(to) >= 0 && isOnCpu(from);
  };
  transfer->CopyTensors = [](OrtDataTransferImpl *, const OrtValue **from, OrtValue **to,
                             OrtSyncStream **streams, size_t count) noexcept {
    return guarded([&] {
      for (size_t i = 0; i < count; ++i)
        copyTensor(Ort::ConstValue(from[i]), Ort::UnownedValue(to[i]),
                   handleOf(streams ? streams[i] : nullptr));
    });
  };
  return transfer;
}

int gpuOf(const OrtMemoryDevice *memory) {
  const OrtEpApi &api = Ort::GetEpApi();
  bool isOurs = api.MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_GPU &&
                api.MemoryDevice_GetMemoryType(memory) == OrtDeviceMemoryType_DEFAULT &&
                api.MemoryDevice_GetVendorId(memory) == kNvidia;
  return isOurs ? static_cast<int>(api.MemoryDevice_GetDeviceId(memory)) : -1;
}

int gpuOf(const OrtValue *value) { return gpuOf(Ort::GetEpApi().Value_GetMemoryDevice(value)); }

} // namespace onnxc::ort
