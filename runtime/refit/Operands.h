// A recipe's numbers, as its op means them.
#pragma once

#include "runtime/format/Model.h"
#include "runtime/numeric/Views.h"

#include <cstring>

namespace onnxc::refit {

inline std::vector<numeric::Stride> axesOf(const format::RecipeT &strided) {
  std::vector<numeric::Stride> axes;
  for (size_t i = 1; i + 1 < strided.numbers.size(); i += 2)
    axes.push_back({strided.numbers[i], strided.numbers[i + 1]});
  return axes;
}

inline std::vector<int64_t> sharesOf(const format::RefittingT &refitting,
                                     const format::RecipeT &interleaved) {
  std::vector<int64_t> shares;
  shares.reserve(interleaved.operands.size());
  for (uint32_t part : interleaved.operands)
    shares.push_back(refitting.recipes[part]->size / interleaved.numbers[0]);
  return shares;
}

struct Run {
  int32_t start, length;
};

inline std::vector<Run> runsOf(const format::RecipeT &literal) {
  std::vector<Run> runs(literal.bytes.size() / sizeof(Run));
  for (size_t i = 0; i < runs.size(); ++i)
    std::memcpy(&runs[i], &literal.bytes[i * sizeof(Run)], sizeof(Run));
  return runs;
}

} // namespace onnxc::refit
