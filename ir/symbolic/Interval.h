// Interval arithmetic whose ends are expressions.
#pragma once

#include "ir/symbolic/Expr.h"

namespace onnxc::sym {

/// No less than `expr`, wherever no symbol is negative and each of `bounded` is at most some bound.
/// In the result, those symbols stand for their bounds.
Expr upperBound(const Expr &expr, const SymbolSet &bounded);

bool intersect(const SymbolSet &few, const SymbolSet &many);

} // namespace onnxc::sym
