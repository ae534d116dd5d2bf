#include "runtime/host/HostBackend.h"

#include "runtime/executor/Failure.h"
#include "runtime/executor/SharedLibrary.h"
#include "runtime/format/Temporary.h"
#include "runtime/host/Grid.h"
#include "runtime/host/LibraryCalls.h"
#include "runtime/host/Tape.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>
#include <mutex>

namespace onnxc::host {
namespace {

using namespace runtime;

void *allocateAligned(size_t bytes) {
  void *data = nullptr;
  if (posix_memalign(&data, format::kAlignment, bytes) != 0)
    fail(ONNXC_OUT_OF_MEMORY, "out of memory for {} bytes", bytes);
  return data;
}

/// Memory that loses its contents when it grows.
class Block {
public:
  /// Returns whether it grew.
  bool reserve(uint64_t wanted) {
    if (wanted <= bytes)
      return false;
    memory.reset(allocateAligned(wanted));
    bytes = wanted;
    return true;
  }
  std::span<std::byte> all() const { return {data(), bytes}; }
  std::byte *data() const { return static_cast<std::byte *>(memory.get()); }

private:
  std::unique_ptr<void, void (*)(void *)> memory{nullptr, std::free};
  uint64_t bytes = 0;
};

/// All ones are a NaN in every floating-point type, so reading what nobody wrote shows.
void poison(std::span<std::byte> memory) {
  if (checksEnabled())
    std::ranges::fill(memory, std::byte{0xff});
}

/// The loader reads only files, and takes two files of one name for the same library.
SharedLibrary loadLibrary(std::span<const std::byte> image) {
  format::TemporaryFolder scratch;
  std::string path = scratch.path() / "kernels.so";
  std::ofstream stream(path, std::ios::binary);
  if (!stream.write(reinterpret_cast<const char *>(image.data()), std::ssize(image)).flush())
    fail(ONNXC_FAILED, "cannot write the model's kernels to {}", path);
  return {path, SharedLibrary::Lifetime::Object};
}

template <typename Body>
double millisecondsOf(Body body) {
  auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

class HostBackend : public Backend {
public:
  HostBackend(const format::Reader &file, const format::ModelT &model, size_t programIndex)
      : Backend(file, model, programIndex), libraries(program.code.size()) {}

  DLDevice device() const override { return {kDLCPU, 0}; }
  void *allocate(size_t bytes) const override { return allocateAligned(bytes); }
  void free(void *data) const override { std::free(data); }
  std::shared_ptr<void> allocateMapped(size_t bytes) const override {
    return {allocateAligned(bytes), std::free};
  }
  void copy(void *to, const void *from, size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }
  void synchronize(onnxc_stream) const override {}
  void enqueueCopy(void *to, size_t pitch, const void *from, size_t rowBytes, size_t rows,
                   onnxc_stream) const override {
    enqueue([=] {
      for (size_t row = 0; row < rows; ++row)
        std::memcpy(static_cast<std::byte *>(to) + row * pitch,
                    static_cast<const std::byte *>(from) + row * rowBytes, rowBytes);
    });
  }
  bool isCapturing(onnxc_stream) const override { return false; }
  void readWeights(uint64_t offset, std::span<std::byte> to) const override {
    std::memcpy(to.data(), file.weights().data() + offset, to.size());
  }
  void writeWeights(uint64_t offset, std::span<const std::byte> from) const override {
    file.overwriteWeights(offset, from);
  }
  std::unique_ptr<Executor> createExecutor() const override;
  std::unique_ptr<Recorder> createRecorder() const override { return host::createRecorder(); }
  std::unique_ptr<Backend> load(const format::ModelT &segment) const override {
    return std::make_unique<HostBackend>(file, segment, programIndex);
  }

  void *symbolOf(const format::KernelCallT &kernel) const {
    std::scoped_lock lock(mutex);
    std::optional<SharedLibrary> &library = libraries[kernel.code];
    if (!library)
      library = loadLibrary(file.code(*program.code[kernel.code]));
    return library->symbol(kernel.name.c_str());
  }

private:
  mutable std::mutex mutex;
  mutable std::vector<std::optional<SharedLibrary>> libraries;
};

class HostExecutor : public Executor {
public:
  explicit HostExecutor(const HostBackend &backend) : backend(backend), program(backend.program) {}

  void configure(const Options &) override {}
  void finish() const override {}
  void noteRun(onnxc_stream) override {}

  void warm(const std::shared_ptr<const Binding> &binding) override {
    arena.reserve(binding->sizes[program.arena_bytes]);
  }

  void run(const Request &request, onnxc_stream) override {
    launches = program.steps.size();
    enqueue([this, request] { profile(request); });
  }

  std::vector<double> time(const Request &request, size_t runs, size_t samples) override {
    run(request, nullptr);
    std::vector<double> ms(samples);
    for (double &sample : ms)
      for (size_t i = 0; i < runs; ++i)
        sample += millisecondsOf([&] { run(request, nullptr); });
    return ms;
  }

  std::vector<StepTiming> profile(const Request &request) override {
    warm(request.binding);
    poison(arena.all());
    Frame frame{program, request.binding->sizes, request.pointers, backend.file.weights().data(),
                arena.data()};
    std::vector<StepTiming> timings;
    launches = 0;
    for (const auto &step : program.steps) {
      timings.push_back(runStep(*step, frame));
      launches += timings.back().launches;
    }
    return timings;
  }

  onnxc_statistics statistics() const override {
    return {.launches = launches,
            .arena_bytes = arena.all().size(),
            .workspace_bytes = workspace.all().size() + counters.all().size()};
  }

private:
  StepTiming runStep(const format::StepT &step, const Frame &frame) {
    size_t alternative = chooseAlternative(step, frame.sizes, [](const auto &) { return true; });
    const format::CallUnion &call = step.alternatives[alternative]->call;
    if (isEmpty(call, frame.sizes))
      return {.alternative = alternative};
    double ms = millisecondsOf([&] {
      if (const format::KernelCallT *kernel = call.AsKernelCall())
        runKernel(step, *kernel, frame);
      else
        compute(resolve(program, call, frame.sizes), frame.addresses(call));
    });
    return {.alternative = alternative, .launches = 1, .ms = ms, .repeatedMs = ms};
  }

  void runKernel(const format::StepT &step, const format::KernelCallT &kernel, const Frame &frame) {
    Scratch<uint64_t> bytes = scratchBytes(kernel, frame.sizes);
    workspace.reserve(bytes.workspace);
    poison(workspace.all().first(bytes.workspace));
    if (counters.reserve(bytes.counters))
      std::ranges::fill(counters.all(), std::byte{0});

    std::vector<uint64_t> values;
    frame.appendArguments(kernel, {workspace.data(), counters.data()}, values);
    // An empty tensor may be null, and C++ forbids even the address of a masked load from null.
    alignas(format::kAlignment) static const std::byte nothing{};
    for (size_t i = 0; i < kernel.arguments.size(); ++i)
      if (kernel.arguments[i].kind() == format::ArgumentKind::Buffer && values[i] == 0)
        values[i] = reinterpret_cast<uint64_t>(&nothing);
    auto dim3 = [](const auto &xyz) { return xyz.empty() ? Dim3{} : Dim3{xyz[0], xyz[1], xyz[2]}; };
    // So few that even a small product makes a persistent block take several tiles.
    constexpr unsigned kMultiprocessors = 4;
    Launch launch{.grid = dim3(gridOf(kernel, frame.sizes, kMultiprocessors)),
                  .block = dim3(kernel.block),
                  .cluster = dim3(kernel.cluster),
                  .sharedBytes = kernel.shared_bytes,
                  .cooperative = kernel.cooperative};
    std::vector<TensorMap> maps = frame.tensorMaps(kernel);
    std::vector<void *> arguments = pointersTo(values);
    for (TensorMap &map : maps)
      arguments.push_back(&map);
    std::optional<std::string> fault = runGrid(backend.symbolOf(kernel), launch, arguments.data());
    std::span<std::byte> used = counters.all().first(bytes.counters);
    if (!fault && std::ranges::count(used, std::byte{0}) != std::ssize(used))
      fault = "it left a counter that is not zero";
    if (fault) {
      std::ranges::fill(used, std::byte{0});
      fail(ONNXC_FAILED, "kernel {} of {} failed: {}", kernel.name, describe(step), *fault);
    }
  }

  const HostBackend &backend;
  const format::ProgramT &program;
  Block arena, workspace, counters;
  uint64_t launches = 0;
};

std::unique_ptr<Executor> HostBackend::createExecutor() const {
  return std::make_unique<HostExecutor>(*this);
}

} // namespace

std::unique_ptr<Backend> createBackend(const format::Reader &file, size_t programIndex) {
  return std::make_unique<HostBackend>(file, file.model(), programIndex);
}

} // namespace onnxc::host
