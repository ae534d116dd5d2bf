// Tiles that suit a product's typical sizes are several times too slow at much larger ones. So a
// product of dynamic size gets a kernel for each class of sizes that it may reach.
#pragma once

#include "schedules/Kernel.h"

namespace onnxc::schedules {

struct SizeClass {
  /// Where the classes before it serve.
  sym::Cond below;
  /// For which its tiles are chosen.
  sym::Valuation sizes;
};

/// Those above the typical sizes' own, from the smallest on.
std::vector<SizeClass> largerSizeClasses(const Kernel &kernel, const sym::Analyzer &facts);

} // namespace onnxc::schedules
