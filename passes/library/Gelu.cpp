// Each value computed from x is expanded to a polynomial in x and t, where t is the one erf or tanh
// on the way. GELU is then x/2 + x*t/2, with the right polynomial inside t.
#include "passes/library/Gelu.h"

#include "passes/graph/Match.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace onnxc {
using namespace graph;

/// From the powers of x and t to their coefficient.
using Polynomial = std::map<std::pair<int, int>, double>;

static Polynomial constant(double value) { return {{{0, 0}, value}}; }

static Polynomial add(Polynomial a, const Polynomial &b) {
  for (auto [powers, coefficient] : b)
    a[powers] += coefficient;
  return a;
}

static Polynomial multiply(const Polynomial &a, const Polynomial &b) {
  Polynomial product;
  for (auto [p, c] : a)
    for (auto [q, d] : b)
      product[{p.first + q.first, p.second + q.second}] += c * d;
  return product;
}

static bool agree(const Polynomial &a, const Polynomial &b, double tolerance) {
  return llvm::equal(a, b, [&](const auto &x, const auto &y) {
    return x.first == y.first && std::abs(x.second - y.second) <= tolerance * std::abs(y.second);
  });
}

namespace {

class Expansion {
public:
  explicit Expansion(Value x) : x(x) {
    // Exporters write the constants with the digits of the model's type.
    Type element = typeOf(x).getElementType();
    tolerance = element.isBF16() ? 8e-3 : element.isF16() ? 1e-3 : 1e-6;
    known[x] = {{{1, 0}, 1}};
  }

  std::optional<Gelu> match() {
    constexpr size_t kMaxOps = 16;
    while (gelu.ops.size() < kMaxOps) {
      Operation *op = nextUser();
      std::optional<Polynomial> value = op ? expand(op) : std::nullopt;
      if (!value)
        return std::nullopt;
      gelu.ops.push_back(op);
      Value last = op->getResult(0);
      bool isGelu = agree(*value, {{{1, 0}, 0.5}, {{1, 1}, 0.5}}, 0);
      if (isGelu && typeOf(last).getElementType() == typeOf(x).getElementType())
        return nextUser() ? std::nullopt : std::optional(gelu);
      known[last] = *value;
    }
    return std::nullopt;
  }

private:
  /// The first op not yet taken that uses a known value.
  Operation *nextUser() {
    Operation *first = nullptr;
    for (Value value : known.keys())
      for (Operation *user : value.getUsers()) {
        if (llvm::is_contained(gelu.ops, user))
          continue;
        if (user->getBlock() != x.getParentBlock())
          return user;
        if (!first || user->isBeforeInBlock(first))
          first = user;
      }
    return first;
  }

  std::optional<Polynomial> expand(Operation *op) {
    SmallVector<Polynomial, 2> operands;
    for (Value operand : op->getOperands()) {
      std::optional<double> splat = splatValue(operand);
      if (!splat && !known.contains(operand))
        return std::nullopt;
      operands.push_back(splat ? constant(*splat) : known.lookup(operand));
    }
    if (op->getBlock() != x.getParentBlock() || !isa<ReshapeOp, ElementwiseOp>(op))
      return std::nullopt;
    if (isa<ReshapeOp>(op) || changesFloatType(op))
      return operands[0];
    switch (cast<ElementwiseOp>(op).getFn()) {
    case ScalarFn::Add:
      return add(operands[0], operands[1]);
    case ScalarFn::Mul:
      return multiply(operands[0], operands[1]);
    case ScalarFn::Div:
      if (std::optional<double> divisor = splatValue(op->getOperand(1)))
        return multiply(operands[0], constant(1 / *divisor));
      return std::nullopt;
    case ScalarFn::Erf:
      gelu.usesErf = true;
      return introduceT(operands[0], {{{1, 0}, 1 / std::numbers::sqrt2}});
    case ScalarFn::Tanh: {
      double root = std::sqrt(2 / std::numbers::pi);
      return introduceT(operands[0], {{{1, 0}, root}, {{3, 0}, root * 0.044715}});
    }
    default:
      return std::nullopt;
    }
  }

  std::optional<Polynomial> introduceT(const Polynomial &argument, const Polynomial &expected) {
    if (std::exchange(hasT, true) || !agree(argument, expected, tolerance))
      return std::nullopt;
    return Polynomial{{{0, 1}, 1}};
  }

  Value x;
  double tolerance;
  llvm::DenseMap<Value, Polynomial> known;
  bool hasT = false;
  Gelu gelu;
};

} // namespace

std::optional<Gelu> matchGelu(Value x) { return Expansion(x).match(); }

} // namespace onnxc
