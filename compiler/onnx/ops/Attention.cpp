// ONNX's Attention and ONNX Runtime's transformer operators, spelled out as the passes expect
// attention to be.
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
  b.require(eq(heads % x.dim(1), 0), [&] {
    return fmt::format("its {} query heads must be a multiple of its {} key heads", heads,
                       x.dim(1));
  });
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

/// The other keys do not count, whatever their scores are.
Tensor keepOnly(Tensor scores, Tensor isOpen) {
  return scores.builder().select(isOpen, scores, -HUGE_VAL);
}

/// ONNX Runtime's `unidirectional`. The first query stands just after the `past` keys, however many
/// keys are new, and the last query sees them all.
Tensor hideLaterKeys(Tensor scores, const Expr &past) {
  Builder &b = scores.builder();
  Expr queries = scores.dim(2), keys = scores.dim(3);
  Tensor query = b.positions(queries, 0, 2), isOpen = b.iota(keys) <= query + past;
  if (!b.facts().canProve(keys <= past + queries))
    isOpen = isOpen | b.equal(query, queries - 1);
  return keepOnly(scores, isOpen);
}

/// The key padding mask, which is lengths, or ends and then starts, or flags; and causality.
Tensor applyMasks(Node &node, Tensor scores, Tensor mask, Tensor bias, const Expr &past) {
  Builder &b = scores.builder();
  Expr batch = scores.dim(0);
  Tensor key = b.iota(scores.dim(3));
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
    Tensor isOpen = key < bounds(0), valid = node.checks.lengths(bounds(0), scores.dim(3));
    if (hasStarts) {
      isOpen = isOpen & (key >= bounds(batch));
      valid = both(valid, node.checks.lengths(bounds(batch), scores.dim(3)));
    }
    scores = scores + orPoison(valid, b.select(isOpen, b.scalar(0, scores.elementType()), fill));
  } else if (mask) {
    scores = masked(
        scores, b.unsqueeze(mask, axisRange(1, std::max<int64_t>(5 - mask.rank(), 1))) > 0, fill);
  }
  return node.boolAttr("unidirectional", false) ? hideLaterKeys(scores, past) : scores;
}

/// What ONNX's Attention does to its scores. Each is null if it would do nothing.
struct Masks {
  Tensor bias, isOpen;
  /// For each query, whether any key is left.
  Tensor seesAny;
};

Masks masksOf(Node &node, Tensor scores, const Expr &past) {
  Builder &b = scores.builder();
  Expr queries = scores.dim(2), keys = scores.dim(3);
  Masks masks;
  auto close = [&](Tensor isOpen) { masks.isOpen = masks.isOpen ? masks.isOpen & isOpen : isOpen; };

  // Keys that follow from positions are those before an end.
  Tensor end;
  if (node.hasInput(6))
    end = b.reshape(node.input(6), {scores.dim(0), 1, 1, 1});
  if (node.boolAttr("is_causal", false)) {
    Tensor after = b.positions(queries, 2, 4) + 1;
    end = !end ? after + past : node.hasInput(4) ? b.min(end, after + past) : end + after - queries;
  }
  if (end)
    close(b.iota(keys) < end);
  if (!node.hasInput(3)) {
    masks.seesAny = node.hasInput(6) ? end > 0 : Tensor();
    return masks;
  }

  Tensor mask = node.inputOfRank(3, 0, 4);
  mask = b.unsqueeze(mask, axisRange(0, 4 - mask.rank()));
  bool isFlags = mask.elementType().isInteger(1);
  mask = isFlags ? mask : b.cast(mask, scores.elementType());
  if (node.version() >= 24 && node.input(3).rank() > 0) {
    b.require(mask.dim(3) <= keys, [] { return "its mask must not be longer than its keys"; });
    mask = b.pad(mask, PadMode::Constant, b.scalar(isFlags ? 0 : -HUGE_VAL, mask.elementType()),
                 Shape(4, 0), {0, 0, 0, keys - mask.dim(3)});
  }
  if (isFlags)
    close(mask);
  else
    masks.bias = mask;
  Tensor counts = isFlags ? masks.isOpen : ~b.equal(mask, -HUGE_VAL);
  masks.seesAny = b.reduce(Combiner::Max, !isFlags && end ? counts & masks.isOpen : counts, {3});
  return masks;
}

/// As ONNX has corrected it since version 24 came out: causality counts back from
/// `nonpad_kv_seqlen`, and a query that sees no key gives zeros.
Tensor lowerOnnxAttention(Node &node, Builder &b) {
  int64_t rank = node.inputOfRank(0, 3, 4).rank();
  node.ignoreAttrs({"q_num_heads", "kv_num_heads"});
  auto operand = [&](size_t index, llvm::StringRef heads) {
    Tensor x = node.inputOfRank(index, rank, rank);
    x = rank == 3 ? splitHeads(x, node.positiveAttr(heads)) : x;
    return index > 0 && node.hasInput(3 + index)
               ? b.concat({node.inputOfRank(3 + index, 4, 4), x}, 2)
               : x;
  };
  if (node.hasInput(4) != node.hasInput(5))
    fail("it needs both past_key and past_value, or neither");
  Tensor q = operand(0, "q_num_heads"), k = operand(1, "kv_num_heads"),
         v = operand(2, "kv_num_heads");
  node.setOutput(1, k);
  node.setOutput(2, v);

  // The scale comes first, lest a float16 product overflow.
  if (node.hasAttr("scale"))
    q = q * node.floatAttr("scale");
  else if (std::optional<int64_t> width = q.dim(3).constant())
    q = q * (1 / std::sqrt(static_cast<double>(*width)));
  else
    q = q * b.rsqrt(b.materialize(q.dim(3), q.elementType()));
  Tensor product = b.matmul(q, b.swapAxes(repeatHeads(k, q.dim(1)), 2, 3));
  float cap = node.floatAttr("softcap", 0);
  Tensor capped = cap > 0 ? b.tanh(product / cap) * cap : product;

  Masks masks = masksOf(node, capped, node.hasInput(4) ? node.input(4).dim(2) : 0);
  Tensor scores = masks.bias ? capped + b.broadcast(masks.bias, capped.shape()) : capped;
  scores = masks.isOpen ? keepOnly(scores, b.broadcast(masks.isOpen, capped.shape())) : scores;
  Tensor weights =
      b.softmax(b.convert(scores, node.typeAttr("softmax_precision", scores.elementType())), {3});
  // Unlike a test for NaN, this leaves the NaN of a query that does see keys.
  auto orZeros = [&](Tensor x) { return masks.seesAny ? b.select(masks.seesAny, x, 0) : x; };

  int64_t stage = node.intAttr("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3)
    fail("its qk_matmul_output_mode is {}, and must be 0 to 3", stage);
  if (node.wantsOutput(3))
    node.setOutput(3, stage == 3 ? orZeros(b.convert(weights, q.elementType()))
                                 : Tensors{product, capped, scores}[stage]);
  Tensor y = orZeros(b.matmul(b.convert(weights, v.elementType()), repeatHeads(v, q.dim(1))));
  if (node.hasInput(6))
    y = orPoison(node.checks.lengths(b.reshape(node.input(6), q.dim(0)), k.dim(2)), y);
  return b.convert(rank == 3 ? mergeHeads(y) : y, q.elementType());
}

/// `x` is [batch, head, position, width], and `positions` [batch or 1, position].
Tensor rotate(Node &node, Tensor x, Tensor positions, Tensor cosines, Tensor sines,
              bool isInterleaved, const Expr &half) {
  Builder &b = x.builder();
  Tensor valid = node.checks.rotaryPositions(positions, min(cosines.dim(0), sines.dim(0)));
  auto angles = [&](Tensor table) {
    return b.unsqueeze(orPoison(valid, b.take(b.slice(table, 1, 0, half), positions, 0)), {1});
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
      rotate(node, split, positions, cosines, node.inputOfRank(3, 2, 2),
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
                          node.optionalInput(5), k.dim(2) - all.dim(1)),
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
                          node.optionalInput(5), node.hasInput(6) ? node.input(6).dim(2) : 0),
               parts[2]);
}

/// In a first prompt, ONNX Runtime reads only the first of the `position_ids`, and counts on from
/// it for the whole batch.
Tensor givenPositions(Tensor ids, Tensor q, const Expr &total) {
  Builder &b = ids.builder();
  Expr batch = q.dim(0), fresh = q.dim(2);
  sym::Cond isFirst = b.facts().simplify(eq(total, fresh));
  b.require(isFirst || (eq(ids.dim(0), batch) && ids.dim(1) >= fresh),
            [] { return "its position_ids must have a position for each query"; });
  Tensor all = flatten(ids), steps = b.iota(fresh),
         counts = b.equal(b.materialize(sym::select(isFirst, 1, 0), ids.elementType()), 1);
  Tensor places = b.select(counts, 0, b.positions(batch, 0, 2) * ids.dim(1) + steps);
  return b.take(all, places, 0) + b.select(counts, steps, 0);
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
  if (node.boolAttr("do_rotary", false)) {
    Tensor turns =
        node.hasInput(9) ? givenPositions(node.inputOfRank(9, 2, 2), q, total) : positions;
    for (Tensor *x : {&q, &k})
      *x = rotate(node, *x, turns, node.inputOfRank(7, 2, 2), node.inputOfRank(8, 2, 2),
                  isInterleaved, node.input(7).dim(1));
  }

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
  // After a first prompt, an entry is its past, which the cache must hold, and all that is new.
  Tensor valid = node.checks.inRange(
      lengths, sym::select(eq(total, fresh), 1, fresh),
      min(room, node.hasInput(3) ? node.input(3).dim(2) + fresh : fresh), room,
      "the sequence length {value}, which is seqlens_k + 1, does not fit its queries, its past and "
      "its cache of {size}");
  node.setOutput(2, v = orPoison(valid, append(4, v)));

  Tensor scores = scoresOf(node, q, k), behind = b.unsqueeze(positions, {1, 3}) - b.iota(room);
  if (float cap = node.floatAttr("softcap", 0); cap != 0)
    scores = b.tanh(scores / cap) * cap;
  if (node.hasInput(10))
    scores = scores + b.padWithZeros(node.inputOfRank(10, 4, 4), Shape(4, 0),
                                     {0, 0, 0, room - node.input(10).dim(3)});
  Tensor isOpen = (behind >= 0) & (b.iota(room) < b.unsqueeze(lengths, {2, 3}));
  if (window < 0)
    return weigh(keepOnly(scores, isOpen), v);
  // The window of a query in the padding may hold no key.
  return b.select(b.unsqueeze(positions - window + 1 < lengths, {2}),
                  weigh(keepOnly(scores, isOpen & (behind < window)), v), 0);
}

Tensor lowerEmbedLayerNormalization(Node &node, Builder &b) {
  Tensor words = node.inputOfRank(0, 2, 2);
  node.ignoreAttrs({"mask_index_type"});
  auto embed = [&](size_t input, Tensor ids, std::string_view what) {
    Tensor table = node.inputOfRank(input, 2, 2);
    Tensor valid = node.checks.inRange(
        ids, 0, table.dim(0) - 1, table.dim(0),
        fmt::format("the {} {{value}} must be one of the {{size}} in its table", what));
    return orPoison(valid, b.take(table, ids, 0));
  };
  Tensor sum = embed(2, words, "token");
  sum = sum + embed(3, node.hasInput(8) ? node.input(8) : b.iota(words.dim(1)), "position");
  if (node.hasInput(1))
    sum = sum + embed(4, node.input(1), "segment");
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
      {"Attention", {23, 24}, lowerOnnxAttention},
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
