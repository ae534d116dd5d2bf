// The tilings of a product through the copy engine that are worth a thought, each with its price.
#pragma once

#include "schedules/tensorcore/Cost.h"
#include "schedules/tensorcore/TmaProduct.h"

namespace onnxc::schedules {

struct PricedTma {
  TmaTiling tiling;
  double microseconds;
};

/// For the typical sizes, but with at most `rows` rows.
std::vector<PricedTma> priceTmaTilings(const Schedule &s, const TmaProduct &product,
                                       const CostModel &cost, int64_t rows);

} // namespace onnxc::schedules
