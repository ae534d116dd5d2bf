// What a program's code asks of a GPU, besides its SM version.
#pragma once

#include "runtime/format/Model.h"

namespace onnxc::format {

/// Jetsons and their kin have SM versions of their own.
constexpr bool isTegra(uint32_t sm) { return sm == 87 || sm == 88 || sm == 110; }

/// What its kernels show, which is all but the driver's version.
NeedsT inferNeeds(const ProgramT &program);

/// Of the program with that number in all of the model's parts. They are inferred where an earlier
/// release did not state them.
NeedsT needsOf(const ModelT &model, size_t program);

} // namespace onnxc::format
