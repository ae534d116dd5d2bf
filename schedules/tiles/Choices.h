// The tilings of a product that are worth a thought.
#pragma once

#include "schedules/tiles/Tiling.h"

namespace onnxc::schedules {

/// For the typical sizes, but with at most `mostRows` rows. The cost model's best comes first, and
/// the others are for the tuner: they have both pipelines, and differ in more than details.
std::vector<Tiling> shortlistTilings(const Schedule &s, const TileProgram &program,
                                     int64_t mostRows = INT64_MAX);

} // namespace onnxc::schedules
