#pragma once

namespace onnxc::schedules {

/// For onnxc-opt: --schedule-kernels="target=sm_90 file=PATH print=true".
void registerSchedulePasses();

} // namespace onnxc::schedules
