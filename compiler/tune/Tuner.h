// Times the ways to make each call on the local GPU.
#pragma once

#include "compiler/Options.h"
#include "compiler/tune/Tunables.h"

namespace onnxc::tune {

/// "sm_90", for example. Throws std::runtime_error if there is no GPU.
std::string localTarget();

/// Adds to the cache what it lacks for this GPU and these libraries, and saves it after each entry
/// if the options name a file. The program has its default schedules, and is used up.
void tune(Program program, const Buckets &buckets, TimingCache &cache,
          const CompileOptions &options, const Warn &warn);

} // namespace onnxc::tune
