#include "compiler/onnx/ops/Matmul.h"

#include "compiler/onnx/OpTable.h"

namespace onnxc::importer {

Tensor multiplyMatrices(Tensor lhs, Tensor rhs) {
  Builder &b = lhs.builder();
  if (lhs.rank() == 0 || rhs.rank() == 0)
    fail("a factor of a matrix product cannot be a scalar");
  Tensor y = b.matmul(lhs.rank() == 1 ? b.unsqueeze(lhs, {0}) : lhs,
                      rhs.rank() == 1 ? b.unsqueeze(rhs, {1}) : rhs);
  Ints added;
  if (lhs.rank() == 1)
    added.push_back(y.rank() - 2);
  if (rhs.rank() == 1)
    added.push_back(y.rank() - 1);
  return b.squeeze(y, added);
}

static Tensor lowerMatMul(Node &node, Builder &) {
  return multiplyMatrices(node.input(0), node.input(1));
}

static Tensor transposeIf(bool swaps, Tensor x) {
  return swaps && x.rank() > 1 ? x.builder().swapAxes(x, x.rank() - 2, x.rank() - 1) : x;
}

static Tensor scaled(Tensor x, float factor) {
  Builder &b = x.builder();
  if (factor == 1)
    return x;
  return x.isFloat() ? x * factor
                     : b.cast(b.cast(x, b.ops().getF64Type()) * factor, x.elementType());
}

static Tensor scaledProduct(Node &node, Tensor lhs, Tensor rhs) {
  return scaled(multiplyMatrices(transposeIf(node.boolAttr("transA", false), lhs),
                                 transposeIf(node.boolAttr("transB", false), rhs)),
                node.floatAttr("alpha", 1));
}

static Tensor lowerGemm(Node &node, Builder &b) {
  Tensor y = scaledProduct(node, node.inputOfRank(0, 2, 2), node.inputOfRank(1, 2, 2));
  float beta = node.floatAttr("beta", 1);
  return node.hasInput(2) && beta != 0 ? y + b.broadcast(scaled(node.input(2), beta), y.shape())
                                       : y;
}

static Tensor lowerFusedMatMul(Node &node, Builder &b) {
  auto factor = [&](size_t index, llvm::StringRef batchIsInner) {
    Tensor x = node.input(index);
    Ints perm = axisRange(0, x.rank());
    if (node.boolAttr(batchIsInner, false) && x.rank() > 2)
      std::rotate(perm.begin(), perm.begin() + 1, perm.end() - 1);
    return b.transpose(x, perm);
  };
  return scaledProduct(node, factor(0, "transBatchA"), factor(1, "transBatchB"));
}

llvm::ArrayRef<OpLowering> matmulOps() {
  static const OpLowering rows[] = {
      {"Gemm", {7, 9, 11, 13}, lowerGemm},
      {"MatMul", {1, 9, 13}, lowerMatMul},
      {"com.microsoft.FusedMatMul", {1}, lowerFusedMatMul},
      {"com.microsoft.TransposeMatMul", {1}, lowerFusedMatMul},
  };
  return rows;
}

} // namespace onnxc::importer
