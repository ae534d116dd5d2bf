// The steps of attention, spelled out as the passes expect them. Tensors of rank 4 are
// [batch, head, position, width].
#pragma once

#include "compiler/onnx/Node.h"

namespace onnxc::importer {

/// From [batch, position, heads * width], and back.
Tensor splitHeads(Tensor x, const Expr &heads);
Tensor mergeHeads(Tensor x);
/// Each key head serves consecutive query heads.
void requireHeadGroups(const Expr &heads, Tensor x);
Tensor repeatHeads(Tensor x, const Expr &heads);

/// The attribute `scale`, or else the usual one for this width.
double scaleOf(Node &node, const Expr &width);
Tensor scoresOf(Node &node, Tensor q, Tensor k);
/// The other keys do not count, whatever their scores are.
Tensor keepOnly(Tensor scores, Tensor isOpen);
/// The values under the softmax of the scores, with the heads merged.
Tensor weigh(Tensor scores, Tensor v);

/// `positions` is [batch or 1, position]. The first 2 * `half` features turn.
Tensor rotate(Node &node, Tensor x, Tensor positions, Tensor cosines, Tensor sines,
              bool isInterleaved, const Expr &half);
/// Likewise, with cosines and sines of [batch or 1, 1, position, half].
Tensor rotateBy(Tensor x, Tensor cosines, Tensor sines, bool isInterleaved);

/// ONNX Runtime's Attention from its projection on. The last three may be null.
Tensor attendProjected(Node &node, Tensor projected, Tensor mask, Tensor past, Tensor bias);

} // namespace onnxc::importer
