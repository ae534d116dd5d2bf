#include "compiler/onnx/ops/Heads.h"

#include "compiler/onnx/ops/Composites.h"

#include <cmath>

namespace onnxc::importer {

Tensor splitHeads(Tensor x, const Expr &heads) {
  Builder &b = x.builder();
  return x.rank() == 4 ? x : b.swapAxes(b.regroup(x, 2, 3, {heads, x.dim(2) / heads}), 1, 2);
}

Tensor mergeHeads(Tensor x) {
  return x.builder().regroup(x.builder().swapAxes(x, 1, 2), 2, 4, x.dim(1) * x.dim(3));
}

void requireHeadGroups(const Expr &heads, Tensor x) {
  x.builder().require(eq(heads % x.dim(1), 0), [&] {
    return fmt::format("its {} query heads must be a multiple of its {} key heads", heads,
                       x.dim(1));
  });
}

Tensor repeatHeads(Tensor x, const Expr &heads) {
  Builder &b = x.builder();
  requireHeadGroups(heads, x);
  return b.regroup(
      b.broadcast(b.unsqueeze(x, {2}), {x.dim(0), x.dim(1), heads / x.dim(1), x.dim(2), x.dim(3)}),
      1, 3, heads);
}

double scaleOf(Node &node, const Expr &width) {
  double scale = node.floatAttr("scale", 0);
  if (scale == 0 && !width.constant())
    fail("its heads must have a fixed size");
  return scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(*width.constant()));
}

Tensor scoresOf(Node &node, Tensor q, Tensor k) {
  Builder &b = q.builder();
  double scale = scaleOf(node, q.dim(3));
  return b.matmul(q, b.swapAxes(repeatHeads(k, q.dim(1)), 2, 3)) * scale;
}

Tensor keepOnly(Tensor scores, Tensor isOpen) {
  return scores.builder().select(isOpen, scores, -HUGE_VAL);
}

Tensor weigh(Tensor scores, Tensor v) {
  Builder &b = v.builder();
  return mergeHeads(b.matmul(b.softmax(scores, {3}), repeatHeads(v, scores.dim(1))));
}

Tensor rotateBy(Tensor x, Tensor cosines, Tensor sines, bool isInterleaved) {
  Builder &b = x.builder();
  Expr half = cosines.dim(3);
  b.require(2 * half <= x.dim(3), [] { return "its rotary tables must fit its heads"; });
  int64_t pair = isInterleaved ? 4 : 3;
  Tensor pairs =
      b.regroup(b.slice(x, 3, 0, 2 * half), 3, 4, isInterleaved ? Shape{half, 2} : Shape{2, half});
  Tensor signs = b.cast(b.positions(2, pair, 5) * 2 - 1, x.elementType());
  Tensor turned =
      pairs * b.unsqueeze(cosines, pair) + reverse(pairs, pair) * signs * b.unsqueeze(sines, pair);
  return b.concat({b.regroup(turned, 3, 5, 2 * half), b.slice(x, 3, 2 * half, x.dim(3) - 2 * half)},
                  3);
}

Tensor rotate(Node &node, Tensor x, Tensor positions, Tensor cosines, Tensor sines,
              bool isInterleaved, const Expr &half) {
  Builder &b = x.builder();
  Tensor valid = node.checks.rotaryPositions(positions, min(cosines.dim(0), sines.dim(0)));
  auto angles = [&](Tensor table) {
    return b.unsqueeze(orPoison(valid, b.take(b.slice(table, 1, 0, half), positions, 0)), {1});
  };
  b.require(half <= cosines.dim(1) && half <= sines.dim(1),
            [] { return "its rotary tables must fit its heads"; });
  return rotateBy(x, angles(cosines), angles(sines), isInterleaved);
}

} // namespace onnxc::importer
