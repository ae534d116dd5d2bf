// cuBLASLt has epilogues only for column-major results, so y = a * b runs as y^T = b^T * a^T. A
// row-major matrix, read as column-major, is its own transpose.
#include "runtime/cublas/Cublas.h"

#include "runtime/cublas/Epilogues.h"
#include "runtime/driver/Probe.h"
#include "runtime/executor/Failure.h"
#include "runtime/executor/SharedLibrary.h"

#include <algorithm>
#include <cstring>
#include <cublasLt.h>
#include <map>
#include <numeric>

namespace onnxc::cublas {
namespace {

using namespace runtime;
using cuda::Tactic;
using format::Activation;
using format::ElementType;

/// What NVIDIA advises for recent GPUs. A plan takes only as much as its algorithm needs.
constexpr uint64_t kMaxWorkspaceBytes = 32 << 20;
constexpr int kDefaultChoices = 1, kTuningChoices = 24;

struct Api {
  SharedLibrary library{fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR),
                        SharedLibrary::Lifetime::Process};
  ONNXC_IMPORT(cublasLtCreate);
  ONNXC_IMPORT(cublasLtDestroy);
  ONNXC_IMPORT(cublasLtGetStatusString);
  ONNXC_IMPORT(cublasLtGetVersion);
  ONNXC_IMPORT(cublasLtMatmul);
  ONNXC_IMPORT(cublasLtMatmulAlgoCheck);
  ONNXC_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  ONNXC_IMPORT(cublasLtMatmulDescCreate);
  ONNXC_IMPORT(cublasLtMatmulDescDestroy);
  ONNXC_IMPORT(cublasLtMatmulDescSetAttribute);
  ONNXC_IMPORT(cublasLtMatmulPreferenceCreate);
  ONNXC_IMPORT(cublasLtMatmulPreferenceDestroy);
  ONNXC_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  ONNXC_IMPORT(cublasLtMatrixLayoutCreate);
  ONNXC_IMPORT(cublasLtMatrixLayoutDestroy);
  ONNXC_IMPORT(cublasLtMatrixLayoutSetAttribute);
};

const Api &api() {
  static const Api *loaded = new Api;
  return *loaded;
}

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ONNXC_OUT_OF_MEMORY : ONNXC_FAILED, "cuBLASLt: {}",
         api().cublasLtGetStatusString(status));
}

void require(bool holds, const char *need) {
  if (!holds)
    fail(ONNXC_FAILED, "cuBLASLt needs {}", need);
}

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

template <typename Handle, typename Create, typename... Arguments>
Owned<Handle> make(Create create, cublasStatus_t (*destroy)(Handle), Arguments... arguments) {
  Handle handle = nullptr;
  check(create(&handle, arguments...));
  return {handle, destroy};
}

void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name, auto value) {
  check(api().cublasLtMatmulDescSetAttribute(operation, name, &value, sizeof(decltype(value))));
}
void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name, auto value) {
  check(api().cublasLtMatrixLayoutSetAttribute(layout, name, &value, sizeof value));
}
void set(cublasLtMatmulPreference_t wishes, cublasLtMatmulPreferenceAttributes_t name, auto value) {
  check(api().cublasLtMatmulPreferenceSetAttribute(wishes, name, &value, sizeof value));
}

cudaDataType_t dataType(ElementType type) {
  return type == ElementType::F16    ? CUDA_R_16F
         : type == ElementType::BF16 ? CUDA_R_16BF
         : type == ElementType::F32  ? CUDA_R_32F
                                     : CUDA_R_64F;
}

/// The stride of a dimension of size 1 means nothing.
bool isRowMajor(const Operand &matrix) {
  if (matrix.dims[2] == 1)
    return matrix.dims[1] == 1 || matrix.strides[1] != 1;
  return matrix.strides[2] == 1;
}

Owned<cublasLtMatrixLayout_t> layoutOf(const Operand &matrix, int64_t batches, bool rowMajor) {
  size_t inner = rowMajor ? 2 : 1, outer = 3 - inner;
  require(matrix.dims[inner] == 1 || matrix.strides[inner] == 1, "contiguous rows or columns");
  int64_t leading = matrix.dims[outer] > 1
                        ? matrix.strides[outer]
                        : static_cast<int64_t>(alignUp(matrix.dims[inner], kTensorAlignment));
  require(leading >= matrix.dims[inner], "rows that do not overlap");
  require(std::max({batches, leading, matrix.dims[outer]}) <= INT32_MAX, "32-bit sizes");
  auto layout = make(api().cublasLtMatrixLayoutCreate, api().cublasLtMatrixLayoutDestroy,
                     dataType(matrix.type), matrix.dims[inner], matrix.dims[outer], leading);
  if (batches > 1) {
    set(layout.get(), CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batches));
    set(layout.get(), CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        matrix.dims[0] == 1 ? int64_t{0} : matrix.strides[0]);
  }
  return layout;
}

cublasLtEpilogue_t epilogueOf(const Epilogue &epilogue) {
  if (epilogue.activation == Activation::Relu)
    return epilogue.bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
  if (epilogue.activation == Activation::GeluTanh)
    return epilogue.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  return epilogue.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

Owned<cublasLtMatmulDesc_t> operationOf(const MatmulProblem &matmul) {
  bool isDouble = matmul.y.type == ElementType::F64;
  bool useTf32 = matmul.allowTf32 && matmul.a.type == ElementType::F32;
  auto operation = make(api().cublasLtMatmulDescCreate, api().cublasLtMatmulDescDestroy,
                        isDouble  ? CUBLAS_COMPUTE_64F
                        : useTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                  : CUBLAS_COMPUTE_32F,
                        isDouble ? CUDA_R_64F : CUDA_R_32F);
  set(operation.get(), CUBLASLT_MATMUL_DESC_TRANSA,
      isRowMajor(matmul.b) ? CUBLAS_OP_N : CUBLAS_OP_T);
  set(operation.get(), CUBLASLT_MATMUL_DESC_TRANSB,
      isRowMajor(matmul.a) ? CUBLAS_OP_N : CUBLAS_OP_T);
  set(operation.get(), CUBLASLT_MATMUL_DESC_EPILOGUE, epilogueOf(matmul.epilogue));
  if (const std::optional<Operand> &bias = matmul.epilogue.bias) {
    require(bias->type == matmul.y.type && bias->dims[0] == matmul.y.dims[2] &&
                (bias->dims[0] == 1 || bias->strides[0] == 1),
            "a dense bias of the result's type");
    // The heuristics read only this pointer's alignment.
    set(operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias->alignment);
  }
  return operation;
}

const Operand &addendOf(const MatmulProblem &matmul) {
  if (!matmul.epilogue.residual)
    return matmul.y;
  const Operand &residual = *matmul.epilogue.residual;
  require(residual.type == matmul.y.type && residual.dims[1] == matmul.y.dims[1] &&
              residual.dims[2] == matmul.y.dims[2],
          "a residual of the result's type and shape");
  return residual;
}

class MatmulPlan : public cuda::Plan {
public:
  MatmulPlan(cublasLtHandle_t handle, const MatmulProblem &matmul)
      : matmul(matmul), handle(handle), operation(operationOf(matmul)),
        a(layoutOf(matmul.b, matmul.y.dims[0], isRowMajor(matmul.b))),
        b(layoutOf(matmul.a, matmul.y.dims[0], isRowMajor(matmul.a))),
        c(layoutOf(addendOf(matmul), matmul.y.dims[0], /*rowMajor=*/true)),
        d(layoutOf(matmul.y, matmul.y.dims[0], /*rowMajor=*/true)) {}

  std::vector<cublasLtMatmulHeuristicResult_t> suggestions(int most, uint64_t limit) const {
    auto wishes = make(api().cublasLtMatmulPreferenceCreate, api().cublasLtMatmulPreferenceDestroy);
    set(wishes.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
        std::min(limit, kMaxWorkspaceBytes));
    // The other schemes round partial sums to the result's type.
    set(wishes.get(), CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    auto align = [&](cublasLtMatmulPreferenceAttributes_t name, const Operand &operand) {
      set(wishes.get(), name, static_cast<uint32_t>(operand.alignment));
    };
    align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, matmul.b);
    align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, matmul.a);
    align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, addendOf(matmul));
    align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, matmul.y);
    std::vector<cublasLtMatmulHeuristicResult_t> results(most);
    int count = 0;
    check(api().cublasLtMatmulAlgoGetHeuristic(handle, operation.get(), a.get(), b.get(), c.get(),
                                               d.get(), wishes.get(), most, results.data(),
                                               &count));
    results.resize(count);
    return results;
  }

  static Tactic tacticOf(const cublasLtMatmulAlgo_t &algorithm) {
    return {std::begin(algorithm.data), std::end(algorithm.data)};
  }

  void choose(const cublasLtMatmulAlgo_t &chosen, uint64_t bytes) {
    algorithm = chosen;
    tactic = tacticOf(chosen);
    workspaceBytes = bytes;
  }

  void chooseFirst(uint64_t limit) {
    auto results = suggestions(kDefaultChoices, limit);
    if (results.empty())
      fail(ONNXC_FAILED, "cuBLASLt has no algorithm for it");
    choose(results.front().algo, results.front().workspaceSize);
  }

  void choose(const Tactic &wanted, uint64_t limit) {
    cublasLtMatmulAlgo_t chosen{};
    require(wanted.size() == std::size(chosen.data), "a whole algorithm");
    std::ranges::copy(wanted, chosen.data);
    // The check below does not look at pointers.
    const Operand &bias = matmul.epilogue.bias ? *matmul.epilogue.bias : matmul.y;
    for (const Operand *operand : std::initializer_list<const Operand *>{
             &matmul.a, &matmul.b, &matmul.y, &addendOf(matmul), &bias})
      require(operand->alignment == kTensorAlignment, "aligned operands for a tuned algorithm");
    cublasLtMatmulHeuristicResult_t result{};
    check(api().cublasLtMatmulAlgoCheck(handle, operation.get(), a.get(), b.get(), c.get(), d.get(),
                                        &chosen, &result));
    require(result.workspaceSize <= limit, "more workspace than the model allows");
    choose(chosen, result.workspaceSize);
  }

  void enqueue(const Addresses &at, std::byte *workspace, CUstream stream) const override {
    if (matmul.epilogue.bias)
      set(operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, at.bias);
    auto multiply = [&](auto alpha) {
      decltype(alpha) beta = at.residual ? 1 : 0;
      return api().cublasLtMatmul(handle, operation.get(), &alpha, at.inputs[1], a.get(),
                                  at.inputs[0], b.get(), &beta, at.residual ? at.residual : at.y,
                                  c.get(), at.y, d.get(), &algorithm, workspace, workspaceBytes,
                                  stream);
    };
    check(matmul.y.type == ElementType::F64 ? multiply(1.0) : multiply(1.0F));
    if (rest)
      rest->enqueue(at.y, at.bias, stream);
  }

  /// What cuBLASLt computes, and what follows that.
  const MatmulProblem matmul;
  std::optional<EpiloguePass> rest;

private:
  cublasLtHandle_t handle;
  Owned<cublasLtMatmulDesc_t> operation;
  /// In cuBLAS's terms: d = a * b + c.
  Owned<cublasLtMatrixLayout_t> a, b, c, d;
  cublasLtMatmulAlgo_t algorithm{};
};

/// What decides the kernel that an algorithm runs, so that new sizes seldom cost a new trial.
std::vector<int64_t> kernelOf(const MatmulPlan &plan) {
  const MatmulProblem &matmul = plan.matmul;
  const Epilogue &epilogue = matmul.epilogue;
  std::vector<int64_t> key = plan.tactic;
  key.insert(key.end(),
             {static_cast<int64_t>(matmul.y.type), matmul.allowTf32, epilogueOf(epilogue),
              epilogue.bias ? epilogue.bias->alignment : 0, epilogue.residual.has_value()});
  for (const Operand *matrix : {&matmul.a, &matmul.b, &matmul.y, &addendOf(matmul)}) {
    size_t inner = isRowMajor(*matrix) ? 2 : 1;
    int64_t alignment = matrix->alignment;
    for (size_t axis = 0; axis < matrix->dims.size(); ++axis) {
      if (axis == inner || matrix->dims[axis] > 1)
        alignment = std::gcd(alignment, (axis == inner ? matrix->dims : matrix->strides)[axis] *
                                            format::bytesOf(matrix->type));
      key.push_back(matrix->dims[axis] == 1);
    }
    key.insert(key.end(), {static_cast<int64_t>(inner), alignment});
  }
  return key;
}

class Cublas : public cuda::Library {
public:
  int64_t version() const override { return installedVersion(); }

  std::unique_ptr<cuda::Plan> buildDefault(const Problem &problem, uint64_t limit) override {
    std::unique_ptr<MatmulPlan> plan = describe(problem);
    if (plan->chooseFirst(limit); !hidesNonFinite(*plan))
      return plan;
    // A later algorithm may be many times slower, but one more pass over the result costs little.
    // The bias stays in the product if it can, since that saves a rounding.
    MatmulProblem plain = plan->matmul;
    Epilogue rest{.activation = std::exchange(plain.epilogue.activation, Activation::None)};
    plan = describe(plain);
    if (plan->chooseFirst(limit); hidesNonFinite(*plan)) {
      rest.bias = std::exchange(plain.epilogue.bias, std::nullopt);
      plan = describe(plain);
      plan->chooseFirst(limit);
    }
    plan->rest = epilogues.passFor(rest, plain.y);
    return plan;
  }

  std::unique_ptr<cuda::Plan> build(const Problem &problem, const Tactic &tactic,
                                    uint64_t limit) override {
    std::unique_ptr<MatmulPlan> plan = describe(problem);
    plan->choose(tactic, limit);
    if (hidesNonFinite(*plan))
      fail(ONNXC_FAILED, "the algorithm turns NaN or infinity into 0");
    return plan;
  }

  std::vector<Tactic> candidates(const Problem &problem, uint64_t limit) override {
    std::vector<Tactic> tactics;
    for (const auto &suggestion : describe(problem)->suggestions(kTuningChoices, limit))
      tactics.push_back(MatmulPlan::tacticOf(suggestion.algo));
    return tactics;
  }

private:
  std::unique_ptr<MatmulPlan> describe(const Problem &problem) const {
    return std::make_unique<MatmulPlan>(handle.get(), std::get<MatmulProblem>(problem));
  }

  bool hidesNonFinite(const MatmulPlan &plan) {
    if (epilogueOf(plan.matmul.epilogue) == CUBLASLT_EPILOGUE_DEFAULT ||
        plan.matmul.y.type == ElementType::F64)
      return false;
    std::vector<int64_t> kernel = kernelOf(plan);
    if (!verdicts.contains(kernel))
      verdicts.emplace(kernel, !cuda::keepsNonFinite(plan, plan.matmul, trialStream.get()));
    return verdicts.at(kernel);
  }

  std::map<std::vector<int64_t>, bool> verdicts;
  cuda::Owned<CUstream> trialStream = cuda::createStream();
  Epilogues epilogues;
  Owned<cublasLtHandle_t> handle = make(api().cublasLtCreate, api().cublasLtDestroy);
};

} // namespace

int64_t installedVersion() { return static_cast<int64_t>(api().cublasLtGetVersion()); }

std::unique_ptr<cuda::Library> open() { return std::make_unique<Cublas>(); }

} // namespace onnxc::cublas
