// The CUDA driver, opened on first use so that the runtime also loads where there is none.
#pragma once

#include "runtime/executor/SharedLibrary.h"

#include <bit>
#include <cstddef>
#include <cuda.h>
#include <string_view>

namespace onnxc::cuda {

struct Driver {
  runtime::SharedLibrary library{"libcuda.so.1", runtime::SharedLibrary::Lifetime::Process};

  ONNXC_IMPORT(cuInit);
  ONNXC_IMPORT(cuDriverGetVersion);
  ONNXC_IMPORT(cuGetErrorName);
  ONNXC_IMPORT(cuGetErrorString);

  ONNXC_IMPORT(cuDeviceGet);
  ONNXC_IMPORT(cuDeviceGetAttribute);
  ONNXC_IMPORT(cuDeviceGetCount);
  ONNXC_IMPORT(cuDeviceGetName);
  ONNXC_IMPORT(cuDevicePrimaryCtxRetain);
  ONNXC_IMPORT(cuDeviceTotalMem);
  ONNXC_IMPORT(cuCtxGetCurrent);
  ONNXC_IMPORT(cuCtxGetDevice);
  ONNXC_IMPORT(cuCtxPopCurrent);
  ONNXC_IMPORT(cuCtxPushCurrent);

  ONNXC_IMPORT(cuMemAddressFree);
  ONNXC_IMPORT(cuMemAddressReserve);
  ONNXC_IMPORT(cuMemAlloc);
  ONNXC_IMPORT(cuMemCreate);
  ONNXC_IMPORT(cuMemFree);
  ONNXC_IMPORT(cuMemFreeHost);
  ONNXC_IMPORT(cuMemGetAllocationGranularity);
  ONNXC_IMPORT(cuMemGetInfo);
  ONNXC_IMPORT(cuMemHostAlloc);
  ONNXC_IMPORT(cuMemMap);
  ONNXC_IMPORT(cuMemRelease);
  ONNXC_IMPORT(cuMemSetAccess);
  ONNXC_IMPORT(cuMemUnmap);
  ONNXC_IMPORT(cuMemcpy2DAsync);
  ONNXC_IMPORT(cuMemcpyAsync);
  ONNXC_IMPORT(cuMemsetD32Async);
  ONNXC_IMPORT(cuMemsetD8Async);

  ONNXC_IMPORT(cuFuncSetAttribute);
  ONNXC_IMPORT(cuLaunchKernelEx);
  ONNXC_IMPORT(cuModuleGetFunction);
  ONNXC_IMPORT(cuModuleLoadData);
  ONNXC_IMPORT(cuModuleUnload);
  ONNXC_IMPORT(cuTensorMapEncodeTiled);

  ONNXC_IMPORT(cuEventCreate);
  ONNXC_IMPORT(cuEventDestroy);
  ONNXC_IMPORT(cuEventElapsedTime);
  ONNXC_IMPORT(cuEventQuery);
  ONNXC_IMPORT(cuEventRecordWithFlags);
  ONNXC_IMPORT(cuEventSynchronize);

  ONNXC_IMPORT(cuStreamBeginCapture);
  ONNXC_IMPORT(cuStreamBeginCaptureToGraph);
  ONNXC_IMPORT(cuStreamCreate);
  ONNXC_IMPORT(cuStreamDestroy);
  ONNXC_IMPORT(cuStreamEndCapture);
  ONNXC_IMPORT(cuStreamGetCaptureInfo);
  ONNXC_IMPORT(cuStreamIsCapturing);
  ONNXC_IMPORT(cuStreamSynchronize);
  ONNXC_IMPORT(cuStreamUpdateCaptureDependencies);
  ONNXC_IMPORT(cuStreamWaitEvent);
  ONNXC_IMPORT(cuThreadExchangeStreamCaptureMode);

  ONNXC_IMPORT(cuGraphAddNode);
  ONNXC_IMPORT(cuGraphConditionalHandleCreate);
  ONNXC_IMPORT(cuGraphDestroy);
  ONNXC_IMPORT(cuGraphExecDestroy);
  ONNXC_IMPORT(cuGraphExecKernelNodeSetParams);
  ONNXC_IMPORT(cuGraphGetNodes);
  ONNXC_IMPORT(cuGraphInstantiate);
  ONNXC_IMPORT(cuGraphKernelNodeGetParams);
  ONNXC_IMPORT(cuGraphLaunch);
  ONNXC_IMPORT(cuGraphMemsetNodeGetParams);
  ONNXC_IMPORT(cuGraphNodeGetDependencies);
  ONNXC_IMPORT(cuGraphNodeGetType);
};

/// Throws Failure with ONNXC_NO_DEVICE if there is no usable driver.
const Driver &driver();

/// Throws Failure with "cannot `action`: ..." unless the call succeeded.
void check(CUresult result, std::string_view action);

/// A driver's object, with the function that destroys it.
template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, CUresult (*)(Handle)>;

/// It does not wait for the null stream.
Owned<CUstream> createStream();
Owned<CUevent> createEvent(CUevent_flags flags = CU_EVENT_DEFAULT);

/// While it lasts, this thread may allocate without breaking a capture.
class RelaxedCaptures {
public:
  RelaxedCaptures() { driver().cuThreadExchangeStreamCaptureMode(&mode); }
  RelaxedCaptures(const RelaxedCaptures &) = delete;
  ~RelaxedCaptures() { driver().cuThreadExchangeStreamCaptureMode(&mode); }

private:
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
};

inline CUdeviceptr toDevice(const void *pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
inline std::byte *fromDevice(CUdeviceptr pointer) { return std::bit_cast<std::byte *>(pointer); }

} // namespace onnxc::cuda
