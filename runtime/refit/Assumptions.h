#pragma once

#include "runtime/refit/Recipes.h"

namespace onnxc::refit {

/// Throws runtime::Failure, naming the weights, unless each is known to hold of the new values.
void checkAssumptions(const Cookbook &book);

} // namespace onnxc::refit
