// What int32 and float32 make of a size, as an expression that the runtime evaluates exactly.
#pragma once

#include "ir/graph/Builder.h"

namespace onnxc::importer {

/// float32 holds the integers up to here exactly.
constexpr int64_t kExactInFloat32 = int64_t{1} << 24;

sym::Expr wrapToInt32(const sym::Expr &value);

/// The nearest float32, ties to even. Unless that is proved to be `value`, it defines symbols.
sym::Expr roundToFloat32(graph::Builder &b, const sym::Expr &value);

} // namespace onnxc::importer
