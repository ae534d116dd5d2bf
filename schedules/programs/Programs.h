// The tile programs. Each file says which kernels its program takes.
#pragma once

#include "schedules/tiles/Tensorize.h"

namespace onnxc::schedules {

extern const ProgramKind kAttention, kMatmul;

} // namespace onnxc::schedules
