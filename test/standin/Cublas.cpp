// cuBLASLt for single f32 and f16 products, with the faults that the environment asks for:
// with STANDIN_FLAWED_RELU that epilogue makes 0 of NaN, and with STANDIN_FLAWED_BIAS that one
// makes minus infinity of it.
#include "test/standin/StandIn.h"

#include <cmath>
#include <cstring>
#include <cublasLt.h>

namespace {

uint64_t products = 0;

struct Operation {
  cublasOperation_t transposes[2] = {};
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void *bias = nullptr;
};

/// In column-major order.
struct Layout {
  cudaDataType type;
  int64_t rows, columns, leading;

  float load(const void *data, int64_t row, int64_t column, bool transposed = false) const {
    int64_t i = transposed ? row * leading + column : column * leading + row;
    return type == CUDA_R_32F ? static_cast<const float *>(data)[i]
                              : static_cast<float>(static_cast<const _Float16 *>(data)[i]);
  }

  void store(void *data, int64_t row, int64_t column, float value) const {
    if (type == CUDA_R_32F)
      static_cast<float *>(data)[column * leading + row] = value;
    else
      static_cast<_Float16 *>(data)[column * leading + row] = static_cast<_Float16>(value);
  }
};

template <typename T, typename Handle>
T &as(Handle handle) {
  return *reinterpret_cast<T *>(handle);
}

template <typename T, typename Handle>
cublasStatus_t create(Handle *handle, T object) {
  *handle = reinterpret_cast<Handle>(new T(object));
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T, typename Handle>
cublasStatus_t destroy(Handle handle) {
  delete &as<T>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

float finish(float sum, cublasLtEpilogue_t epilogue) {
  bool hasRelu = epilogue & CUBLASLT_EPILOGUE_RELU, hasBias = epilogue & CUBLASLT_EPILOGUE_BIAS;
  if (hasBias && standin::setting("FLAWED_BIAS", 0))
    sum = std::fmax(sum, -INFINITY);
  if (hasRelu && standin::setting("FLAWED_RELU", 0))
    sum = std::fmax(sum, 0.0F);
  return hasRelu && sum < 0 ? 0 : sum;
}

} // namespace

extern "C" uint64_t standInProducts() { return products; }

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }
const char *cublasLtGetStatusString(cublasStatus_t) { return "the stand-in lacks that"; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) { return create(handle, 0); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy<int>(handle); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *handle, cublasComputeType_t,
                                        cudaDataType_t) {
  return create(handle, Operation());
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  return destroy<Operation>(handle);
}
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void *value, size_t bytes) {
  auto &operation = as<Operation>(handle);
  std::memcpy(name == CUBLASLT_MATMUL_DESC_EPILOGUE ? static_cast<void *>(&operation.epilogue)
              : name == CUBLASLT_MATMUL_DESC_BIAS_POINTER
                  ? static_cast<void *>(&operation.bias)
                  : &operation.transposes[name == CUBLASLT_MATMUL_DESC_TRANSB],
              value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *handle, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  return create(handle,
                Layout{type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  return destroy<Layout>(handle);
}
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t,
                                                cublasLtMatrixLayoutAttribute_t, const void *,
                                                size_t) {
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *handle) {
  return create(handle, 0);
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  return destroy<int>(handle);
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t,
                                                    cublasLtMatmulPreferenceAttributes_t,
                                                    const void *, size_t) {
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int most,
                                              cublasLtMatmulHeuristicResult_t *results,
                                              int *count) {
  *results = {};
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                       cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                       cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                       const cublasLtMatmulAlgo_t *algorithm,
                                       cublasLtMatmulHeuristicResult_t *result) {
  *result = {.algo = *algorithm};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t described, const void *,
                              const void *aData, cublasLtMatrixLayout_t aLayout, const void *bData,
                              cublasLtMatrixLayout_t bLayout, const void *beta, const void *cData,
                              cublasLtMatrixLayout_t cLayout, void *dData,
                              cublasLtMatrixLayout_t dLayout, const cublasLtMatmulAlgo_t *algorithm,
                              void *, size_t, cudaStream_t stream) {
  static CUfunc_st kernel;
  auto multiply = [=, operation = as<Operation>(described), a = as<Layout>(aLayout),
                   b = as<Layout>(bLayout), c = as<Layout>(cLayout), d = as<Layout>(dLayout),
                   addsC = *static_cast<const float *>(beta) != 0] {
    auto [flipsA, flipsB] = operation.transposes;
    ++products;
    for (int64_t column = 0; column < d.columns; ++column)
      for (int64_t row = 0; row < d.rows; ++row) {
        float sum = addsC ? c.load(cData, row, column) : 0;
        for (int64_t k = 0; k < (flipsA ? a.rows : a.columns); ++k)
          sum += a.load(aData, row, k, flipsA) * b.load(bData, k, column, flipsB);
        if (operation.epilogue & CUBLASLT_EPILOGUE_BIAS)
          sum += d.load(operation.bias, row, 0);
        d.store(dData, row, column, finish(sum, operation.epilogue));
      }
  };
  standin::enqueue(stream, &kernel, multiply);
  return CUBLAS_STATUS_SUCCESS;
}
