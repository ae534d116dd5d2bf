#include "schedules/rules/Rules.h"

namespace onnxc::schedules {

RuleSet RuleSet::standard() {
  RuleSet rules;
  rules.list = {
      {"nested-gemv", scheduleNestedGemv},
      {"tensor-gemv", scheduleTensorGemv},
      {"gemv", scheduleGemv},
      {"low-batch-gemv", scheduleLowBatchGemv},
      {"tensor-matmul", scheduleTensorMatmul},
      {"tensor-attention", scheduleTensorAttention},
      {"contraction", scheduleContraction},
      {"attention", scheduleAttention},
      {"window", scheduleWindow},
      {"split-reduction", scheduleSplitReduction},
      {"row-reduction", scheduleRowReduction},
      {"column-reduction", scheduleColumnReduction},
      {"transpose", scheduleTranspose},
      {"elementwise", scheduleElementwise},
  };
  return rules;
}

} // namespace onnxc::schedules
