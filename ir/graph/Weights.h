// Follows the model's named weights into the constants that are made of them, so that a refit can
// make those again.
//
// Reading such a constant's elements, or finding it to be a splat, records the assumption that they
// stay as they are. Finding two of them equal records that they stay equal. So no choice can rest
// on a weight's values unnoticed. A pass that needs less of a weight reads it `untraced`, and
// states what it needs.
#pragma once

#include "ir/graph/Constant.h"

#include <mutex>
#include <set>
#include <string>

namespace onnxc::graph {

/// As model.fbs explains its AssumptionKind.
struct Assumption {
  enum class Kind : uint8_t {
    Unchanged,
    Same,
    Finite,
    Largest,
    Each,
    EachOrSigned,
    Scaled,
    Uncancelled
  };

  Kind kind;
  double low = 0, high = 0;
  std::optional<Constant> other;
};

/// One model's named weights, and what has been assumed of them. Any thread may add assumptions.
class WeightLedger : public std::enable_shared_from_this<WeightLedger> {
public:
  struct Weight {
    std::string name;
    /// As in ONNX's TensorProto.DataType.
    int32_t type;
    std::vector<int64_t> shape;
    bool isBound;
  };

  /// Gives `value` as that one of `weights`. Nothing is a splat, or equal to another constant, for
  /// the values of an opaque weight.
  Constant trace(const Constant &value, size_t weight, bool isOpaque);
  void add(const Constant &subject, const Assumption &assumption);

  std::vector<Weight> weights;
  std::vector<std::pair<Constant, Assumption>> assumptions;

private:
  std::mutex mutex;
  std::set<std::tuple<uint64_t, Assumption::Kind, double, double, uint64_t>> seen;
};

/// The same elements, which can be read without any assumption.
Constant untraced(const Constant &constant);
/// Whether it is made of a weight that must remain free to change.
bool isOpaque(const Constant &constant);

/// The same for all views of the same elements, such as a table and its transpose.
uint64_t sourceOf(const Constant &constant);

/// Does nothing unless a weight is involved.
void assume(const Constant &subject, const Assumption &assumption);

/// Each reads without an assumption, and makes one only if the answer is yes. The first two are
/// never so of an opaque constant.
bool isKnownZero(const Constant &constant);
std::optional<double> knownOnlyValue(const Constant &constant);
bool isLargestWithin(const Constant &constant, double low, double high);
/// For flags, which keep their values under any weights for which the answer stays yes.
bool holdsThroughout(const Constant &flags);

/// Along an axis, which gets the size 1. It has no limit on work, and accumulates in 64 bits.
Constant summed(const Constant &constant, int64_t axis, mlir::Type element);

} // namespace onnxc::graph
