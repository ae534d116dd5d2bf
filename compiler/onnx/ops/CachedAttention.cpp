// Attention that writes its keys and values into a cache, at a place of each sequence's own.
#include "compiler/onnx/Codes.h"
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/State.h"
#include "compiler/onnx/ops/Composites.h"
#include "compiler/onnx/ops/Heads.h"
#include "compiler/onnx/ops/Quantization.h"

namespace onnxc::importer {
namespace {

/// The new queries, keys and values, from three inputs of rank 3 or from the first alone.
struct Projections {
  /// The inputs `gains` and the next may scale a norm of each query and key head.
  Projections(Node &node, llvm::function_ref<Tensor(size_t)> input, size_t gains) {
    Builder &b = node.input(0).builder();
    int64_t heads = node.positiveAttr("num_heads"), keyHeads = node.positiveAttr("kv_num_heads");
    q = splitHeads(input(0), node.hasInput(1) ? Expr(heads) : Expr(keyHeads) * 2 + heads);
    k = node.hasInput(1) ? splitHeads(input(1), keyHeads) : b.slice(q, 1, heads, keyHeads);
    v = node.hasInput(1) ? splitHeads(input(2), keyHeads)
                         : b.slice(q, 1, Expr(heads) + keyHeads, keyHeads);
    q = b.slice(q, 1, 0, heads);
    Attributes epsilon = {{"epsilon", node.floatAttr("qk_norm_epsilon", 1e-6F)}};
    if (node.hasInput(gains)) {
      q = node.apply("RMSNormalization", {q, node.input(gains)}, epsilon);
      k = node.apply("RMSNormalization", {k, node.input(gains + 1)}, epsilon);
    }
  }

  /// By the inputs `tables` and the next, if the node asks for it.
  void rotateTo(Node &node, llvm::function_ref<Tensor()> positions, size_t tables) {
    bool isInterleaved = node.boolAttr("rotary_interleaved", false);
    if (!node.boolAttr("do_rotary", false))
      return;
    Tensor turns = positions(), cosines = node.inputOfRank(tables, 2, 2);
    for (Tensor *x : {&q, &k})
      *x = rotate(node, *x, turns, cosines, node.inputOfRank(tables + 1, 2, 2), isInterleaved,
                  cosines.dim(1));
  }

  Tensor q, k, v;
};

/// How a cache holds keys or values: as they are, or as symmetric codes. A uint8 holds two of 4
/// bits.
class CacheFormat {
public:
  /// `x` is what goes into the cache, as [batch, head, position, width].
  CacheFormat(Node &node, llvm::StringRef granularity, Tensor x, size_t cache, size_t scales)
      : flow(node.flow), element(x.elementType()),
        type(flow.typeOf(node.hasInput(cache) ? node.input(cache) : x)) {
    if (node.choiceAttr(granularity, {"NONE", "PER_TENSOR", "PER_CHANNEL"}) == "NONE")
      return;
    if (!llvm::is_contained({DataType::Int8, DataType::UInt8, DataType::Float8E4M3FN}, type))
      fail("a quantized cache cannot be of type {}", nameOf(type));
    scale = asFloat32(node.input(scales));
    scale = x.builder().reshape(
        scale, scale.type().getNumElements().is(1) ? Shape() : Shape{x.dim(1), 1, x.dim(3)});
  }

  Tensor store(Tensor x) const {
    if (!scale)
      return x;
    Builder &b = x.builder();
    Tensor quotient = asFloat32(x) / scale;
    if (type == DataType::Float8E4M3FN)
      return castTo(quotient, type, flow);
    if (type == DataType::Int8)
      return toInteger(quotient, {}, type, flow);
    Tensor codes =
        toInteger(quotient, b.scalar(kNibbleZero, quotient.elementType()), DataType::UInt4, flow);
    Shape shape(x.shape());
    shape.back() = shape.back() / 2;
    return b.reshape(pack(codes, DataType::UInt4), shape);
  }

  /// The last three axes are [head, position, width].
  Tensor load(Tensor codes) const {
    if (!scale)
      return codes;
    Tensor values = type == DataType::UInt8 ? asFloat32(unpackBits(codes, 4)) - kNibbleZero
                                            : asFloat32(decode(typed(codes), flow));
    return codes.builder().convert(values * scale, element);
  }

  Tensor typed(Tensor codes) const { return isCoded(type) ? flow.retype(codes, type) : codes; }

private:
  static constexpr int kNibbleZero = 8;

  FlowBuilder &flow;
  mlir::Type element;
  DataType type;
  Tensor scale;
};

Tensor capped(Node &node, Tensor scores) {
  float cap = node.floatAttr("softcap", 0);
  return cap != 0 ? scores.builder().tanh(scores / cap) * cap : scores;
}

/// With no mask yet.
graph::Scoring scoringOf(Node &node, const Expr &width) {
  double scale = scaleOf(node, width);
  float cap = std::abs(node.floatAttr("softcap", 0));
  return {.scale = static_cast<float>(cap != 0 ? scale / cap : scale), .cap = cap};
}

/// A softmax along the last axis. A sink, which may be null, is one more score that has no value.
Tensor weightsOf(Tensor scores, Tensor sink) {
  Builder &b = scores.builder();
  int64_t last = scores.rank() - 1;
  if (!sink)
    return b.softmax(scores, last);
  Tensor wide = asFloat32(scores), top = b.max(b.reduce(Combiner::Max, wide, last), sink);
  Tensor powers = b.exp(wide - top);
  return b.convert(powers / (b.sum(powers, last) + b.exp(sink - top)), scores.elementType());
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

/// The GenAI builder leaves even the heads' width dynamic.
void requireCacheShape(Tensor cache, const Shape &shape) {
  for (auto [size, wanted] : llvm::zip(cache.shape(), shape))
    cache.builder().require(eq(size, wanted), [&] {
      return fmt::format("its cache {} must have the shape {}", graph::toString(cache.shape()),
                         graph::toString(shape));
    });
}

class GroupQueryAttention {
public:
  GroupQueryAttention(Node &node, Builder &b)
      : node(node), b(b),
        in(
            node, [&](size_t index) { return node.inputOfRank(index, 3, 3); }, 14),
        window(node.intAttr("local_window_size", -1)), stage(node.intAttr("qk_output", 0)),
        slides(node.boolAttr("sliding_window_cache", false)),
        isInPlace(!slides && node.hasInput(3) && node.hasInput(4) && isState(node.input(3)) &&
                  isState(node.input(4))),
        fresh(in.q.dim(2)), held(node.hasInput(3) ? node.inputOfRank(3, 4, 4).dim(2) : 0) {}

  Tensor lower() {
    locate();
    if (slides)
      slide();
    room = b.facts().simplify(slides ? held + fresh : isInPlace ? held : max(total, held));
    checkLengths();
    // The cache's type says how wide its codes are.
    node.ignoreAttrs({"kv_cache_bit_width"});
    Tensor k = append(0, in.k, "k_quant_type", {}), v = append(1, in.v, "v_quant_type", valid);
    Tensor y = attend(k, v);
    y = mergeHeads(isInPlace ? orPoison(valid, y) : y);
    // The window of a query in the padding may hold no key.
    return window < 0 ? y : b.select(b.unsqueeze(positions - window + 1 < lengths, {2}), y, 0);
  }

private:
  /// Each entry of the batch has a past of its own length. A first prompt is padded at its end.
  void locate() {
    if (isInPlace)
      for (Tensor x : {in.k, in.v})
        b.require(eq(x.dim(0), in.q.dim(0)) && eq(x.dim(2), fresh),
                  [] { return "it must have a key and a value for each query"; });
    total = isInPlace && !node.hasInput(9) && stage == 0 ? held : node.sizeInput(6);
    lengths = b.reshape(asInt64(node.input(5)), {in.q.dim(0), 1}) + 1;
    past = b.max(lengths - fresh, 0);
    positions = past + b.iota(fresh);
    auto turns = [&] {
      return node.hasInput(9) ? givenPositions(node.inputOfRank(9, 2, 2), in.q, total) : positions;
    };
    in.rotateTo(node, turns, 7);
  }

  /// A sliding cache counts from the first position that it holds. When it is full, it drops all
  /// that the next query cannot see.
  void slide() {
    b.require(sym::Cond::constant(window > 0) && window <= held,
              [] { return "its sliding cache must hold its local_window_size"; });
    Expr stride = held - window + 1;
    auto droppedAt = [&](Tensor length) {
      return (b.max(length - held, 0) + (stride - 1)) / stride * stride;
    };
    Tensor dropped = droppedAt(past);
    shift = b.unsqueeze(droppedAt(lengths) - dropped, {2, 3});
    for (Tensor *x : {&lengths, &past, &positions})
      *x = *x - dropped;
  }

  /// After a first prompt, an entry is its past, which the cache must hold, and all that is new.
  void checkLengths() {
    llvm::StringLiteral misfit =
        "the sequence length {value}, which is seqlens_k + 1, does not fit "
        "its queries, its past and its cache of {size}";
    if (!isInPlace) {
      valid = node.checks.inRange(lengths, sym::select(eq(total, fresh), 1, fresh),
                                  min(room, held + fresh), room, misfit);
      return;
    }
    b.require(fresh <= held,
              [] { return "its cache must come at its full length, to be updated in place"; });
    Tensor longest = b.reshape(asInt64(node.input(6)), {}), isFirst = b.equal(longest, fresh);
    valid = node.checks.that(((isFirst & (lengths >= 1)) | (lengths >= fresh)) &
                                 (lengths <= b.min(longest, held)),
                             lengths, misfit, room);
  }

  /// Sets the output for the keys or the values, and gives all that the queries may see of them.
  Tensor append(size_t number, Tensor x, llvm::StringRef granularity, Tensor isValid) {
    CacheFormat format(node, granularity, x, 3 + number, 12 + number);
    Tensor rows = format.store(x), cache;
    Shape shape = {rows.dim(0), rows.dim(1), held, rows.dim(3)};
    if (node.hasInput(3 + number))
      requireCacheShape(cache = node.inputOfRank(3 + number, 4, 4), shape);
    if (isInPlace) {
      cache = overwriteInPlace(cache,
                               {b.positions(shape[0], 0, 4), b.positions(shape[1], 1, 4),
                                b.unsqueeze(positions, {1, 3}), b.iota(shape[3])},
                               rows, b.unsqueeze(lengths <= held, {2, 3}));
      node.setOutput(1 + number, format.typed(markRowUpdates(cache, 2)));
      return format.load(b.reshape(cache, shape));
    }
    Tensor all = copyWith(cache, rows);
    bool holdsFloats = all.isFloat();
    all = holdsFloats ? orPoison(isValid, all) : all;
    Tensor kept = all;
    if (slides) {
      Tensor from = shift + b.positions(held, 2, 4);
      kept = b.select(from < room, takeAlong(all, from, 2), 0);
    }
    node.setOutput(1 + number, format.typed(kept));
    return holdsFloats ? all : orPoison(isValid, format.load(all));
  }

  /// Each entry's past from `cache`, which may be null, then its new rows, then zeros.
  Tensor copyWith(Tensor cache, Tensor rows) {
    Tensor place = b.positions(room, 2, 4) - b.unsqueeze(past, {2, 3});
    Tensor all = b.select((place >= 0) & (place < fresh), takeAlong(rows, place, 2), 0);
    return cache ? b.select(place < 0, b.padWithZeros(cache, Shape(4, 0), {0, 0, room - held, 0}),
                            all)
                 : all;
  }

  /// Whether a query sees a key that is held; or null if it sees all.
  Tensor findNear() {
    Tensor behind = b.unsqueeze(positions, {1, 3}) - b.iota(room), isNear;
    // One query comes after all the keys that are held, also where only a variant knows of it.
    if (node.boolAttr("causal", true) && !fresh.is(1)) {
      isNear = behind >= 0;
      if (isInPlace && !fresh.constant())
        isNear = isNear | (b.materialize(fresh, behind.elementType()) <= 1);
    }
    return window < 0 ? isNear : both(isNear, behind < window);
  }

  Tensor attend(Tensor k, Tensor v) {
    Tensor bias, isNear = findNear();
    if (node.hasInput(10)) {
      if (slides)
        fail("an attention_bias is not supported with a sliding cache");
      bias = b.padWithZeros(node.inputOfRank(10, 4, 4), Shape(4, 0),
                            {0, 0, 0, room - node.input(10).dim(3)});
    }
    bool isSmooth = node.intAttr("smooth_softmax", -1) > 0;
    Tensor sink = node.hasInput(11) ? b.reshape(asFloat32(node.input(11)), {in.q.dim(1), 1, 1})
                  : isSmooth        ? b.scalar(0, b.ops().getF32Type())
                                    : Tensor();
    if (stage != 0 || (!isInPlace && !sink))
      return attendByScores(k, v, bias, isNear, sink);
    graph::Scoring scoring = scoringOf(node, in.q.dim(3));
    scoring.bias = bias, scoring.mask = isNear, scoring.sink = sink;
    if (isNear)
      scoring.bias = keepOnly(bias ? bias : b.scalar(0, in.q.elementType()), isNear);
    scoring.lengths = b.unsqueeze(b.clamp(lengths, 0, k.dim(2)), {2, 3});
    requireHeadGroups(in.q.dim(1), k);
    return b.attention(in.q, k, v, scoring);
  }

  Tensor attendByScores(Tensor k, Tensor v, Tensor bias, Tensor isNear, Tensor sink) {
    Tensor scores = capped(node, scoresOf(node, in.q, k));
    scores = bias ? scores + bias : scores;
    Tensor isOpen = both(isNear, b.iota(room) < b.unsqueeze(lengths, {2, 3}));
    Tensor weights = weightsOf(keepOnly(scores, isOpen), sink);
    if (stage != 0)
      node.setOutput(
          3, b.slice(stage == 1 ? b.select(isOpen, scores, 0) : weights, 3, 0, min(total, room)));
    // The rest of the caller's buffer may hold anything.
    if (isInPlace)
      v = b.select(b.positions(room, 2, 4) < b.unsqueeze(lengths, {2, 3}), v, 0);
    return b.matmul(weights, repeatHeads(v, scores.dim(1)));
  }

  Node &node;
  Builder &b;
  Projections in;
  const int64_t window, stage;
  /// As in ONNX Runtime, a cache that is updated in place comes at its full length. Then no size
  /// depends on the total, and the CPU need not know it.
  const bool slides, isInPlace;
  /// The new positions, and those of the cache as it comes.
  const Expr fresh, held;
  /// The longest entry, and the keys that the queries meet.
  Expr total, room;
  /// [batch, 1], but `positions` is [batch, query].
  Tensor lengths, past, positions, valid;
  Tensor shift;
};

Tensor lowerGroupQueryAttention(Node &node, Builder &b) {
  node.refuseInputsFrom(16);
  return GroupQueryAttention(node, b).lower();
}

/// Where each of the packed tokens stands.
struct Pages {
  Pages(Node &node, const Expr &tokens, const Expr &numBlocks, const Expr &blockSize) {
    Builder &b = node.input(0).builder();
    Tensor table = asInt64(node.inputOfRank(7, 2, 2));
    Expr batch = table.dim(0), room = table.dim(1) * blockSize;
    Tensor starts = b.reshape(asInt64(node.input(5)), batch + 1), token = b.positions(tokens, 0, 2);
    Tensor sequence = b.sum(asInt64(b.slice(starts, 0, 1, batch) <= token), {1});
    valid = node.checks.that(sequence < batch, token,
                             "the token {value} lies past its cumulative_sequence_length");
    Tensor start = b.take(starts, sequence, 0), end = b.take(starts, sequence + 1, 0),
           past = b.take(b.reshape(asInt64(node.input(6)), batch), sequence, 0);
    valid = both(
        valid,
        node.checks.that((start >= 0) & (start <= token) & (end > token) & (end <= tokens), token,
                         "its cumulative_sequence_length must rise from 0 to its {size} tokens, "
                         "and does not at the token {value}",
                         tokens));
    valid = both(valid, node.checks.that(past >= 0, past,
                                         "the length {value} in its past_seqlens is negative"));
    // So that the rotary tables report no fault of their own.
    positions = orElse(valid, past - start + token, 0);
    lengths = past - start + end;
    valid = both(valid, node.checks.that(lengths <= room, lengths,
                                         "the sequence length {value} does not fit the {size} "
                                         "positions of its block_table",
                                         room));
    auto slotsOf = [&](Tensor at) {
      return b.gather(table, {sequence, at / blockSize}, {-1, -1}, {tokens, at.dim(1)}) *
                 blockSize +
             b.binary(ScalarFn::Mod, at, blockSize);
    };
    keys = b.positions(room, 1, 2);
    ownSlots = slotsOf(positions);
    slots = slotsOf(keys);
    Tensor blocks = b.take(table, flatten(sequence), 0);
    Tensor isInCache = node.checks.that(
        (b.positions(table.dim(1), 1, 2) * blockSize >= lengths) |
            ((blocks >= 0) & (blocks < numBlocks)),
        blocks, "the block {value} must be one of the {size} in its cache", numBlocks);
    valid = both(valid, isInCache ? b.reduce(Combiner::Min, isInCache, {1}) : isInCache);
  }

  /// [token, 1]. A slot is a block's number times its size, plus a position within it.
  Tensor positions, lengths, ownSlots, valid;
  /// [1, key] and [token, key]
  Tensor keys, slots;
};

/// Kernels gather the keys as they read them, so that no token's keys are ever copied.
Tensor lowerPagedAttention(Node &node, Builder &b) {
  // Input 16 has bounds that only size a launch.
  node.refuseInputsFrom(17);
  node.requireAttr("kv_cache_layout", "SEPARATE");
  node.requireAttr("rotary_offset", 0);
  node.requireAttr("v_head_size", 0);
  for (llvm::StringRef name : {"k_cache_dtype", "v_cache_dtype"})
    node.choiceAttr(name, {"", "float16", "bfloat16", "int8", "float8e4m3fn"});
  // Each token is an entry of the batch, with one position.
  Projections in(
      node, [&](size_t index) { return b.unsqueeze(node.inputOfRank(index, 2, 2), {1}); }, 12);
  Expr tokens = in.q.dim(0), heads = in.q.dim(1), keyHeads = in.k.dim(1),
       numBlocks = node.inputOfRank(3, 4, 4).dim(0), blockSize = node.input(3).dim(1);
  Pages pages(node, tokens, numBlocks, blockSize);
  in.rotateTo(node, [&] { return pages.positions; }, 8);

  Tensor written =
      node.hasInput(10) ? b.reshape(asInt64(node.input(10)), {tokens, 1}) : pages.ownSlots;
  Tensor writers = lastWriters({numBlocks * blockSize, 1, 1}, orElse(pages.valid, written, -1),
                               b.positions(tokens, 0, 2));
  // Gives [token, key head, key, width].
  auto append = [&](size_t number, Tensor x, llvm::StringRef granularity) {
    CacheFormat format(node, granularity, x, 3 + number, 14 + number);
    Tensor cache = node.inputOfRank(3 + number, 4, 4);
    if (node.flow.typeOf(cache) == DataType::UInt8)
      fail("a cache of 4 bits is not supported");
    Tensor rows = b.squeeze(format.store(x), {2});
    Shape slots = {numBlocks * blockSize, keyHeads, x.dim(3)};
    Tensor all;
    if (isState(cache)) {
      Tensor slot = b.unsqueeze(written, {2});
      // A block table gives each token a slot of its own.
      Tensor isWritten = node.hasInput(10)
                             ? b.equal(takeAlong(writers, slot, 0), b.positions(tokens, 0, 3))
                         : pages.valid ? b.unsqueeze(pages.valid, {2})
                                       : Tensor();
      Tensor offsets =
          (slot * keyHeads + b.positions(keyHeads, 1, 3)) * x.dim(3) + b.iota(x.dim(3));
      all = b.scatter(cache, b.select(both(isWritten, slot >= 0), offsets, -1),
                      b.unsqueeze(rows, {0}));
      all = b.reshape(markRowUpdates(all, {0, 1}), slots);
    } else {
      all = b.select(writers < 0, b.reshape(cache, slots),
                     takeAlong(b.padWithZeros(rows, Shape(3, 0), {1, 0, 0}), writers, 0));
    }
    node.setOutput(1 + number, format.typed(b.reshape(all, cache.shape())));
    return format.load(b.swapAxes(b.take(all, pages.slots, 0), 1, 2));
  };
  Tensor k = append(0, in.k, "k_quant_type"), v = append(1, in.v, "v_quant_type");

  Tensor ends = node.boolAttr("is_causal", true) ? pages.positions + 1 : pages.lengths, isNear;
  if (int64_t window = node.intAttr("local_window_size", -1); window >= 0)
    isNear = pages.positions - pages.keys < window;
  graph::Scoring scoring = scoringOf(node, in.q.dim(3));
  if (isNear) {
    scoring.mask = isNear = b.unsqueeze(isNear, {1, 2});
    scoring.bias = keepOnly(b.scalar(0, in.q.elementType()), isNear);
  }
  if (node.hasInput(11))
    scoring.sink = b.reshape(asFloat32(node.input(11)), {heads, 1, 1});
  scoring.lengths = b.unsqueeze(b.clamp(ends, 0, k.dim(2)), {2, 3});
  requireHeadGroups(heads, k);
  Tensor y = b.reshape(b.attention(in.q, k, v, scoring), {tokens, heads * v.dim(-1)});
  return b.convert(orPoison(pages.valid, y), in.q.elementType());
}

} // namespace

llvm::ArrayRef<OpLowering> cachedAttentionOps() {
  static const OpLowering rows[] = {
      {"com.microsoft.GroupQueryAttention", {1}, lowerGroupQueryAttention},
      {"com.microsoft.PagedAttention", {1}, lowerPagedAttention, "no latent or 4-bit cache"},
  };
  return rows;
}

} // namespace onnxc::importer
