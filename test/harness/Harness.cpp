#include "test/harness/Harness.h"

#include "runtime/host/Grid.h"

#include "mlir/Parser/Parser.h"
#include "llvm/Support/FileUtilities.h"

#include <catch2/catch_test_macros.hpp>
#include <cuda.h>
#include <dlfcn.h>

#include <deque>

namespace onnxc::test {
namespace {

void *driver() {
  static void *library = dlopen("libcuda.so.1", RTLD_NOW);
  return library;
}

// cuda.h maps most names to versioned ones, so the name is expanded before it is quoted.
#define QUOTE(name) #name
#define DRIVER(name) reinterpret_cast<decltype(&name)>(dlsym(driver(), QUOTE(name)))
#define CUDA(name, ...) REQUIRE(DRIVER(name)(__VA_ARGS__) == CUDA_SUCCESS)

host::Dim3 dim3(llvm::ArrayRef<int64_t> dims) {
  return {unsigned(dims[0]), unsigned(dims[1]), unsigned(dims[2])};
}

host::Launch launchOf(loop::KernelOp kernel, const sym::Valuation &sizes) {
  auto grid = llvm::map_to_vector(kernel.getGrid(),
                                  [&](const sym::Expr &e) { return e.evaluate(sizes).value(); });
  return {.grid = dim3(grid),
          .block = dim3(kernel.getBlock()),
          .cluster = kernel.getCluster() ? dim3(*kernel.getCluster()) : host::Dim3(),
          .sharedBytes = kernel.getSharedBytes(),
          .cooperative = kernel.getCooperative()};
}

struct Call {
  llvm::StringRef object;
  const char *symbol;
  host::Launch launch;
  std::vector<Buffer> buffers;
  /// The buffers' addresses, then the sizes.
  std::vector<uint64_t> values;

  std::vector<void *> arguments() {
    auto pointers = llvm::make_pointer_range(values);
    return {pointers.begin(), pointers.end()};
  }
};

std::optional<std::string> runOnHost(Call &call) {
  llvm::SmallString<128> path;
  int file = 0;
  REQUIRE_FALSE(llvm::sys::fs::createTemporaryFile("kernels", "so", file, path));
  llvm::FileRemover remover(path);
  llvm::raw_fd_ostream(file, /*shouldClose=*/true) << call.object;
  std::unique_ptr<void, int (*)(void *)> library(dlopen(path.c_str(), RTLD_NOW), dlclose);
  if (!library)
    FAIL(dlerror());
  for (auto [buffer, value] : llvm::zip(call.buffers, call.values))
    value = reinterpret_cast<uint64_t>(buffer.bytes.data());
  return host::runGrid(dlsym(library.get(), call.symbol), call.launch, call.arguments().data());
}

void runOnGpu(Call &call) {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  CUDA(cuModuleLoadData, &module, call.object.data());
  CUDA(cuModuleGetFunction, &function, module, call.symbol);
  for (auto [buffer, value] : llvm::zip(call.buffers, call.values)) {
    CUdeviceptr address = 0;
    CUDA(cuMemAlloc, &address, buffer.bytes.size() + 1);
    CUDA(cuMemcpyHtoD, address, buffer.bytes.data(), buffer.bytes.size());
    value = address;
  }
  auto [grid, block, cluster, sharedBytes, cooperative] = call.launch;
  CUDA(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
       int(sharedBytes));
  CUlaunchAttribute attribute{.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                              .value = {.clusterDim = {cluster.x, cluster.y, cluster.z}}};
  CUlaunchConfig config{grid.x,
                        grid.y,
                        grid.z,
                        block.x,
                        block.y,
                        block.z,
                        unsigned(sharedBytes),
                        nullptr,
                        &attribute,
                        cluster.x * cluster.y * cluster.z > 1};
  CUDA(cuLaunchKernelEx, &config, function, call.arguments().data(), nullptr);
  CUDA(cuStreamSynchronize, nullptr);
  for (auto [buffer, value] : llvm::zip(call.buffers, call.values)) {
    CUDA(cuMemcpyDtoH, buffer.bytes.data(), value, buffer.bytes.size());
    CUDA(cuMemFree, value);
  }
  CUDA(cuModuleUnload, module);
}

} // namespace

Target targetFor(Device device) {
  if (device == Device::Host)
    return Target::find("host").value();
  if (!driver() || DRIVER(cuInit)(0) != CUDA_SUCCESS)
    SKIP("there is no GPU");
  CUcontext context = nullptr;
  CUDA(cuDevicePrimaryCtxRetain, &context, 0);
  CUDA(cuCtxSetCurrent, context);
  int major = 0, minor = 0;
  CUDA(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0);
  CUDA(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0);
  return Target::find(fmt::format("sm_{}{}", major, minor)).value();
}

Program::Program(const std::string &ir) {
  context.loadDialect<loop::LoopDialect>();
  parsed = mlir::parseSourceString<mlir::ModuleOp>(ir, &context);
  REQUIRE(parsed);
}

llvm::SmallVector<loop::KernelOp> Program::kernels() {
  return llvm::to_vector(parsed->getOps<loop::KernelOp>());
}

std::optional<std::string> Program::tryRun(Device device, unsigned index,
                                           llvm::ArrayRef<Buffer> buffers,
                                           const sym::Valuation &sizes) {
  using codegen::CodeKind;
  Target target = targetFor(device);
  if (!built)
    if (llvm::Error error = buildKernels(kernels(), target,
                                         target.isHost ? CodeKind::HostLibrary : CodeKind::Cubin, 0)
                                .moveInto(built))
      FAIL(toString(std::move(error)));

  loop::KernelOp kernel = kernels()[index];
  Call call{built->objects[built->kernels[index].object], built->kernels[index].symbol.c_str(),
            launchOf(kernel, sizes), buffers};
  std::deque<std::vector<std::byte>> scratch;
  for (mlir::Value argument :
       kernel.getBodyRegion().getArguments().slice(buffers.size(), kernel.getNumScratch())) {
    auto type = mlir::cast<kernel::BufferType>(argument.getType());
    int64_t bytes =
        type.getNumElements().evaluate(sizes).value() * graph::byteWidth(type.getElementType());
    call.buffers.emplace_back(scratch.emplace_back(bytes));
  }
  call.values.resize(call.buffers.size());
  for (const sym::Expr &size : kernel.getSizes())
    call.values.push_back(size.evaluate(sizes).value());
  if (device == Device::Host)
    return runOnHost(call);
  runOnGpu(call);
  return std::nullopt;
}

void Program::run(Device device, unsigned kernel, llvm::ArrayRef<Buffer> buffers,
                  const sym::Valuation &sizes) {
  std::optional<std::string> fault = tryRun(device, kernel, buffers, sizes);
  REQUIRE(fault.value_or("") == "");
}

} // namespace onnxc::test
