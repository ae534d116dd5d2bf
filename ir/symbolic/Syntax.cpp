// The text form of expressions and conditions, with C's operators and precedence.
#include "ir/symbolic/Node.h"

#include <algorithm>
#include <charconv>
#include <fmt/format.h>
#include <variant>

namespace onnxc::sym {

using Kind = Expr::Kind;

static bool isDigit(char c) { return c >= '0' && c <= '9'; }
static bool startsName(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$';
}
static bool continuesName(char c) { return startsName(c) || isDigit(c) || c == '.'; }

//===- Printing -------------------------------------------------------------------------------===//

static std::string printName(const std::string &name) {
  bool keyword = name == "true" || name == "false" || name == "overflow";
  if (!keyword && startsName(name[0]) && std::ranges::all_of(name, continuesName))
    return name;
  std::string text = "'";
  for (char c : name) {
    if (c == '\'' || c == '\\')
      text += '\\';
    // A line break would end a line of a schedule file.
    text += c >= 0 && c < ' ' ? fmt::format("\\x{:02x}", int{c}) : std::string(1, c);
  }
  return text + "'";
}

static std::string printOperand(const Expr &expr) {
  Kind kind = expr.kind();
  bool infix =
      kind == Kind::Sum || kind == Kind::Product || kind == Kind::FloorDiv || kind == Kind::Mod;
  return infix ? "(" + expr.str() + ")" : expr.str();
}

static std::string printProduct(const Expr &term) {
  int64_t coefficient = coefficientOf(term);
  std::string text = coefficient == 1    ? ""
                     : coefficient == -1 ? "-"
                                         : std::to_string(coefficient) + "*";
  for (const Expr &atom : atomsOf(term))
    text += printOperand(atom) + "*";
  text.pop_back();
  return text;
}

static std::string printSum(const Expr &sum) {
  auto subtracts = [](const Expr &term) { return coefficientOf(term) < 0 && !overflowed(-term); };
  // What is added comes first, so that `n - i` does not read `-i + n`.
  std::vector<Expr> terms(sum.operands().begin(), sum.operands().end());
  auto lead = std::ranges::find_if_not(terms, subtracts);
  if (lead != terms.end())
    std::rotate(terms.begin(), lead, lead + 1);
  std::string text = terms[0].str();
  for (const Expr &term : std::span(terms).subspan(1))
    text += subtracts(term) ? " - " + (-term).str() : " + " + term.str();
  return text;
}

std::string Expr::str() const {
  std::span<const Expr> parts = operands();
  switch (kind()) {
  case Kind::Constant:
    return std::to_string(value);
  case Kind::Symbol:
    return printName(name());
  case Kind::Sum:
    return printSum(*this);
  case Kind::Product:
    return printProduct(*this);
  case Kind::FloorDiv:
    return printOperand(parts[0]) + "/" + printOperand(parts[1]);
  case Kind::Mod:
    return printOperand(parts[0]) + " % " + printOperand(parts[1]);
  case Kind::Min:
    return "min(" + parts[0].str() + ", " + parts[1].str() + ")";
  case Kind::Max:
    return "max(" + parts[0].str() + ", " + parts[1].str() + ")";
  case Kind::Select:
    return "select(" + condition().str() + ", " + parts[0].str() + ", " + parts[1].str() + ")";
  case Kind::Overflow:
    break;
  }
  return "overflow";
}

static std::string printComparison(Cond::Kind kind, const Expr &expr) {
  SumBuilder sum;
  for (const Expr &term : termsOf(expr))
    if (coefficientOf(term) > 0)
      sum.add(term);
  Expr left = sum.build(), right = left - expr;
  if (overflowed(right))
    left = expr, right = 0;
  if (kind != Cond::Kind::NonNegative)
    return left.str() + (kind == Cond::Kind::Zero ? " == " : " != ") + right.str();
  if (right.constant())
    return left.str() + " >= " + right.str();
  int64_t offset = offsetOf(expr);
  if (offset == -1)
    return (right - 1).str() + " < " + left.str();
  return (right + offset).str() + " <= " + (left + offset).str();
}

std::string Cond::str() const {
  if (isTrue() || isFalse())
    return isTrue() ? "true" : "false";
  if (operands().empty())
    return printComparison(kind(), expr());
  std::string text;
  for (const Cond &operand : operands()) {
    if (!text.empty())
      text += kind() == Kind::And ? " && " : " || ";
    text += operand.operands().empty() ? operand.str() : "(" + operand.str() + ")";
  }
  return text;
}

//===- Parsing --------------------------------------------------------------------------------===//

namespace {

/// After an error it sees no more input, so every rule returns at once.
class Parser {
public:
  explicit Parser(std::string_view text) : text(text), length(text.size()) {}

  template <typename T>
  std::optional<T> parseAll(std::string *message) {
    T result = as<T>(parseOr());
    skipSpaces();
    if (!text.empty())
      fail("unexpected '" + std::string(text.substr(0, 1)) + "'");
    if (error.empty())
      return result;
    if (message)
      *message = error;
    return std::nullopt;
  }

private:
  using Value = std::variant<Expr, Cond>;
  static constexpr int kMaxNesting = 200;

  Value fail(const std::string &why) {
    if (error.empty())
      error = why + " at column " + std::to_string(length - text.size() + 1);
    text = {};
    return {};
  }

  template <typename T>
  T as(const Value &value) {
    if (const T *result = std::get_if<T>(&value))
      return *result;
    fail(std::is_same_v<T, Expr> ? "expected a number, not a condition," : "expected a condition");
    return {};
  }

  void skipSpaces() { text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size())); }

  bool take(std::string_view token) {
    skipSpaces();
    if (!text.starts_with(token))
      return false;
    text.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token))
      fail("expected '" + std::string(token) + "'");
  }

  Value parseOr() {
    Value left = parseAnd();
    while (take("||"))
      left = as<Cond>(left) || as<Cond>(parseAnd());
    return left;
  }

  Value parseAnd() {
    Value left = parseComparison();
    while (take("&&"))
      left = as<Cond>(left) && as<Cond>(parseComparison());
    return left;
  }

  Value parseComparison() {
    using Compare = Cond (*)(const Expr &, const Expr &);
    static constexpr std::pair<std::string_view, Compare> kComparisons[] = {
        {"==", eq},           {"!=", ne},         {"<=", (operator<=)},
        {">=", (operator>=)}, {"<", (operator<)}, {">", (operator>)}};
    Value left = parseSum();
    for (auto [token, make] : kComparisons)
      if (take(token))
        return make(as<Expr>(left), as<Expr>(parseSum()));
    return left;
  }

  Value parseSum() {
    for (Value left = parseProduct();;) {
      if (take("+"))
        left = as<Expr>(left) + as<Expr>(parseProduct());
      else if (take("-"))
        left = as<Expr>(left) - as<Expr>(parseProduct());
      else
        return left;
    }
  }

  Value parseProduct() {
    for (Value left = parseNested();;) {
      if (take("*"))
        left = as<Expr>(left) * as<Expr>(parseNested());
      else if (take("/"))
        left = as<Expr>(left) / as<Expr>(parseNested());
      else if (take("%"))
        left = as<Expr>(left) % as<Expr>(parseNested());
      else
        return left;
    }
  }

  Value parseNested() {
    Value value = ++nesting > kMaxNesting ? fail("too deeply nested") : parseUnary();
    --nesting;
    return value;
  }

  Value parseUnary() {
    skipSpaces();
    int64_t number = 0;
    auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (status == std::errc::result_out_of_range)
      return fail("the number does not fit in 64 bits");
    if (status == std::errc()) {
      text.remove_prefix(end - text.data());
      return Expr(number);
    }
    if (take("-"))
      return -as<Expr>(parseNested());
    if (take("!"))
      return !as<Cond>(parseNested());
    if (take("'"))
      return parseQuotedName();
    if (!take("("))
      return parseWord();
    Value inner = parseOr();
    expect(")");
    return inner;
  }

  Value parseQuotedName() {
    std::string name;
    for (; !text.empty() && text[0] != '\''; text.remove_prefix(1)) {
      if (uint8_t byte = 0; text.starts_with("\\x") && text.size() > 4 &&
                            std::from_chars(&text[2], &text[4], byte, 16).ptr == &text[4]) {
        name += static_cast<char>(byte);
        text.remove_prefix(3);
        continue;
      }
      if (text[0] == '\\' && text.size() > 1)
        text.remove_prefix(1);
      name += text[0];
    }
    expect("'");
    return Expr::symbol(name);
  }

  Value parseWord() {
    if (text.empty() || !startsName(text[0]))
      return fail("expected a number or a name");
    std::string_view word(text.begin(), std::ranges::find_if_not(text, continuesName));
    text.remove_prefix(word.size());
    if (take("("))
      return parseCall(word);
    if (word == "true" || word == "false")
      return Cond::constant(word == "true");
    return word == "overflow" ? overflow() : Expr::symbol(word);
  }

  Value parseCall(std::string_view function) {
    std::vector<Value> arguments;
    do
      arguments.push_back(parseOr());
    while (take(","));
    expect(")");
    auto number = [&](size_t i) { return as<Expr>(arguments[i]); };
    if (function == "select" && arguments.size() == 3)
      return select(as<Cond>(arguments[0]), number(1), number(2));
    if (function == "min" && arguments.size() == 2)
      return min(number(0), number(1));
    if (function == "max" && arguments.size() == 2)
      return max(number(0), number(1));
    if (function == "ceildiv" && arguments.size() == 2)
      return ceilDiv(number(0), number(1));
    return fail("expected min(a, b), max(a, b), ceildiv(a, b) or select(condition, a, b)");
  }

  std::string_view text;
  size_t length;
  std::string error;
  int nesting = 0;
};

} // namespace

std::optional<Expr> Expr::parse(std::string_view text, std::string *error) {
  return Parser(text).parseAll<Expr>(error);
}

std::optional<Cond> Cond::parse(std::string_view text, std::string *error) {
  return Parser(text).parseAll<Cond>(error);
}

} // namespace onnxc::sym
