#pragma once

#include "runtime/refit/Recipes.h"

namespace onnxc::refit {

/// Copies bytes from that offset of the weights section. Any thread may call it.
using ReadWeights = std::function<void(uint64_t offset, std::span<std::byte> to)>;

/// Works a float weight out from what was made of it, by undoing layouts, casts and scales. It is
/// as rounded as those are. `book` has the old weights. Nothing if an element has left no trace.
std::optional<Tensor> recover(size_t weight, const Cookbook &book, const ReadWeights &read);

} // namespace onnxc::refit
