#include "schedules/rules/Rules.h"

namespace onnxc::schedules {

RuleSet RuleSet::standard() {
  RuleSet rules;
  rules.list = {
      {"elementwise", scheduleElementwise},
  };
  return rules;
}

} // namespace onnxc::schedules
