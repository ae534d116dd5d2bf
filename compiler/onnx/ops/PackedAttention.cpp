// ONNX Runtime's packing mode, in which an encoder holds only the tokens that are no padding.
// Attention puts the padding back for itself.
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Composites.h"

namespace onnxc::importer {
namespace {

/// Where each packed token lies among the padded ones.
Tensor placesOf(Node &node, Tensor offsets, const Expr &tokens) {
  Builder &b = offsets.builder();
  Expr room = offsets.type().getNumElements();
  b.require(tokens <= room, [] { return "its token_offset must cover its tokens"; });
  Tensor places = asInt64(b.slice(flatten(offsets), 0, 0, tokens));
  return orElse(node.checks.inRange(places, 0, room - 1, room,
                                    "the token offset {value} must be one of the {size} places"),
                places, 0);
}

/// [token, ...] -> [batch, position, ...], with zeros for the padding.
Tensor restore(Node &node, Tensor x, Tensor offsets) {
  Builder &b = x.builder();
  Expr tokens = x.dim(0);
  Tensor places = placesOf(node, offsets, tokens);
  Tensor sources = b.scatter(
      Combiner::Min, b.broadcast(b.materialize(tokens, places.elementType()), offsets.shape()),
      places, b.iota(tokens));
  Shape high(x.rank(), 0);
  high[0] = 1;
  return b.take(b.padWithZeros(x, Shape(x.rank(), 0), high), sources, 0);
}

Tensor lowerRestorePadding(Node &node, Builder &) {
  return restore(node, node.inputOfRank(0, 2, 2), node.inputOfRank(1, 2, 2));
}

Tensor lowerRemovePadding(Node &node, Builder &b) {
  Tensor x = node.inputOfRank(0, 3, 3);
  Expr batch = x.dim(0), length = x.dim(1);
  Tensor counts = b.reshape(asInt64(node.input(1)), {batch, 1});
  counts = orElse(node.checks.lengths(counts, length), counts, 0);
  Tensor before = scan(Combiner::Add, counts, 0, /*exclusive=*/true), total = b.sum(counts, {0});
  // The offsets of the tokens come first, and then those of the padding.
  Tensor position = b.iota(length), place = b.positions(batch, 0, 2) * length + position;
  Tensor offsets = b.scatter(
      Combiner::Max, b.broadcast(b.scalar(0, place.elementType()), place.shape()),
      b.select(position < counts, before + position, total + place - before - counts), place);
  mlir::Type i32 = b.ops().getI32Type();
  node.setOutput(1, b.cast(offsets, i32));
  node.setOutput(2, b.cast(flatten(b.concat({before, total}, 0)), i32));
  node.setOutput(3, b.cast(flatten(b.reduce(Combiner::Max, counts, {0})), i32));
  Expr tokens = node.flow.sizesOf(flatten(total), Sign::NotNegative).front();
  return b.take(b.regroup(x, 0, 2, batch * length), placesOf(node, offsets, tokens), 0);
}

/// Runs the operator for padded tokens. Its mask is its input `maskIndex`.
Tensor attendPadded(Node &node, llvm::StringRef op, Tensors inputs, size_t maskIndex,
                    Tensor offsets, Tensor ends) {
  Builder &b = offsets.builder();
  Expr batch = offsets.dim(0);
  ends = b.reshape(ends, batch + 1);
  inputs[maskIndex] = b.slice(ends, 0, 1, batch) - b.slice(ends, 0, 0, batch);
  Tensor y = node.become(op, inputs);
  return b.take(b.regroup(y, 0, 2, y.dim(0) * y.dim(1)),
                placesOf(node, offsets, node.input(0).dim(0)), 0);
}

Tensor lowerPackedAttention(Node &node, Builder &) {
  Tensor offsets = node.inputOfRank(3, 2, 2);
  return attendPadded(node, "com.microsoft.Attention",
                      {restore(node, node.inputOfRank(0, 2, 2), offsets),
                       node.input(1),
                       node.optionalInput(2),
                       {},
                       {},
                       node.optionalInput(5)},
                      3, offsets, node.input(4));
}

Tensor lowerPackedMultiHeadAttention(Node &node, Builder &) {
  Tensor offsets = node.inputOfRank(4, 2, 2);
  Tensors inputs = node.optionalInputs({0, 1, 2, 3, 4, 6});
  for (size_t index : {0, 1, 2})
    if (index == 0 || inputs[index])
      inputs[index] = restore(node, node.inputOfRank(index, 2, 4), offsets);
  return attendPadded(node, "com.microsoft.MultiHeadAttention", inputs, 4, offsets, node.input(5));
}

} // namespace

llvm::ArrayRef<OpLowering> packedAttentionOps() {
  static const OpLowering rows[] = {
      {"com.microsoft.PackedAttention", {1}, lowerPackedAttention},
      {"com.microsoft.PackedMultiHeadAttention", {1}, lowerPackedMultiHeadAttention},
      {"com.microsoft.RemovePadding", {1}, lowerRemovePadding},
      {"com.microsoft.RestorePadding", {1}, lowerRestorePadding},
  };
  return rows;
}

} // namespace onnxc::importer
