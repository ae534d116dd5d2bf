#include "ir/symbolic/Solver.h"

#include <algorithm>

namespace onnxc::sym {

/// Bounds what each new fact about a symbol has to look through. To forget a fact is never wrong.
constexpr size_t kMaxPerSymbol = 64;

bool CondsBySymbol::contains(const Cond &cond) const {
  return !lists.empty() && std::ranges::any_of(cond.symbols(), [&](const std::string &symbol) {
    const std::vector<Cond> *list = lists.find(Expr::symbol(symbol));
    return list && std::ranges::find(*list, cond) != list->end();
  });
}

void CondsBySymbol::insert(const Cond &cond) {
  for (const std::string &symbol : cond.symbols()) {
    std::vector<Cond> &list = lists[Expr::symbol(symbol)];
    if (list.size() < kMaxPerSymbol && std::ranges::find(list, cond) == list.end())
      list.push_back(cond);
  }
}

bool CondsBySymbol::erase(const Cond &cond) {
  size_t erased = 0;
  for (const std::string &symbol : cond.symbols())
    erased += std::erase(lists[Expr::symbol(symbol)], cond);
  return erased > 0;
}

std::vector<Cond> CondsBySymbol::about(std::string_view symbol) const {
  const std::vector<Cond> *list = lists.empty() ? nullptr : lists.find(Expr::symbol(symbol));
  return list ? *list : std::vector<Cond>();
}

} // namespace onnxc::sym
