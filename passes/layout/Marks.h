// What passes before the layouts settle about kernels, for the layouts and fusion to follow.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace onnxc::layout {

/// On a reduction of an anchor's epilogue over each patch. The anchor's kernel computes it.
constexpr llvm::StringLiteral kPoolsPatchAttr = "layout.pools_patch";
/// On that anchor: an axis and a length. A patch is that much of the axis, and all later axes.
constexpr llvm::StringLiteral kPatchAttr = "layout.patch";
/// The kernel of the one product that uses the result computes it, within its own sum.
constexpr llvm::StringLiteral kNestedAttr = "layout.nested";
/// On a product whose left factor is a nested product's epilogue.
constexpr llvm::StringLiteral kFollowsNestedAttr = "layout.follows_nested";

} // namespace onnxc::layout
