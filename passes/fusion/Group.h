// A kernel in the making: its axes, and the elements of tensors that it needs at each point.
#pragma once

#include "passes/graph/Estimates.h"
#include "passes/graph/IndexMaps.h"

#include <deque>

namespace onnxc::fusion {

using Exprs = llvm::ArrayRef<sym::Expr>;
using graph::Shape;

class Group;

/// value[index], which matters only where `mask` holds and is in bounds there.
struct Element {
  enum class Source {
    Undecided,
    Loaded,
    /// By the value's op, from `operands`.
    Computed,
    /// It is its one operand.
    Same,
    /// It is never in bounds, or a sum of nothing.
    Zero,
  };

  Group *group = nullptr;
  mlir::Value value;
  Shape index;
  sym::Cond mask;
  Source source = Source::Undecided;
  llvm::SmallVector<Element *, 2> operands;
  /// Where each operand of a pad, concat or pool is the one that counts.
  llvm::SmallVector<sym::Cond, 0> conditions;
  /// The inner axes that its op loops over, and for attention those of the scores' own sum.
  Shape loops, scoreLoops;

  /// The index after the nearest broadcast on the way here. It tells a reduction which axes walk
  /// its row already.
  Shape beforeBroadcast;
  /// An estimate of how often the whole kernel evaluates it.
  double evaluations = 0;
  /// It is evaluated within a contraction's or pool's sum.
  bool isFactor = false;
  bool isSimplified = false;

  /// Its index or mask has grown so large that no more index maps should be composed into it.
  bool isTangled() const;
};

/// An index that is data.
struct Subscript {
  Element *position;
  sym::Expr extent;
  /// Unless it is 0, the position is a scatter's offset, and the index counts rows of this length.
  /// Its last value is for the offsets that are skipped.
  sym::Expr rowLength;
};

class Group {
public:
  struct Axis {
    sym::Expr symbol, extent;
    /// It walks the main result, and is parallel unless a reduction shares it.
    bool isRoot = false;
    bool isInner = false;
  };
  struct Store {
    Element *element;
    /// Where its elements go: the element's own value, or the library call that this stands in for.
    mlir::Value target;
    /// Keeps out the points that would write an element again.
    sym::Cond once;
    /// Where a scatter's update goes.
    Element *offset = nullptr;
    /// Or else the subscript for its row.
    std::optional<sym::Expr> row;
  };

  /// The root axes walk `base`, in the order in which it is stored.
  Group(mlir::Value base, size_t position, const sym::Analyzer &facts, const Estimates &estimates);

  /// Groups run in the order of their positions.
  const size_t position;
  const mlir::Value base;
  /// The base's index, and where it is in bounds.
  Shape baseIndex;
  sym::Cond baseMask;
  /// The convolution, matmul, pool, attention, scatter or library call that the group is built
  /// around.
  mlir::Operation *anchor = nullptr;
  /// Once it has a reduction: the root axes that stay parallel.
  std::optional<sym::SymbolSet> rowAxes;
  /// Sibling matmuls loop together.
  std::optional<std::pair<Shape, Shape>> sumLoopsAndIndex;
  /// Of all the concats that it computes. Each is a test for each element.
  size_t numParts = 0;
  std::vector<Store> stores;
  std::map<std::string, Subscript, std::less<>> subscripts;
  /// Those that it computes elements of, the last first.
  llvm::SetVector<mlir::Operation *> ops;

  Element &add(Element element);
  /// Whether its code stays of a bounded size if it computes the element, too.
  bool hasRoomFor(const Element &element) const;
  /// An element that is evaluated once at each point of the root axes.
  Element &addRoot(mlir::Value value, Shape index);
  size_t size() const { return elements.size(); }
  const std::deque<Element> &allElements() const { return elements; }

  /// 0 for an extent of 1.
  sym::Expr addInnerAxis(const sym::Expr &extent);
  sym::Expr addSubscript(Element &position, const sym::Expr &extent);
  sym::Expr addRowSubscript(Element &offset, const sym::Expr &rows, const sym::Expr &rowLength);
  void makeInner(const sym::SymbolSet &names);
  llvm::ArrayRef<Axis> axes() const { return allAxes; }
  sym::SymbolSet rootAxes() const;
  /// Subscripts count as axes.
  static sym::SymbolSet axesIn(Exprs index);
  sym::Expr points(const sym::SymbolSet &names) const;

  /// Also splits an axis that the index divides evenly, so that no division is left.
  void simplify(Element &element);
  sym::Expr simplify(const sym::Expr &expr, const sym::Cond &where);
  sym::Cond simplify(const sym::Cond &cond, const sym::Cond &where = {});

  /// Whether the index meets each element of `shape` exactly once as its axes run.
  bool coversOnce(Exprs index, Exprs shape) const;
  /// Holds at one point of the root axes that the index lacks.
  sym::Cond onceFor(Exprs index) const;
  /// Whether each root axis but these has a point.
  bool runsWherever(const sym::SymbolSet &axes) const;

private:
  sym::Expr addAxis(const sym::Expr &extent, bool isRoot);
  void addRootAxes();
  const Axis *find(std::string_view name) const;
  const sym::Analyzer &factsAbout(const sym::SymbolSet &symbols);
  bool splitDividedAxis(const sym::Expr &expr);
  void split(size_t axis, const sym::Expr &outerExtent, const sym::Expr &innerExtent);

  const sym::Analyzer &facts;
  const Estimates &estimates;
  std::vector<Axis> allAxes;
  std::deque<Element> elements;
  unsigned numSymbols = 0;
  /// By the inner axes and subscripts that they know of.
  std::map<sym::SymbolSet, sym::Analyzer> analyzers;
};

} // namespace onnxc::fusion
