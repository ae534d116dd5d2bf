// The value of a constant tensor. A large one is not held: it is a source, such as a mapped file,
// plus pending transforms, and is evaluated in pieces when it is read.
#pragma once

#include "ir/symbolic/Expr.h"

#include "mlir/IR/Types.h"
#include "llvm/ADT/STLFunctionalExtras.h"

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace onnxc {
enum class ScalarFn : uint32_t;
}

namespace onnxc::graph {

/// Immutable, and cheap to copy. Elements are dense, row-major and little-endian; i1 takes a byte.
class Constant {
public:
  using Bytes = std::span<const std::byte>;
  using Dims = llvm::ArrayRef<int64_t>;

  Constant() = default;
  /// Does not copy: `owner` keeps the bytes alive. They need no alignment.
  static Constant view(mlir::Type element, Dims shape, Bytes bytes,
                       std::shared_ptr<const void> owner);
  static Constant ofBytes(mlir::Type element, Dims shape, std::vector<std::byte> bytes);
  /// These cast each value to `element`. A single value fills the shape without being repeated.
  static Constant ofFloats(mlir::Type element, Dims shape, llvm::ArrayRef<double> values);
  static Constant ofInts(mlir::Type element, Dims shape, llvm::ArrayRef<int64_t> values);

  mlir::Type elementType() const;
  Dims shape() const;
  int64_t size() const;
  /// Known to have one value throughout. Exact for small constants; a large one is not scanned.
  bool isSplat() const;

  /// One element, by its row-major position.
  double floatAt(int64_t index) const;
  int64_t intAt(int64_t index) const;
  std::vector<double> floats() const;
  std::vector<int64_t> ints() const;
  /// Of the finite elements of a float constant, or 0.
  double largestMagnitude() const;
  /// Calls `consume` with consecutive pieces of the elements.
  void read(llvm::function_ref<void(Bytes)> consume) const;

  Constant reshaped(Dims shape) const;
  /// Axis i of the result is axis perm[i] of this one.
  Constant transposed(Dims perm) const;
  /// Element i is this one's `starts + i * steps` on every axis, which must be in bounds.
  Constant sliced(Dims starts, Dims steps, Dims shape) const;
  /// Keeps the rank, and repeats the axes of size 1.
  Constant broadcast(Dims shape) const;
  static Constant concat(llvm::ArrayRef<Constant> parts, int64_t axis);
  /// The operands have one shape, and `element` is the result's type.
  static Constant elementwise(ScalarFn fn, mlir::Type element, llvm::ArrayRef<Constant> operands);

  /// Small constants are equal by value, large ones by source and transforms.
  bool operator==(const Constant &other) const;
  friend size_t hash_value(const Constant &constant);

  struct Storage;

private:
  friend struct Storage;
  std::shared_ptr<const Storage> storage;
};

} // namespace onnxc::graph
