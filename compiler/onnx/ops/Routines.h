// What the importer makes of the routine dialect. Composites.h declares the scan and the sort.
#pragma once

#include "compiler/onnx/ops/Composites.h"
#include "ir/routine/RoutineOps.h"

namespace onnxc::importer {

template <typename Op, typename... Arguments>
Tensor makeRoutine(Builder &b, Shape shape, mlir::Type element, Arguments &&...arguments) {
  for (Expr &size : shape)
    size = b.facts().simplify(size);
  return b.tensor(b.ops().create<Op>(b.getLocation(), graph::TensorType::get(shape, element),
                                     std::forward<Arguments>(arguments)...));
}

/// The first `count` entries of each row of a matrix in order, as routine.sort describes them.
Tensor sortedEntries(Tensor x, bool descending, const Expr &count);

/// `x` is [rows, length, 1 or 2] of f32 or f64, and the result [rows, bins, 2]. It is not scaled.
Tensor fourierTransform(Tensor x, const Expr &bins, bool isInverse);

} // namespace onnxc::importer
