// How a constant's elements are obtained. Each recipe gives a flat sequence, so it ignores
// reshapes.
#pragma once

#include "ir/graph/GraphOps.h"
#include "ir/graph/Weights.h"
#include "runtime/numeric/Views.h"

#include <map>
#include <variant>

namespace onnxc::graph {

/// A constant of at most this many elements is always held, and compared by value.
constexpr int64_t kMaxSmallConstant = 1024;

struct Held {
  const std::byte *data;
  std::shared_ptr<const void> owner;

  bool operator==(const Held &other) const { return data == other.data; }
};

using numeric::Stride;

/// The elements of `source` at `offset + sum(index * step)`. No axis has size 1.
struct Strided {
  Constant source;
  int64_t offset;
  llvm::SmallVector<Stride> axes;

  bool operator==(const Strided &) const = default;
};

struct Computed {
  ScalarFn fn;
  llvm::SmallVector<Constant, 2> operands;

  bool operator==(const Computed &) const = default;
};

/// The first of `rounds` equal shares of each part, then the second of each, and so on.
struct Interleaved {
  llvm::SmallVector<Constant> parts;
  int64_t rounds;

  bool operator==(const Interleaved &) const = default;
};

/// One step of a constant's making, with the meaning of model.fbs's Recipe.
struct Derivation {
  enum class Op : uint8_t { Source, Literal, Strided, Computed, Interleaved, Picked, Summed };

  Op op;
  llvm::SmallVector<Constant, 2> operands;
  llvm::SmallVector<int64_t> numbers;
  ScalarFn fn{};
};

/// How a constant follows from weights. Unlike a recipe, it outlasts evaluation.
struct Trace {
  Derivation derivation;
  /// The ledger holds constants in turn.
  std::weak_ptr<WeightLedger> ledger;
  bool isOpaque = false;
  int depth = 0;
};

struct Constant::Storage {
  using Recipe = std::variant<Held, Strided, Computed, Interleaved>;

  mlir::Type element;
  llvm::SmallVector<int64_t> shape;
  Recipe recipe;
  int64_t size = 0;
  /// Of the recipes below this one.
  int depth = 0;
  size_t hash = 0;
  /// Null unless it is made of weights.
  std::shared_ptr<const Trace> trace;
  /// A hash that tells flat sequences apart, and those of different weights whatever their values.
  uint64_t identity = 0;

  static const Storage &of(const Constant &constant) { return *constant.storage; }
  /// Evaluates the recipe at once if the constant is small, or the recipe too deep to walk.
  static Constant make(mlir::Type element, Dims shape, Recipe recipe);
  static Constant wrap(Storage storage);
  /// `value`, which was computed from the untraced operands, as made by that step.
  static Constant derived(const Constant &value, Derivation derivation);

  /// Its trace's, or else its recipe's.
  Derivation derivation() const;
};

/// Evaluates ranges of constants. What a strided view reads out of order is kept between calls.
class ConstantReader {
public:
  void fill(const Constant::Storage &from, int64_t first, int64_t count, std::byte *to);
  /// As `fill`, but uses `scratch` only if the elements are not held.
  const std::byte *view(const Constant &from, int64_t first, int64_t count,
                        std::vector<std::byte> &scratch);

private:
  void fillStrided(const Strided &view, int64_t first, int64_t count, std::byte *to);
  void fillInterleaved(const Interleaved &whole, int64_t first, int64_t count, std::byte *to);

  std::map<const Strided *, std::vector<std::byte>> sources;
};

/// Shrinks to 1 each axis along which the elements are known to repeat.
Constant withoutRepeats(const Constant &constant);

} // namespace onnxc::graph
