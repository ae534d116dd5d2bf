// Arithmetic on runs of dense elements, which need no alignment.
#pragma once

#include "ir/graph/GraphOps.h"

namespace onnxc::graph {

struct Elements {
  mlir::Type type;
  const std::byte *data;
};

/// Both cast each element. `Lane` is double, int64_t or uint64_t.
template <typename Lane>
void loadElements(Elements from, llvm::MutableArrayRef<Lane> to);
template <typename Lane>
void storeElements(llvm::ArrayRef<Lane> from, mlir::Type type, std::byte *to);

/// Computes `count` elements of `type`.
void applyScalarFn(ScalarFn fn, llvm::ArrayRef<Elements> operands, int64_t count, mlir::Type type,
                   std::byte *result);

/// Rounds f32 elements to f16. It is most of the arithmetic on a model's weights.
void narrowToF16(const std::byte *from, int64_t count, std::byte *to);

} // namespace onnxc::graph
