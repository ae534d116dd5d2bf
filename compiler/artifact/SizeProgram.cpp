#include "compiler/artifact/SizeProgram.h"

namespace onnxc::artifact {
using format::SizeOp;

SizeProgram::SizeProgram(const Flow &flow, std::vector<format::SizeInstruction> &instructions)
    : instructions(instructions), onDevice(flow.onDevice), pending(flow.bounds) {
  for (auto [input, port] : llvm::enumerate(flow.inputs))
    for (auto [axis, size] : llvm::enumerate(port.shape))
      if (size.kind() == sym::Expr::Kind::Symbol && !exprs.contains(size) &&
          (input == 0 || !onDevice.contains(size.name())))
        exprs[size] = append(SizeOp::InputDim, input, axis);
  for (const graph::Alias &alias : flow.sizes.aliases)
    if (!alias.capacity.is(0) && !exprs.contains(alias.capacity))
      exprs[alias.capacity] =
          append(SizeOp::InputDim, alias.input, flow.inputs[alias.input].shape.size());
  for (auto [number, variable] : llvm::enumerate(flow.variables)) {
    if (onDevice.contains(variable.name()))
      pending.try_emplace(variable.name(), 0);
    else
      exprs[variable] = append(SizeOp::Variable, number);
  }
  for (const graph::Definition &definition : flow.sizes.definitions) {
    exprs.erase(sym::Expr::symbol(definition.symbol));
    pending.try_emplace(definition.symbol, definition.value);
  }
  // In their order, a chain of them needs no deep recursion.
  for (const graph::Definition &definition : flow.sizes.definitions)
    addPlain(sym::Expr::symbol(definition.symbol));
}

uint32_t SizeProgram::append(SizeOp op, uint32_t a, uint32_t b, uint32_t c, int64_t immediate) {
  auto [entry, isNew] = appended.try_emplace({op, a, b, c, immediate}, instructions.size());
  if (isNew)
    instructions.emplace_back(op, a, b, c, immediate);
  return entry->second;
}

uint32_t SizeProgram::add(const sym::Expr &expr) {
  bool isBounded = !onDevice.empty() && isOnDevice(expr.symbols());
  return addPlain(isBounded ? max(sym::upperBound(expr, onDevice), 0) : expr);
}

uint32_t SizeProgram::addPlain(const sym::Expr &expr) {
  if (auto found = exprs.find(expr); found != exprs.end())
    return found->second;
  uint32_t index = compute(expr);
  return exprs[expr] = index;
}

std::vector<uint32_t> SizeProgram::add(llvm::ArrayRef<sym::Expr> list) {
  std::vector<uint32_t> indices;
  for (const sym::Expr &expr : list)
    indices.push_back(add(expr));
  return indices;
}

uint32_t SizeProgram::compute(const sym::Expr &expr) {
  using Kind = sym::Expr::Kind;
  static const std::map<Kind, SizeOp> kOps = {
      {Kind::Sum, SizeOp::Add}, {Kind::Product, SizeOp::Mul}, {Kind::FloorDiv, SizeOp::FloorDiv},
      {Kind::Mod, SizeOp::Mod}, {Kind::Min, SizeOp::Min},     {Kind::Max, SizeOp::Max}};
  if (std::optional<int64_t> value = expr.constant())
    return append(SizeOp::Constant, 0, 0, 0, *value);
  if (expr.kind() == Kind::Overflow)
    throw format::Error("a size in the model overflows 64 bits");
  if (expr.kind() == Kind::Symbol)
    return add(pending.at(expr.name()));

  std::vector<uint32_t> operands;
  for (const sym::Expr &operand : expr.operands())
    operands.push_back(addPlain(operand));
  if (expr.kind() == Kind::Select)
    return append(SizeOp::Select, add(expr.condition()), operands[0], operands[1]);
  return std::accumulate(
      operands.begin() + 1, operands.end(), operands.front(),
      [&](uint32_t all, uint32_t next) { return append(kOps.at(expr.kind()), all, next); });
}

uint32_t SizeProgram::add(const sym::Cond &cond) {
  using Kind = sym::Cond::Kind;
  if (cond.isTrue() || cond.isFalse() || (!onDevice.empty() && isOnDevice(cond.symbols())))
    return add(sym::Expr(cond.isTrue()));
  if (cond.kind() == Kind::And || cond.kind() == Kind::Or) {
    uint32_t all = add(cond.operands().front());
    for (const sym::Cond &next : cond.operands().subspan(1))
      all = append(cond.kind() == Kind::And ? SizeOp::And : SizeOp::Or, all, add(next));
    return all;
  }
  uint32_t zero = add(sym::Expr(0)), value = add(cond.expr());
  if (cond.kind() == Kind::NonNegative)
    return append(SizeOp::LessEqual, zero, value);
  uint32_t isZero = append(SizeOp::Equal, zero, value);
  return cond.kind() == Kind::Zero ? isZero : append(SizeOp::Not, isZero);
}

} // namespace onnxc::artifact
