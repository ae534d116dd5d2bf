// The GPU's properties, and which code it loads.
#include "test/standin/StandIn.h"

#include <cstdlib>
#include <cstring>
#include <elf.h>
#include <map>
#include <string>

struct CUmod_st {
  std::string ptx;
  std::map<std::string, CUfunc_st> functions;
};

namespace standin {

int64_t setting(const char *name, int64_t otherwise) {
  const char *value = std::getenv((std::string("STANDIN_") + name).c_str());
  return value ? std::stoll(value) : otherwise;
}

static int sm() { return static_cast<int>(setting("SM", 90)); }
static int driverVersion() { return static_cast<int>(setting("DRIVER", 13990)); }
static bool isTegra(int version) { return version == 87 || version == 88 || version == 110; }

int64_t sharedBytesPerBlock() {
  static const std::map<int, int> kibibytes = {{75, 64},   {80, 163},  {87, 163}, {90, 227},
                                               {100, 227}, {103, 227}, {110, 227}};
  return setting("SHARED_BYTES", 1024L * (kibibytes.contains(sm()) ? kibibytes.at(sm()) : 99));
}

bool hasClusters() { return setting("CLUSTERS", sm() >= 90); }

static CUresult checkCubin(const Elf64_Ehdr &header) {
  int own = static_cast<int>(header.e_flags >> 8 & 0xff);
  bool isFamily = own / 10 == sm() / 10 && own < sm() && !isTegra(own) && !isTegra(sm());
  return own == sm() || isFamily ? CUDA_SUCCESS : CUDA_ERROR_NO_BINARY_FOR_GPU;
}

static CUresult checkPtx(const std::string &ptx) {
  auto after = [&](std::string_view word) { return ptx.substr(ptx.find(word) + word.size(), 8); };
  // PTX 9.0 came with CUDA 13.0.
  std::string version = after(".version ");
  if (1000 * (std::stoi(version) + 4) + 10 * std::stoi(version.substr(version.find('.') + 1)) >
      driverVersion())
    return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  return std::stoi(after(".target sm_")) <= sm() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_PTX;
}

template <typename T, typename Value>
static CUresult give(T *to, Value value) {
  *to = static_cast<T>(value);
  return CUDA_SUCCESS;
}

} // namespace standin

using namespace standin;

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { return give(version, driverVersion()); }
CUresult cuGetErrorName(CUresult, const char **name) { return give(name, nullptr); }
CUresult cuGetErrorString(CUresult, const char **text) { return give(text, nullptr); }

CUresult cuDeviceGet(CUdevice *device, int ordinal) { return give(device, ordinal); }
CUresult cuDeviceGetCount(int *count) { return give(count, 1); }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice) { return give(bytes, size_t{80} << 30); }
CUresult cuDeviceGetName(char *name, int length, CUdevice) {
  std::strncpy(name, "stand-in", length);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice) {
  switch (which) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    return give(value, sm() / 10);
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    return give(value, sm() % 10);
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    return give(value, sharedBytesPerBlock());
  case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH:
    return give(value, hasClusters());
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
  case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
  case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
    return give(value, 100);
  default:
    return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) { return give(context, nullptr); }
CUresult cuCtxGetCurrent(CUcontext *context) { return give(context, nullptr); }
CUresult cuCtxGetDevice(CUdevice *device) { return give(device, 0); }
CUresult cuCtxPushCurrent(CUcontext) { return CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext *context) { return give(context, nullptr); }

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  const auto *text = static_cast<const char *>(image);
  bool isCubin = std::strncmp(text, ELFMAG, SELFMAG) == 0;
  if (CUresult result =
          isCubin ? checkCubin(*static_cast<const Elf64_Ehdr *>(image)) : checkPtx(text))
    return result;
  return give(module, new CUmod_st{isCubin ? "" : text});
}

CUresult cuModuleUnload(CUmodule module) {
  delete module;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  auto [entry, isNew] = module->functions.try_emplace(name);
  if (const std::string &ptx = module->ptx; isNew && !ptx.empty()) {
    size_t at = ptx.find(".entry " + entry->first + "(");
    if (at == std::string::npos)
      return CUDA_ERROR_NOT_FOUND;
    for (size_t end = ptx.find(')', at); (at = ptx.find(".param .", at + 1)) < end;)
      entry->second.parameterBytes.push_back(ptx.compare(at + 8, 5, "align") == 0
                                                 ? sizeof(CUtensorMap)
                                                 : std::stoi(ptx.substr(at + 9, 2)) / 8);
  }
  return give(function, &entry->second);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType, cuuint32_t, void *address,
                                const cuuint64_t *, const cuuint64_t *, const cuuint32_t *,
                                const cuuint32_t *, CUtensorMapInterleave, CUtensorMapSwizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  return give(map, CUtensorMap{{reinterpret_cast<cuuint64_t>(address)}});
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  if (which == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)
    return CUDA_SUCCESS;
  if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > sharedBytesPerBlock())
    return CUDA_ERROR_INVALID_VALUE;
  return give(&function->sharedBytes, value);
}
