// Parallel algorithms that are made of the primitives, and so fuse with their neighbours.
#pragma once

#include "compiler/onnx/Node.h"

namespace onnxc::importer {

inline Tensor asInt64(Tensor x) { return x.builder().cast(x, x.builder().ops().getI64Type()); }
inline Tensor asFloat32(Tensor x) { return x.builder().cast(x, x.builder().ops().getF32Type()); }
inline Tensor asFloat64(Tensor x) { return x.builder().cast(x, x.builder().ops().getF64Type()); }
inline Tensor flatten(Tensor x) { return x.builder().reshape(x, x.type().getNumElements()); }

/// The same elements, with one axis moved to another place.
Tensor moveAxis(Tensor x, int64_t from, int64_t to);
Tensor reverse(Tensor x, int64_t axis);
/// Position `index` of an axis, which goes.
Tensor pick(Tensor x, int64_t axis, const Expr &index);
/// ONNX's GatherElements. `indices` has the rank of `x`, and the two broadcast on the other axes.
Tensor takeAlong(Tensor x, Tensor indices, int64_t axis);

/// Running sums or products. With `exclusive`, each leaves out its own element.
Tensor scan(Combiner combiner, Tensor x, int64_t axis, bool exclusive = false);

/// The positions along the last axis of the first `count` elements in order. Equal ones keep their
/// order, and NaN is the largest.
Tensor sortedPositions(Tensor x, bool descending, const Expr &count);
/// The positions of a bool vector's true elements. Their number is read from the device.
Tensor positionsOfTrue(Tensor mask, FlowBuilder &flow);

/// For each element of `shape`, the largest of the `numbers` whose row-major offset it is, or -1.
Tensor lastWriters(llvm::ArrayRef<Expr> shape, Tensor offsets, Tensor numbers);
/// `x` with `updates` at these row-major offsets, of which the last wins. Those out of range are
/// skipped. One that is not `valid` wins over all, and writes NaN. If the last `rowAxes` of `x` and
/// `updates` are whole rows, the offsets count rows, and they and `valid` have the size 1 there.
Tensor overwrite(Tensor x, Tensor offsets, Tensor updates, Tensor valid = {}, int64_t rowAxes = 0);
/// `x` with `updates` at these coordinates, where `isWritten`, which may be null. If `x` is state,
/// only they are written. Any one of an element's updates may win.
Tensor overwriteInPlace(Tensor x, llvm::ArrayRef<Tensor> coordinates, Tensor updates,
                        Tensor isWritten = {});
/// The row-major offset of an index that lies within `shape`. A negative coordinate counts from the
/// end.
Tensor offsetOf(llvm::ArrayRef<Tensor> coordinates, llvm::ArrayRef<Expr> shape);

} // namespace onnxc::importer
