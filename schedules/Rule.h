// A rule looks at a kernel, and either schedules it or says why not.
#pragma once

#include "schedules/Schedule.h"

namespace onnxc::schedules {

struct [[nodiscard]] Decision {
  /// Empty if the rule accepts.
  std::optional<std::string> reason;
};

/// The rule still declines if one of its directives failed, with that directive's reason.
inline Decision accept() { return {}; }

template <typename... Args>
Decision decline(fmt::format_string<Args...> format, Args &&...args) {
  return {fmt::format(format, std::forward<Args>(args)...)};
}

struct Rule {
  std::string name;
  /// It gets a fresh schedule, and is called from several threads.
  std::function<Decision(Schedule &)> apply;
};

/// Rules in the order that they are tried. The fallback stands behind every set.
class RuleSet {
public:
  static RuleSet standard();

  void prepend(Rule rule) { list.insert(list.begin(), std::move(rule)); }
  void append(Rule rule) { list.push_back(std::move(rule)); }
  llvm::ArrayRef<Rule> rules() const { return list; }

private:
  std::vector<Rule> list;
};

} // namespace onnxc::schedules
