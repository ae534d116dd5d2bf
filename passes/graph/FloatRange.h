// Which constants a narrow float type can hold without harm.
#pragma once

#include "passes/Options.h"

#include "ir/graph/GraphOps.h"

namespace onnxc {

/// Null for `Narrowing::None`.
mlir::Type typeFor(Narrowing narrowing, mlir::MLIRContext *context);

/// The float constant that `value` repeats or is.
std::optional<graph::Constant> floatsBehind(mlir::Value value);

double largestFinite(mlir::Type element);
double smallestNormal(mlir::Type element);

/// For the terms of a sum, such as weights, among which the small ones do not count: whether
/// rounding them errs by no more than usual, beside the largest.
bool holdsTerms(const graph::Constant &terms, mlir::Type element);
/// The same, once each channel has been multiplied by one of these finite factors.
bool holdsScaledTerms(const graph::Constant &terms, const graph::Constant &factors,
                      mlir::Type element);

/// For a quantized weight's scales: whether the largest lets it be widened to this type.
bool holdsScales(const graph::Constant &scales, mlir::Type element);
/// For scales of [..., columns, blocks, 1]: whether no column is tiny, and no block in all columns,
/// where it may meet the only large inputs. With another shape, whether none is tiny.
bool holdsEachScale(const graph::Constant &scales, mlir::Type element);

/// A flag for each element: whether it is not 0, and less in magnitude than any normal number.
graph::Constant areSubnormal(const graph::Constant &constant, mlir::Type element);
bool hasSubnormal(const graph::Constant &constant, mlir::Type element);

/// For values that each count by themselves: whether all keep most of their digits. With
/// `sparesSigned`, a constant that has both signs need only not overflow.
bool holdsEachOf(const graph::Constant &constant, mlir::Type element, bool sparesSigned);

} // namespace onnxc
