// ONNX Runtime's transformer operators, spelled out as the passes expect attention to be.
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Composites.h"
#include "compiler/onnx/ops/Matmul.h"
#include "compiler/onnx/ops/Window.h"

#include <cmath>

namespace onnxc::importer {
namespace {

constexpr float kMaskFill = -10000;

/// [batch, position, heads * width] -> [batch, head, position, width]
Tensor splitHeads(Tensor x, const Expr &heads) {
  Builder &b = x.builder();
  return x.rank() == 4 ? x : b.swapAxes(b.regroup(x, 2, 3, {heads, x.dim(2) / heads}), 1, 2);
}

Tensor mergeHeads(Tensor x) {
  return x.builder().regroup(x.builder().swapAxes(x, 1, 2), 2, 4, x.dim(1) * x.dim(3));
}

Tensor repeatHeads(Tensor x, const Expr &heads) {
  Builder &b = x.builder();
  return b.regroup(
      b.broadcast(b.unsqueeze(x, {2}), {x.dim(0), x.dim(1), heads / x.dim(1), x.dim(2), x.dim(3)}),
      1, 3, heads);
}

Tensor scoresOf(Node &node, Tensor q, Tensor k) {
  Builder &b = q.builder();
  double scale = node.floatAttr("scale", 0);
  if (scale == 0 && !q.dim(3).constant())
    fail("its heads must have a fixed size");
  return b.matmul(q, b.swapAxes(repeatHeads(k, q.dim(1)), 2, 3)) *
         (scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(*q.dim(3).constant())));
}

Tensor weigh(Tensor scores, Tensor v) {
  Builder &b = v.builder();
  return mergeHeads(b.matmul(b.softmax(scores, {3}), repeatHeads(v, scores.dim(1))));
}

Tensor masked(Tensor scores, Tensor isOpen, double fill) {
  Builder &b = scores.builder();
  return scores + b.select(isOpen, b.scalar(0, scores.elementType()), fill);
}

/// The key padding mask, which is lengths, or ends and then starts, or flags; and causality.
Tensor applyMasks(Node &node, Tensor scores, Tensor mask, Tensor bias) {
  Builder &b = scores.builder();
  Expr batch = scores.dim(0), keys = scores.dim(3);
  Tensor key = b.iota(keys);
  float fill = node.floatAttr("mask_filter_value", kMaskFill);
  if (bias)
    scores = scores + bias;
  if (mask && mask.rank() == 1) {
    auto bounds = [&](const Expr &first) {
      return b.unsqueeze(asInt64(b.slice(mask, 0, first, batch)), {1, 2, 3});
    };
    bool hasStarts = b.facts().canProveEqual(mask.dim(0), 2 * batch);
    b.require(sym::Cond::constant(hasStarts) || eq(mask.dim(0), batch),
              [] { return "its mask must have a length for each entry of the batch"; });
    scores = masked(scores,
                    hasStarts ? (key < bounds(0)) & (key >= bounds(batch)) : key < bounds(0), fill);
  } else if (mask) {
    scores = masked(
        scores, b.unsqueeze(mask, axisRange(1, std::max<int64_t>(5 - mask.rank(), 1))) > 0, fill);
  }
  if (node.boolAttr("unidirectional", false))
    scores =
        masked(scores, key <= b.positions(scores.dim(2), 0, 2) + (keys - scores.dim(2)), -HUGE_VAL);
  return scores;
}

/// `x` is [batch, head, position, width], and `positions` [batch or 1, position].
Tensor rotate(Tensor x, Tensor positions, Tensor cosines, Tensor sines, bool isInterleaved,
              const Expr &half) {
  Builder &b = x.builder();
  auto angles = [&](Tensor table) {
    return b.unsqueeze(b.take(b.slice(table, 1, 0, half), positions, 0), {1});
  };
  b.require(half <= cosines.dim(1) && half <= sines.dim(1) && 2 * half <= x.dim(3),
            [] { return "its rotary tables must fit its heads"; });
  int64_t pair = isInterleaved ? 4 : 3;
  Tensor pairs =
      b.regroup(b.slice(x, 3, 0, 2 * half), 3, 4, isInterleaved ? Shape{half, 2} : Shape{2, half});
  Tensor signs = b.cast(b.positions(2, pair, 5) * 2 - 1, x.elementType());
  Tensor turned = pairs * b.unsqueeze(angles(cosines), pair) +
                  reverse(pairs, pair) * signs * b.unsqueeze(angles(sines), pair);
  return b.concat({b.regroup(turned, 3, 5, 2 * half), b.slice(x, 3, 2 * half, x.dim(3) - 2 * half)},
                  3);
}

Tensor lowerRotaryEmbedding(Node &node, Builder &b) {
  Tensor x = node.inputOfRank(0, 3, 4), positions = node.inputOfRank(1, 0, 2),
         cosines = node.inputOfRank(2, 2, 2);
  int64_t heads = node.intAttr("num_heads", 0), width = node.intAttr("rotary_embedding_dim", 0);
  node.ignoreAttrs({"scale"});
  if (node.boolAttr("is_packed_batching", false))
    fail("packed batches are not supported");
  Tensor split = splitHeads(x, heads > 0 ? Expr(heads) : x.dim(2) / (2 * cosines.dim(1)));
  if (positions.rank() < 2)
    positions = b.reshape(positions, {1, 1}) + b.iota(split.dim(2));
  Tensor y =
      rotate(split, positions, cosines, node.inputOfRank(3, 2, 2),
             node.boolAttr("interleaved", false), width > 0 ? Expr(width / 2) : cosines.dim(1));
  return x.rank() == 4 ? y : mergeHeads(y);
}

void refuseInputsFrom(Node &node, size_t first) {
  for (size_t index = first; index < node.numInputs(); ++index)
    if (node.hasInput(index))
      fail("its input {} is not supported", index);
}

Tensor lowerAttention(Node &node, Builder &b) {
  refuseInputsFrom(node, 6);
  if (node.boolAttr("do_rotary", false) || node.boolAttr("past_present_share_buffer", false))
    fail("do_rotary and past_present_share_buffer are not supported");
  Tensor all = multiplyMatrices(node.inputOfRank(0, 3, 3), node.inputOfRank(1, 2, 2));
  all = node.hasInput(2) ? all + node.input(2) : all;
  Shape widths = node.hasAttr("qkv_hidden_sizes")
                     ? Shape(llvm::ArrayRef(boundedListAttr(node, "qkv_hidden_sizes", 3, 1)))
                     : Shape(3, all.dim(2) / 3);
  b.require(eq(widths[0] + widths[1] + widths[2], all.dim(2)),
            [] { return "its weights must hold the query, key and value"; });
  auto part = [&](const Expr &start, const Expr &width) {
    return splitHeads(b.slice(all, 2, start, width), node.positiveAttr("num_heads"));
  };
  Tensor k = part(widths[0], widths[1]), v = part(widths[0] + widths[1], widths[2]);
  if (node.hasInput(4)) {
    k = b.concat({pick(node.inputOfRank(4, 5, 5), 0, 0), k}, 2);
    v = b.concat({pick(node.input(4), 0, 1), v}, 2);
  }
  if (node.wantsOutput(1))
    node.setOutput(1, b.concat({b.unsqueeze(k, {0}), b.unsqueeze(v, {0})}, 0));
  return weigh(applyMasks(node, scoresOf(node, part(0, widths[0]), k), node.optionalInput(3),
                          node.optionalInput(5)),
               v);
}

Tensor lowerMultiHeadAttention(Node &node, Builder &b) {
  refuseInputsFrom(node, 8);
  int64_t heads = node.positiveAttr("num_heads");
  Tensors parts;
  Expr start = 0;
  for (size_t index : {0, 1, 2}) {
    // A packed input is [batch, position, head, part, width].
    size_t source = node.hasInput(index) ? index : node.hasInput(1) ? 1 : 0;
    Tensor x = node.inputOfRank(source, 3, 5);
    bool takesBias = node.hasInput(3) && x.rank() != 4;
    x = x.rank() == 5 ? b.swapAxes(pick(x, 3, index - source), 1, 2) : splitHeads(x, heads);
    Expr width = x.dim(1) * x.dim(3);
    if (takesBias) {
      b.require(start + width <= node.inputOfRank(3, 1, 1).dim(0),
                [] { return "its bias is too short"; });
      x = x + b.reshape(b.slice(node.input(3), 0, start, width), {x.dim(1), 1, x.dim(3)});
    }
    start = start + width;
    parts.push_back(index > 0 && node.hasInput(5 + index) ? b.concat({node.input(5 + index), x}, 2)
                                                          : x);
    node.setOutput(index, parts.back());
  }
  return weigh(applyMasks(node, scoresOf(node, parts[0], parts[1]), node.optionalInput(4),
                          node.optionalInput(5)),
               parts[2]);
}

Tensor lowerGroupQueryAttention(Node &node, Builder &b) {
  refuseInputsFrom(node, 11);
  if (node.intAttr("smooth_softmax", -1) > 0 || node.intAttr("qk_output", 0) != 0)
    fail("smooth_softmax and qk_output are not supported");
  int64_t heads = node.positiveAttr("num_heads"), keyHeads = node.positiveAttr("kv_num_heads"),
          window = node.intAttr("local_window_size", -1);
  Tensor q = splitHeads(node.inputOfRank(0, 3, 3), node.hasInput(1) ? heads : heads + 2 * keyHeads);
  Tensor k = node.hasInput(1) ? splitHeads(node.inputOfRank(1, 3, 3), keyHeads)
                              : b.slice(q, 1, heads, keyHeads);
  Tensor v = node.hasInput(1) ? splitHeads(node.inputOfRank(2, 3, 3), keyHeads)
                              : b.slice(q, 1, heads + keyHeads, keyHeads);
  q = b.slice(q, 1, 0, heads);

  // Each entry of the batch has a past of its own length. A first prompt is padded at its end.
  Expr fresh = q.dim(2), total = node.sizeInput(6);
  Tensor lengths = b.reshape(asInt64(node.input(5)), {q.dim(0), 1}) + 1,
         past = b.max(lengths - fresh, 0), positions = past + b.iota(fresh);
  bool isInterleaved = node.boolAttr("rotary_interleaved", false);
  if (node.boolAttr("do_rotary", false))
    for (Tensor *x : {&q, &k})
      *x = rotate(*x, node.hasInput(9) ? node.inputOfRank(9, 2, 2) : positions,
                  node.inputOfRank(7, 2, 2), node.inputOfRank(8, 2, 2), isInterleaved,
                  node.input(7).dim(1));

  Expr room =
      b.facts().simplify(node.hasInput(3) ? max(total, node.inputOfRank(3, 4, 4).dim(2)) : total);
  Tensor place = b.positions(room, 2, 4) - b.unsqueeze(past, {2, 3});
  auto append = [&](size_t index, Tensor x) {
    Tensor added = b.select((place >= 0) & (place < fresh), takeAlong(x, place, 2), 0);
    if (!node.hasInput(index))
      return added;
    return b.select(place < 0,
                    b.padWithZeros(node.inputOfRank(index, 4, 4), Shape(4, 0),
                                   {0, 0, room - node.input(index).dim(2), 0}),
                    added);
  };
  node.setOutput(1, k = append(3, k));
  node.setOutput(2, v = append(4, v));

  Tensor scores = scoresOf(node, q, k), behind = b.unsqueeze(positions, {1, 3}) - b.iota(room);
  if (float cap = node.floatAttr("softcap", 0); cap != 0)
    scores = b.tanh(scores / cap) * cap;
  if (node.hasInput(10))
    scores = scores + b.padWithZeros(node.inputOfRank(10, 4, 4), Shape(4, 0),
                                     {0, 0, 0, room - node.input(10).dim(3)});
  return weigh(
      masked(scores, window < 0 ? behind >= 0 : (behind >= 0) & (behind < window), -HUGE_VAL), v);
}

Tensor lowerEmbedLayerNormalization(Node &node, Builder &b) {
  Tensor words = node.inputOfRank(0, 2, 2);
  node.ignoreAttrs({"mask_index_type"});
  Tensor sum =
      b.take(node.inputOfRank(2, 2, 2), words, 0) +
      b.take(node.inputOfRank(3, 2, 2), node.hasInput(8) ? node.input(8) : b.iota(words.dim(1)), 0);
  if (node.hasInput(1))
    sum = sum + b.take(node.inputOfRank(4, 2, 2), node.input(1), 0);
  node.setOutput(1, node.hasInput(7) ? b.squeeze(b.sum(node.inputOfRank(7, 2, 2), {1}), {1})
                                     : b.broadcast(b.scalar(0, words.elementType()), words.dim(0)));
  node.setOutput(2, sum);
  Tensor wide = b.atLeastF32(sum), centred = wide - b.mean(wide, {2});
  Tensor normal =
      centred * b.rsqrt(b.mean(centred * centred, {2}) + node.floatAttr("epsilon", 1e-12F));
  return b.convert(normal * b.atLeastF32(node.input(5)) + b.atLeastF32(node.input(6)),
                   sum.elementType());
}

} // namespace

llvm::ArrayRef<OpLowering> attentionOps() {
  static const OpLowering rows[] = {
      {"com.microsoft.Attention", {1}, lowerAttention, "no do_rotary or shared buffer"},
      {"com.microsoft.EmbedLayerNormalization", {1}, lowerEmbedLayerNormalization},
      {"com.microsoft.GroupQueryAttention",
       {1},
       lowerGroupQueryAttention,
       "no head sink, smooth softmax or quantized cache"},
      {"com.microsoft.MultiHeadAttention", {1}, lowerMultiHeadAttention, "no cache indirection"},
      {"com.microsoft.RotaryEmbedding", {1}, lowerRotaryEmbedding, "no packed batches"},
  };
  return rows;
}

} // namespace onnxc::importer
