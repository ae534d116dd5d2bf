// ONNX's Attention and ONNX Runtime's transformer operators.
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Composites.h"
#include "compiler/onnx/ops/Heads.h"
#include "compiler/onnx/ops/Matmul.h"
#include "compiler/onnx/ops/Window.h"

#include <cmath>

namespace onnxc::importer {
namespace {

constexpr float kMaskFill = -10000;

Tensor masked(Tensor scores, Tensor isOpen, double fill) {
  Builder &b = scores.builder();
  return scores + b.select(isOpen, b.scalar(0, scores.elementType()), fill);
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

Tensor lowerRotaryEmbedding(Node &node, Builder &b) {
  Tensor x = node.inputOfRank(0, 3, 4), positions = node.inputOfRank(1, 0, 2),
         cosines = node.inputOfRank(2, 2, 2);
  int64_t heads = node.intAttr("num_heads", 0), width = node.intAttr("rotary_embedding_dim", 0);
  node.ignoreAttrs({"scale"});
  node.requireAttr("is_packed_batching", 0);
  Tensor split = splitHeads(x, heads > 0 ? Expr(heads) : x.dim(2) / (2 * cosines.dim(1)));
  if (positions.rank() < 2)
    positions = b.reshape(positions, {1, 1}) + b.iota(split.dim(2));
  Tensor y =
      rotate(node, split, positions, cosines, node.inputOfRank(3, 2, 2),
             node.boolAttr("interleaved", false), width > 0 ? Expr(width / 2) : cosines.dim(1));
  return x.rank() == 4 ? y : mergeHeads(y);
}

/// Qwen-VL's rotary embedding: each frequency turns by a token's time, row or column.
Tensor lowerMultimodalRotaryEmbedding(Node &node, Builder &b) {
  Tensor x = node.inputOfRank(0, 3, 4), positions = node.inputOfRank(1, 3, 3),
         cosines = node.inputOfRank(2, 2, 2);
  int64_t heads = node.intAttr("num_heads", 0), layout = node.intAttr("mrope_layout", 0);
  Ints sections = boundedListAttr(node, "mrope_section", 3, 0);
  // The sections say how much of a head turns.
  node.ignoreAttrs({"rotary_embedding_dim"});
  node.requireAttr("is_packed_batching", 0);
  Expr half = Expr(sections[0]) + sections[1] + sections[2];
  b.require(eq(positions.dim(0), 3) && half <= cosines.dim(1),
            [] { return "it needs three positions for each token, and tables for its sections"; });
  Tensor split = splitHeads(x, heads > 0 ? Expr(heads) : x.dim(2) / (2 * cosines.dim(1)));
  Tensor frequency = b.iota(half), turn = b.binary(ScalarFn::Mod, frequency, 3);
  Tensor stream = layout == 0
                      ? asInt64(frequency >= sections[0]) +
                            asInt64(frequency >= Expr(sections[0]) + sections[1])
                      : b.select(frequency / 3 < b.take(b.sizes(Shape(llvm::ArrayRef(sections)),
                                                                {3}, turn.elementType()),
                                                        turn, 0),
                                 turn, 0);
  Tensor rows = b.take(moveAxis(positions, 0, 2), stream, 2),
         valid = node.checks.rotaryPositions(rows, cosines.dim(0));
  float scale = node.floatAttr("scale", 1);
  auto angles = [&](Tensor table) {
    return b.unsqueeze(orPoison(valid, b.gather(table, rows, {-1, 2}, rows.shape())) * scale, {1});
  };
  Tensor y = rotateBy(split, angles(cosines), angles(b.reshape(node.input(3), cosines.shape())),
                      node.boolAttr("interleaved", false));
  return x.rank() == 4 ? y : mergeHeads(y);
}

/// Attention's own rotary embedding, which has no tables.
Tensor rotateFrom(Node &node, Tensor x, const Expr &first) {
  constexpr double kBase = 10000;
  Builder &b = x.builder();
  int64_t width = node.intAttr("rotary_embedding_dim", 0);
  Expr half = (width > 0 ? Expr(width) : x.dim(3)) / 2;
  Tensor angles = asFloat32(b.positions(x.dim(2), 2, 4) + first) *
                  b.exp(asFloat32(b.iota(half)) / half * -std::log(kBase));
  return rotateBy(x, b.convert(b.apply(ScalarFn::Cos, angles), x.elementType()),
                  b.convert(b.apply(ScalarFn::Sin, angles), x.elementType()),
                  /*isInterleaved=*/false);
}

Tensor lowerAttention(Node &node, Builder &) {
  node.refuseInputsFrom(6);
  Tensor all = multiplyMatrices(node.inputOfRank(0, 3, 3), node.inputOfRank(1, 2, 2));
  return attendProjected(node, node.hasInput(2) ? all + node.input(2) : all, node.optionalInput(3),
                         node.hasInput(4) ? node.inputOfRank(4, 5, 5) : Tensor(),
                         node.optionalInput(5));
}

/// The past is a buffer of which the first `past` positions are in use. Gives the keys or values
/// to attend to, and sets the whole buffer as an output.
Tensor appendToBuffer(Node &node, size_t index, Tensor x, const Expr &past) {
  Builder &b = x.builder();
  Tensor buffer = node.inputOfRank(5 + index, 4, 4);
  Expr total = past + x.dim(2);
  b.require(total <= buffer.dim(2), [&] {
    return fmt::format("its {} keys must fit in its cache of {}", total, buffer.dim(2));
  });
  Tensor old = b.slice(buffer, 2, 0, past);
  node.setOutput(index, b.concat({old, x, b.slice(buffer, 2, total, buffer.dim(2) - total)}, 2));
  if (node.hasInput(9)) {
    // For each past position, the beam whose cache holds it.
    Tensor beams = node.inputOfRank(9, 3, 3);
    Expr width = beams.dim(1);
    b.require(past <= beams.dim(2), [] { return "its cache_indirection must cover its past"; });
    beams = asInt64(b.slice(beams, 2, 0, past));
    Tensor valid = node.checks.inRange(beams, 0, width - 1, width,
                                       "the beam {value} must be one of the {size}");
    Shape shape = {old.dim(0), 1, past, 1};
    old = orPoison(
        valid ? b.reshape(valid, shape) : valid,
        takeAlong(old, b.reshape(b.positions(beams.dim(0), 0, 3) * width + beams, shape), 0));
  }
  return b.concat({old, x}, 2);
}

Tensor lowerMultiHeadAttention(Node &node, Builder &b) {
  node.refuseInputsFrom(10);
  int64_t heads = node.positiveAttr("num_heads");
  bool isInBuffer = node.hasInput(6) && node.hasInput(8);
  Expr past = isInBuffer         ? node.sizeInput(8)
              : node.hasInput(6) ? node.inputOfRank(6, 4, 4).dim(2)
                                 : 0;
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
    if (index > 0 && isInBuffer) {
      parts.push_back(appendToBuffer(node, index, x, past));
      continue;
    }
    parts.push_back(index > 0 && node.hasInput(5 + index) ? b.concat({node.input(5 + index), x}, 2)
                                                          : x);
    node.setOutput(index, parts.back());
  }
  Tensor scores = applyMasks(node, scoresOf(node, parts[0], parts[1]), node.optionalInput(4),
                             node.optionalInput(5), past);
  node.setOutput(3, scores);
  return weigh(scores, parts[2]);
}

Tensor lowerDecoderMaskedMultiHeadAttention(Node &node, Builder &b) {
  Tensors inputs = node.optionalInputs({0, 1, 2, 10, 3, 4, 5, 6, 7, 9});
  if (!node.hasInput(1)) {
    Tensor all = node.inputOfRank(0, 3, 3);
    all = b.regroup(all, 2, 3, {3, all.dim(2) / 3});
    for (int64_t index : {0, 1, 2})
      inputs[index] = pick(all, 2, index);
  }
  // The inputs and outputs that it has say the same.
  node.ignoreAttrs({"output_qk", "past_present_share_buffer"});
  return node.become("com.microsoft.MultiHeadAttention", inputs);
}

Tensor lowerEmbedLayerNormalization(Node &node, Builder &b) {
  Tensor words = node.inputOfRank(0, 2, 2);
  node.ignoreAttrs({"mask_index_type"});
  for (size_t index : {1, 7})
    if (node.hasInput(index))
      b.require(eq(node.inputOfRank(index, 2, 2).dim(0), words.dim(0)) &&
                    eq(node.input(index).dim(1), words.dim(1)),
                [] { return "its segments and its mask must have the shape of its tokens"; });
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

Tensor attendProjected(Node &node, Tensor projected, Tensor mask, Tensor past, Tensor bias) {
  Builder &b = projected.builder();
  node.requireAttr("past_present_share_buffer", 0);
  Shape widths = node.hasAttr("qkv_hidden_sizes")
                     ? Shape(llvm::ArrayRef(boundedListAttr(node, "qkv_hidden_sizes", 3, 1)))
                     : Shape(3, projected.dim(2) / 3);
  b.require(eq(widths[0] + widths[1] + widths[2], projected.dim(2)),
            [] { return "its weights must hold the query, key and value"; });
  auto part = [&](const Expr &start, const Expr &width) {
    return splitHeads(b.slice(projected, 2, start, width), node.positiveAttr("num_heads"));
  };
  Tensor q = part(0, widths[0]), k = part(widths[0], widths[1]),
         v = part(widths[0] + widths[1], widths[2]);
  Expr earlier = past ? past.dim(3) : 0;
  node.ignoreAttrs({"rotary_embedding_dim"});
  if (node.boolAttr("do_rotary", false)) {
    q = rotateFrom(node, q, earlier);
    k = rotateFrom(node, k, earlier);
  }
  if (past) {
    k = b.concat({pick(past, 0, 0), k}, 2);
    v = b.concat({pick(past, 0, 1), v}, 2);
  }
  if (node.wantsOutput(1))
    node.setOutput(1, b.concat({b.unsqueeze(k, {0}), b.unsqueeze(v, {0})}, 0));
  return weigh(applyMasks(node, scoresOf(node, q, k), mask, bias, earlier), v);
}

llvm::ArrayRef<OpLowering> attentionOps() {
  static const OpLowering rows[] = {
      {"Attention", {23, 24}, lowerOnnxAttention},
      {"com.microsoft.Attention", {1}, lowerAttention, "no shared buffer"},
      {"com.microsoft.DecoderMaskedMultiHeadAttention", {1}, lowerDecoderMaskedMultiHeadAttention},
      {"com.microsoft.EmbedLayerNormalization", {1}, lowerEmbedLayerNormalization},
      {"com.microsoft.MRotaryEmbedding", {1}, lowerMultimodalRotaryEmbedding, "no packed batches"},
      {"com.microsoft.MultiHeadAttention", {1}, lowerMultiHeadAttention},
      {"com.microsoft.RotaryEmbedding", {1}, lowerRotaryEmbedding, "no packed batches"},
  };
  return rows;
}

} // namespace onnxc::importer
