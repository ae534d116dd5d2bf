// Decides which of a flow's variables stay on the device. All do that can; the CPU waits for the
// others, and for whatever they follow from.
#pragma once

#include "compiler/onnx/flow/Draft.h"
#include "ir/symbolic/Interval.h"

namespace onnxc::importer {

struct Residence {
  /// Adds to the draft's bounds those that requirements state.
  static Residence choose(Draft &draft, const sym::Expr &seed);

  bool holds(const sym::SymbolSet &some) const { return sym::intersect(some, symbols); }
  bool holds(const sym::Expr &size) const { return holds(size.symbols()); }
  /// Whether the device decides an If or a While.
  bool steers(const Recorded &step) const;

  /// Variables, and the sizes that are defined from them.
  sym::SymbolSet symbols;
  /// The bounds of those that have one, at the typical sizes.
  sym::Valuation most;
  /// For a variable whose bound must be checked as it is read, the requirement's message.
  std::map<std::string, std::string, std::less<>> claims;
  /// For a variable that the CPU waits for, a clause that says why.
  std::map<std::string, std::string, std::less<>> reasons;
  bool isCapturable = false;
};

} // namespace onnxc::importer
