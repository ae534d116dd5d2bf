// Each writes a tile program's whole kernel around one of the device's pipelines.
#pragma once

#include "schedules/tiles/lowering/Emitter.h"

namespace onnxc::schedules {

void lowerOnRing(const Emitter &e);
void lowerOnTma(const Emitter &e, const Boxes &boxes);

} // namespace onnxc::schedules
