// Operators that rearrange or repeat all of their input.
#include "compiler/onnx/OpTable.h"

namespace onnxc::importer {

static Tensor lowerIdentity(Node &node, Builder &) { return node.input(0); }

static void requireSizes(Builder &b, llvm::ArrayRef<Expr> sizes, llvm::StringRef what) {
  for (const Expr &size : sizes)
    b.require(size >= 0, [&] {
      return fmt::format("its {} {} must not be negative", what.str(), graph::toString(sizes));
    });
}

/// The size that makes `count` elements together with `others`.
static Expr inferSize(Builder &b, const Expr &count, const Expr &others) {
  Expr size = b.facts().assuming(others >= 1).simplify(count / others);
  if (b.facts().canProveEqual(size * others, count) && b.facts().canProve(size >= 0) &&
      !others.is(0))
    return size;
  b.require(others >= 1 && eq(count % others, 0), [&] {
    return fmt::format("its {} elements must divide by {}, for the size given as -1", count,
                       others);
  });
  return count / others;
}

/// For sizes that are data, and may be 0 or -1. Choosing between their meanings in expressions
/// would burden every later proof.
static Shape resolveOnDevice(Node &node, Shape shape, bool copiesZeros) {
  Tensor x = node.input(0), given = node.inputOfRank(1, 1, 1);
  Builder &b = x.builder();
  Shape own(x.shape());
  own.resize(shape.size(), 0);
  if (copiesZeros)
    given = b.select(b.equal(given, 0), b.sizes(own, std::ssize(own), given.elementType()), given);
  Tensor others = b.reduce(Combiner::Mul, b.abs(given), {0});
  given = b.select(b.equal(given, -1), b.binary(ScalarFn::Div, x.type().getNumElements(), others),
                   given);
  for (auto [size, resolved] : llvm::zip(shape, node.flow.sizesOf(given, Sign::NotNegative)))
    size = b.facts().canProve(size > 0) ? size : resolved;
  return shape;
}

static Tensor lowerReshape(Node &node, Builder &b) {
  Tensor x = node.input(0);
  node.requireUnchangedSizes(1);
  bool isData = !node.knownSizes(1), copiesZeros = !node.boolAttr("allowzero", false);
  Shape shape = node.sizesInput(1, Sign::Any);
  if (isData && !llvm::all_of(shape, [&](const Expr &size) {
        return size.is(-1) || b.facts().canProve(size >= 0);
      }))
    return b.reshape(x, resolveOnDevice(node, shape, copiesZeros));
  if (llvm::count(shape, Expr(-1)) > 1)
    fail("the shape {} has more than one -1", graph::toString(shape));
  Expr *inferred = nullptr;
  for (auto [axis, size] : llvm::enumerate(shape)) {
    if (size.is(-1)) {
      *(inferred = &size) = 1;
    } else if (copiesZeros && size.is(0)) {
      if (axis >= x.shape().size())
        fail("a 0 copies axis {} of the shape {}, which has none", axis,
             graph::toString(x.shape()));
      size = x.shape()[axis];
    } else if (copiesZeros && axis < x.shape().size() &&
               !b.facts().assuming(eq(size, 0)).canProve(eq(x.shape()[axis], 0)) &&
               !b.facts().canProve(ne(size, 0))) {
      // A choice at run time here would make every later size one.
      b.require(size > 0, [&] {
        return fmt::format("the size {} must not be 0, which would copy an axis", size);
      });
    }
  }
  requireSizes(b, shape, "sizes");
  if (inferred)
    *inferred = inferSize(b, x.type().getNumElements(), sym::product(shape));
  return b.reshape(x, shape);
}

static Tensor lowerFlatten(Node &node, Builder &b) {
  Tensor x = node.input(0);
  int64_t axis = node.intAttr("axis", 1);
  axis = axis == x.rank() ? axis : normalizeAxis(axis, x.rank());
  return b.reshape(
      x, {sym::product(x.shape().take_front(axis)), sym::product(x.shape().drop_front(axis))});
}

static Tensor lowerSqueeze(Node &node, Builder &b) {
  Tensor x = node.input(0);
  if (std::optional<Ints> axes = node.intsAttrOrInput("axes", 13, 1); axes && !axes->empty())
    return b.squeeze(x, normalizeAxes(*axes, x.rank()));
  Ints ones;
  for (int64_t axis : llvm::seq(x.rank()))
    if (node.flow.chooseRank(eq(x.dim(axis), 1), /*isUsual=*/false))
      ones.push_back(axis);
  return b.squeeze(x, ones);
}

static Tensor lowerUnsqueeze(Node &node, Builder &b) {
  Tensor x = node.input(0);
  std::optional<Ints> axes = node.intsAttrOrInput("axes", 13, 1);
  if (!axes)
    fail("its axes are missing");
  return b.unsqueeze(x, normalizeAxes(*axes, x.rank() + std::ssize(*axes)));
}

static Tensor lowerTranspose(Node &node, Builder &b) {
  Tensor x = node.input(0);
  Ints perm = node.intsAttr("perm", Ints(llvm::reverse(axisRange(0, x.rank()))));
  checkLength("perm", perm.size(), x.rank());
  return b.transpose(x, normalizeAxes(perm, x.rank()));
}

static Tensor lowerExpand(Node &node, Builder &b) {
  Shape shape = node.sizesInput(1);
  requireSizes(b, shape, "sizes");
  return b.broadcast(node.input(0), b.broadcastShapes(node.input(0).shape(), shape));
}

static Tensor lowerTile(Node &node, Builder &b) {
  Tensor x = node.input(0);
  Shape repeats = node.sizesInput(1), spaced, repeated, merged;
  checkLength("repeats", repeats.size(), x.rank());
  requireSizes(b, repeats, "repeats");
  for (auto [count, size] : llvm::zip(repeats, x.shape())) {
    spaced.append({1, size});
    repeated.append({count, size});
    merged.push_back(count * size);
  }
  return b.reshape(b.broadcast(b.reshape(x, spaced), repeated), merged);
}

static Tensor lowerDepthToSpace(Node &node, Builder &b) {
  Tensor x = node.inputOfRank(0, 4, 4);
  Expr block = node.positiveAttr("blocksize"), channels = x.dim(1) / (block * block);
  Tensor spread =
      node.choiceAttr("mode", {"DCR", "CRD"}) == "DCR"
          ? b.transpose(b.regroup(x, 1, 2, {block, block, channels}), {0, 3, 4, 1, 5, 2})
          : b.transpose(b.regroup(x, 1, 2, {channels, block, block}), {0, 1, 4, 2, 5, 3});
  return b.reshape(spread, {x.dim(0), channels, x.dim(2) * block, x.dim(3) * block});
}

static Tensor lowerSpaceToDepth(Node &node, Builder &b) {
  Tensor x = node.inputOfRank(0, 4, 4);
  Expr block = node.positiveAttr("blocksize"), height = x.dim(2) / block, width = x.dim(3) / block;
  Tensor blocks =
      b.transpose(b.regroup(x, 2, 4, {height, block, width, block}), {0, 3, 5, 1, 2, 4});
  return b.reshape(blocks, {x.dim(0), x.dim(1) * block * block, height, width});
}

llvm::ArrayRef<OpLowering> reshapingOps() {
  static const OpLowering rows[] = {
      {"DepthToSpace", {1, 11, 13}, lowerDepthToSpace},
      {"Expand", {8, 13}, lowerExpand},
      {"Flatten", {1, 9, 11, 13, 21, 23, 24, 25}, lowerFlatten},
      {"Identity", {1, 13, 14, 16, 19, 21, 23, 24, 25}, lowerIdentity, "", true},
      {"Reshape", {5, 13, 14, 19, 21, 23, 24, 25}, lowerReshape},
      {"SpaceToDepth", {1, 13}, lowerSpaceToDepth},
      {"Squeeze", {1, 11, 13, 21, 23, 24, 25}, lowerSqueeze},
      {"Tile", {6, 13}, lowerTile},
      {"Transpose", {1, 13, 21, 23, 24, 25}, lowerTranspose},
      {"Unsqueeze", {1, 11, 13, 21, 23, 24, 25}, lowerUnsqueeze},
  };
  return rows;
}

} // namespace onnxc::importer
