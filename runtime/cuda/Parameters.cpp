#include "runtime/cuda/Parameters.h"

#include "runtime/driver/Driver.h"
#include "runtime/executor/Frame.h"

namespace onnxc::cuda {

uint32_t sharedBytesOf(const format::KernelCallT &kernel, uint64_t blocks, const Gpu &gpu) {
  // A cluster must fit in one group of multiprocessors, which leaves about an eighth of them out.
  bool hasLargeClusters = !kernel.cluster.empty() && kernel.cluster[0] > 2;
  uint64_t places = gpu.info.multiprocessors * (hasLargeClusters ? 7 : 8) / 8;
  // The driver keeps 1 KiB for each block, so two of these are just too much.
  uint32_t overHalf = gpu.sharedBytesPerBlock / 2;
  return kernel.spreads && blocks <= places ? std::max(kernel.shared_bytes, overHalf)
                                            : kernel.shared_bytes;
}

static CUtensorMap encode(const host::TensorMap &map) {
  std::array<cuuint64_t, host::kMaxTensorRank> extents{}, strides{};
  std::array<cuuint32_t, host::kMaxTensorRank> spans{}, steps{};
  for (unsigned i = 0; i < map.rank; ++i) {
    const host::TensorMap::Dimension &dimension = map.dimensions[i];
    extents[i] = dimension.extent, strides[i] = dimension.stride;
    spans[i] = dimension.box * dimension.step, steps[i] = dimension.step;
  }
  uint64_t width = strides[0], rowBytes = width * spans[0];
  CUtensorMapDataType type = map.roundsToTf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                             : width == 1     ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                             : width == 2     ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                              : CU_TENSOR_MAP_DATA_TYPE_UINT32;
  CUtensorMapSwizzle swizzle = rowBytes == 32   ? CU_TENSOR_MAP_SWIZZLE_32B
                               : rowBytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                : CU_TENSOR_MAP_SWIZZLE_128B;
  // Wide requests help rows that stream from memory, and slow down short or padded ones.
  CUtensorMapL2promotion promotion =
      map.isWeight ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B : CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  CUtensorMap encoded;
  check(driver().cuTensorMapEncodeTiled(&encoded, type, map.rank, const_cast<char *>(map.start),
                                        extents.data(), &strides[1], spans.data(), steps.data(),
                                        CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion,
                                        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describe an operand to the copy engine");
  return encoded;
}

Parameters::Parameters(std::span<uint64_t> values, std::span<const host::TensorMap> tensorMaps)
    : pointers(runtime::pointersTo(values)) {
  encoded.reserve(tensorMaps.size());
  for (const host::TensorMap &map : tensorMaps)
    pointers.push_back(&encoded.emplace_back(encode(map)));
}

} // namespace onnxc::cuda
