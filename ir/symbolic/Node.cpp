// Storage, order and traversal of expressions and conditions.
#include "ir/symbolic/Node.h"

#include <algorithm>
#include <cassert>
#include <numeric>

namespace onnxc::sym {

using Kind = Expr::Kind;

Wide floorDiv(Wide a, Wide b) {
  if (b == 0)
    return 0;
  Wide quotient = a / b;
  return quotient * b != a && (a < 0) != (b < 0) ? quotient - 1 : quotient;
}

Wide gcd(Wide a, Wide b) {
  a = magnitude(a);
  b = magnitude(b);
  if (fits(a) && fits(b))
    return std::gcd(static_cast<int64_t>(a), static_cast<int64_t>(b));
  return b == 0 ? a : gcd(b, a % b);
}

static size_t mix(size_t seed, size_t value) {
  seed = (seed ^ value) * 0x9e3779b97f4a7c15;
  return seed ^ (seed >> 29);
}

static uint64_t symbolBit(std::string_view name) {
  return uint64_t{1} << std::hash<std::string_view>()(name) % 64;
}

static int64_t ownWeight(Kind kind) {
  switch (kind) {
  case Kind::FloorDiv:
  case Kind::Mod:
    return 16;
  case Kind::Min:
  case Kind::Max:
  case Kind::Select:
    return 4;
  default:
    return 1;
  }
}

static std::shared_ptr<Node> makeNode(size_t seed, std::vector<Expr> operands,
                                      std::vector<Cond> conditions) {
  constexpr int64_t kMaxWeight = int64_t{1} << 60;
  auto node = std::make_shared<Node>();
  node->hash = mix(1, seed);
  auto absorb = [&](const auto &part) {
    node->hash = mix(node->hash, part.hash());
    if (const Node *child = Node::of(part)) {
      node->kinds |= child->kinds;
      node->symbolBits |= child->symbolBits;
      node->weight = std::min(node->weight + child->weight, kMaxWeight);
    }
  };
  std::ranges::for_each(operands, absorb);
  std::ranges::for_each(conditions, absorb);
  node->operands = std::move(operands);
  node->conditions = std::move(conditions);
  return node;
}

Expr Node::make(Kind kind, std::vector<Expr> operands, std::vector<Cond> conditions) {
  auto node = makeNode(static_cast<size_t>(kind), std::move(operands), std::move(conditions));
  node->kind = kind;
  node->kinds |= 1U << static_cast<int>(kind);
  node->weight += ownWeight(kind);
  const std::vector<Expr> &all = node->operands;
  if (kind == Kind::Product && all.back().constant())
    node->monomial = all.size() == 2 ? all[0] : make(kind, {all.begin(), all.end() - 1});
  Expr result;
  result.node = std::move(node);
  return result;
}

Cond Node::make(Cond::Kind kind, std::vector<Expr> operands, std::vector<Cond> conditions) {
  auto node = makeNode(100 + static_cast<size_t>(kind), std::move(operands), std::move(conditions));
  node->condKind = kind;
  Cond result;
  result.node = std::move(node);
  return result;
}

Expr Node::makeSymbol(std::string_view name) {
  auto node = makeNode(std::hash<std::string_view>()(name), {}, {});
  node->kind = Kind::Symbol;
  node->kinds = 1U << static_cast<int>(Kind::Symbol);
  node->symbolBits = symbolBit(name);
  node->weight = 1;
  node->name = name;
  Expr result;
  result.node = std::move(node);
  return result;
}

Expr overflow() {
  static const Expr result = Node::make(Kind::Overflow, {});
  return result;
}

Expr fromWide(Wide value) { return fits(value) ? Expr(static_cast<int64_t>(value)) : overflow(); }

//===- Order ----------------------------------------------------------------------------------===//

template <typename T>
static int compareValues(T a, T b) {
  return (a > b) - (a < b);
}

template <typename T>
static int compareLists(std::span<const T> a, std::span<const T> b) {
  for (size_t i = 0; i < a.size() && i < b.size(); ++i)
    if (int order = compare(a[i], b[i]))
      return order;
  return compareValues(a.size(), b.size());
}

static int compareParts(const Node &a, const Node &b) {
  if (int order = compareLists<Expr>(a.operands, b.operands))
    return order;
  return compareLists<Cond>(a.conditions, b.conditions);
}

int compare(const Expr &a, const Expr &b) {
  const Node *x = Node::of(a), *y = Node::of(b);
  if (!x && !y)
    return compareValues(*a.constant(), *b.constant());
  if (!x || !y)
    return x ? -1 : 1;
  if (x == y)
    return 0;
  // A product sorts by its factors, among the atoms: a*z, b, b*c.
  auto factors = [](const Expr &e) {
    return e.kind() == Kind::Product ? e.operands() : std::span(&e, 1);
  };
  if (x->kind == Kind::Product || y->kind == Kind::Product)
    return compareLists(factors(a), factors(b));
  if (x->kind != y->kind)
    return compareValues(x->kind, y->kind);
  return x->kind == Kind::Symbol ? x->name.compare(y->name) : compareParts(*x, *y);
}

int compare(const Cond &a, const Cond &b) {
  if (Node::of(a) == Node::of(b))
    return 0;
  if (a.kind() != b.kind())
    return compareValues(a.kind(), b.kind());
  return compareParts(*Node::of(a), *Node::of(b));
}

//===- Traversal ------------------------------------------------------------------------------===//

static bool usesSymbol(const Node *node, std::string_view symbol, uint64_t bit) {
  if (!node || !(node->symbolBits & bit))
    return false;
  if (node->kind == Kind::Symbol)
    return node->name == symbol;
  auto uses = [&](const auto &part) { return usesSymbol(Node::of(part), symbol, bit); };
  return std::ranges::any_of(node->operands, uses) || std::ranges::any_of(node->conditions, uses);
}

static void collectSymbols(const Node *node, SymbolSet &symbols) {
  if (!node)
    return;
  if (node->kind == Kind::Symbol)
    symbols.insert(node->name);
  for (const Expr &operand : node->operands)
    collectSymbols(Node::of(operand), symbols);
  for (const Cond &condition : node->conditions)
    collectSymbols(Node::of(condition), symbols);
}

Expr::Expr(int64_t value) : value(value) {}
Expr Expr::symbol(std::string_view name) { return Node::makeSymbol(name); }
Kind Expr::kind() const { return node ? node->kind : Kind::Constant; }

std::optional<int64_t> Expr::constant() const { return node ? std::nullopt : std::optional(value); }

const std::string &Expr::name() const {
  assert(kind() == Kind::Symbol);
  return node->name;
}

std::span<const Expr> Expr::operands() const {
  return node ? std::span(node->operands) : std::span<const Expr>();
}

const Cond &Expr::condition() const {
  assert(kind() == Kind::Select);
  return node->conditions[0];
}

bool Expr::uses(std::string_view symbol) const {
  return node && usesSymbol(node.get(), symbol, symbolBit(symbol));
}

SymbolSet Expr::symbols() const {
  SymbolSet result;
  collectSymbols(node.get(), result);
  return result;
}

size_t Expr::hash() const { return node ? node->hash : mix(2, static_cast<size_t>(value)); }

int64_t Expr::weight() const { return node ? node->weight : 0; }

bool Expr::operator==(const Expr &other) const {
  if (node == other.node)
    return value == other.value;
  return node && other.node && node->hash == other.node->hash && compare(*this, other) == 0;
}

Cond::Cond() = default;

Cond Cond::constant(bool value) {
  static const Cond never = Node::make(Kind::False, {});
  return value ? Cond() : never;
}

Cond::Kind Cond::kind() const { return node ? node->condKind : Kind::True; }

const Expr &Cond::expr() const {
  assert(node && !node->operands.empty());
  return node->operands[0];
}

std::span<const Cond> Cond::operands() const {
  return node ? std::span(node->conditions) : std::span<const Cond>();
}

bool Cond::uses(std::string_view symbol) const {
  return usesSymbol(node.get(), symbol, symbolBit(symbol));
}

SymbolSet Cond::symbols() const {
  SymbolSet result;
  collectSymbols(node.get(), result);
  return result;
}

size_t Cond::hash() const { return node ? node->hash : 0; }

int64_t Cond::weight() const { return node ? node->weight : 0; }

bool Cond::operator==(const Cond &other) const {
  return hash() == other.hash() && compare(*this, other) == 0;
}

} // namespace onnxc::sym
