// Einsum, as matrix products from left to right, and Det.
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Composites.h"
#include "compiler/onnx/ops/Reduction.h"

namespace onnxc::importer {
namespace {

/// A label for each axis. Those of an ellipsis are the numbers from 1 on, counted from its end.
struct Term {
  Tensor value;
  std::string labels;

  bool has(char label) const { return llvm::is_contained(labels, label); }
  const Expr &size(char label) const { return value.shape()[labels.find(label)]; }

  /// Sums over the labels that `order` lacks.
  Tensor arranged(const std::string &order) const {
    Builder &b = value.builder();
    Ints perm = llvm::map_to_vector(
        order, [&](char label) { return static_cast<int64_t>(labels.find(label)); });
    for (int64_t axis : llvm::seq(value.rank()))
      if (!llvm::is_contained(perm, axis))
        perm.push_back(axis);
    Ints summed = axisRange(std::ssize(order), value.rank());
    return b.squeeze(b.sum(b.transpose(value, perm), summed), summed);
  }

  Shape sizes(const std::string &some) const {
    return llvm::map_to_vector<4>(some, [&](char label) { return size(label); });
  }
};

std::string parseLabels(llvm::StringRef text, int64_t ellipsisLength) {
  auto [before, after] = text.split("...");
  std::string labels = (before + after).str();
  if (!llvm::all_of(labels, llvm::isAlpha))
    fail("its equation has the term {:?}, which is not letters around at most one ellipsis",
         text.str());
  for (int64_t number = 1; text.contains("...") && number <= ellipsisLength; ++number)
    labels.insert(before.size(), 1, static_cast<char>(number));
  return labels;
}

/// A label that is repeated walks a diagonal.
Term termOf(Tensor x, llvm::StringRef text) {
  std::string labels = parseLabels(text, x.rank() + 3 - std::ssize(text)), distinct;
  if (std::ssize(labels) != x.rank())
    fail("its equation's term {:?} does not fit the shape {}", text.str(),
         graph::toString(x.shape()));
  Shape shape;
  Tensors index;
  for (auto [label, size] : llvm::zip(labels, x.shape())) {
    if (!llvm::is_contained(distinct, label)) {
      distinct += label;
      shape.push_back(size);
    }
    x.builder().require(eq(size, shape[distinct.find(label)]),
                        [] { return "a diagonal must be square"; });
  }
  if (distinct == labels)
    return {x, labels};
  for (auto [label, size] : llvm::zip(labels, x.shape()))
    index.push_back(
        x.builder().positions(size, static_cast<int64_t>(distinct.find(label)), std::ssize(shape)));
  return {x.builder().gather(x, index, Ints(x.rank(), -1), shape), distinct};
}

Term multiply(const Term &left, const Term &right, const std::string &needed) {
  Builder &b = left.value.builder();
  std::string batch, rows, columns, terms;
  for (char label : left.labels)
    if (llvm::is_contained(needed, label) || right.has(label))
      (!right.has(label) ? rows : llvm::is_contained(needed, label) ? batch : terms) += label;
  llvm::copy_if(right.labels, std::back_inserter(columns),
                [&](char label) { return !left.has(label) && llvm::is_contained(needed, label); });
  Shape depth = b.broadcastShapes(left.sizes(terms), right.sizes(terms));
  int64_t first = std::ssize(batch);
  auto asMatrix = [&](const Term &term, const std::string &own) {
    Shape shape = term.sizes(batch + own);
    shape.append(depth);
    Tensor x = b.broadcast(term.arranged(batch + own + terms), shape);
    return b.regroup(x, first, x.rank(), {sym::product(term.sizes(own)), sym::product(depth)});
  };
  Shape own = left.sizes(rows);
  own.append(right.sizes(columns));
  return {b.regroup(b.matmul(asMatrix(left, rows),
                             b.swapAxes(asMatrix(right, columns), first, first + 1)),
                    first, first + 2, own),
          batch + rows + columns};
}

Tensor lowerEinsum(Node &node, Builder &) {
  std::string equation = node.stringAttr("equation"), all;
  std::erase(equation, ' ');
  auto [sources, target] = llvm::StringRef(equation).split("->");
  std::vector<Term> terms;
  std::string implied;
  for (llvm::StringRef text : llvm::split(sources, ','))
    all += terms.emplace_back(termOf(node.input(terms.size()), text)).labels;
  checkLength("its equation's left side", terms.size(), node.numInputs());
  llvm::copy_if(sources, std::back_inserter(implied), [&, left = sources](char label) {
    return llvm::isAlpha(label) && left.count(label) == 1;
  });
  llvm::sort(implied);
  char ellipsis = 0;
  for (char label : all)
    ellipsis = llvm::isAlpha(label) ? ellipsis : std::max(ellipsis, label);
  std::string result = parseLabels(
      llvm::StringRef(equation).contains("->") ? target.str() : "..." + implied, ellipsis);
  if (!llvm::all_of(result, [&](char label) {
        return llvm::is_contained(all, label) && llvm::count(result, label) == 1;
      }))
    fail("its equation's result {:?} repeats a letter, or has one that no input has", target.str());

  Term product = terms.front();
  for (size_t next = 1; next < terms.size(); ++next) {
    std::string needed = result;
    for (const Term &later : llvm::drop_begin(terms, next + 1))
      needed += later.labels;
    product = multiply(product, terms[next], needed);
  }
  return product.arranged(result);
}

/// Gaussian elimination with partial pivoting, a column in each round.
Tensor lowerDet(Node &node, Builder &b) {
  Tensor x = b.atLeastF32(node.inputOfRank(0, 2));
  int64_t rows = x.rank() - 2, columns = rows + 1;
  b.require(eq(x.dim(-1), x.dim(-2)), [] { return "its matrices must be square"; });
  Tensor row = b.positions(x.dim(-1), rows, x.rank()),
         one = b.broadcast(b.scalar(1, x.elementType()), x.shape().drop_back(2));
  Tensors results = node.flow.loop(
      x.dim(-1), {}, {x, one}, [&](const Expr &step, llvm::ArrayRef<Tensor> carried) {
        Tensor best = positionOfExtreme(
            Combiner::Max, b.select(row >= step, b.abs(b.slice(carried[0], columns, step, 1)), -1),
            rows, /*last=*/false);
        Tensor a = takeAlong(
            carried[0], b.select(b.equal(row, step), best, b.select(b.equal(row, best), step, row)),
            rows);
        Tensor pivotRow = b.slice(a, rows, step, 1), pivot = b.slice(pivotRow, columns, step, 1);
        Tensor factors =
            b.select((row > step) & ~b.equal(pivot, 0), b.slice(a, columns, step, 1) / pivot, 0);
        return FlowBuilder::Round{
            {a - factors * pivotRow,
             carried[1] *
                 b.squeeze(b.select(b.equal(best, step), pivot, -pivot), {rows, columns})}};
      });
  return b.convert(results[1], node.input(0).elementType());
}

} // namespace

llvm::ArrayRef<OpLowering> einsumOps() {
  static const OpLowering rows[] = {
      {"Det", {11, 22}, lowerDet},
      {"Einsum", {12}, lowerEinsum},
  };
  return rows;
}

} // namespace onnxc::importer
