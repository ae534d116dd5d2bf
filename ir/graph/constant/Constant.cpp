// Making, reading and comparing constants.
#include "ir/graph/constant/Elements.h"
#include "ir/graph/constant/Storage.h"

#include <cmath>
#include <numeric>

using namespace mlir;

namespace onnxc::graph {

/// Recipes are walked recursively, and one that uses an operand twice at each level doubles.
constexpr int kMaxDepth = 12;

static int64_t countOf(Constant::Dims shape) {
  if (llvm::is_contained(shape, 0))
    return 0;
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

static ArrayRef<Constant> operandsOf(const Constant::Storage::Recipe &recipe) {
  if (const auto *strided = std::get_if<Strided>(&recipe))
    return strided->source;
  if (const auto *computed = std::get_if<Computed>(&recipe))
    return computed->operands;
  if (const auto *interleaved = std::get_if<Interleaved>(&recipe))
    return interleaved->parts;
  return {};
}

static StringRef heldBytes(const Constant::Storage &storage) {
  return {reinterpret_cast<const char *>(std::get<Held>(storage.recipe).data),
          static_cast<size_t>(storage.size * byteWidth(storage.element))};
}

Constant Constant::Storage::wrap(Storage storage) {
  Constant constant;
  constant.storage = std::make_shared<const Storage>(std::move(storage));
  return constant;
}

Constant Constant::Storage::make(Type element, Dims shape, Recipe recipe) {
  Storage made{element, SmallVector<int64_t>(shape), std::move(recipe), countOf(shape)};
  made.hash = llvm::hash_combine(element, shape, made.recipe.index());
  for (const Constant &operand : operandsOf(made.recipe)) {
    made.depth = std::max(made.depth, of(operand).depth + 1);
    made.hash = llvm::hash_combine(made.hash, of(operand).hash);
  }
  bool isSmall = made.size <= kMaxSmallConstant;
  if (const auto *held = std::get_if<Held>(&made.recipe)) {
    made.hash = isSmall ? llvm::hash_combine(made.hash, heldBytes(made))
                        : llvm::hash_combine(made.hash, held->data);
    made.identity = isSmall ? llvm::hash_combine(element, heldBytes(made))
                            : llvm::hash_combine(element, made.size, held->data);
    return wrap(std::move(made));
  }
  Derivation derivation = made.derivation();
  if (isSmall || made.depth > kMaxDepth) {
    std::vector<std::byte> bytes(made.size * byteWidth(element));
    ConstantReader().fill(made, 0, made.size, bytes.data());
    return derived(ofBytes(element, shape, std::move(bytes)), std::move(derivation));
  }
  return derived(wrap(std::move(made)), std::move(derivation));
}

Constant Constant::view(Type element, Dims shape, Bytes bytes, std::shared_ptr<const void> owner) {
  assert(std::ssize(bytes) == countOf(shape) * byteWidth(element));
  return Storage::make(element, shape, Held{bytes.data(), std::move(owner)});
}

Constant Constant::ofBytes(Type element, Dims shape, std::vector<std::byte> bytes) {
  auto owner = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  return view(element, shape, *owner, owner);
}

template <typename Lane>
static Constant ofLanes(Type element, Constant::Dims shape, ArrayRef<Lane> values) {
  std::vector<std::byte> bytes(values.size() * byteWidth(element));
  numeric::storeElements<Lane>(values, storageOf(element), bytes.data());
  if (values.size() != 1)
    return Constant::ofBytes(element, shape, std::move(bytes));
  SmallVector<int64_t> ones(shape.size(), 1);
  return Constant::ofBytes(element, ones, std::move(bytes)).broadcast(shape);
}

Constant Constant::ofFloats(Type element, Dims shape, ArrayRef<double> values) {
  return ofLanes(element, shape, values);
}

Constant Constant::ofInts(Type element, Dims shape, ArrayRef<int64_t> values) {
  return ofLanes(element, shape, values);
}

Type Constant::elementType() const { return storage->element; }
Constant::Dims Constant::shape() const { return storage->shape; }
int64_t Constant::size() const { return storage->size; }

bool Constant::isSplat() const {
  if (isOpaque(*this))
    return false;
  if (size() <= kMaxSmallConstant) {
    StringRef bytes = heldBytes(*storage);
    size_t width = byteWidth(elementType());
    bool repeats = bytes.empty() || bytes.drop_front(width) == bytes.drop_back(width);
    if (repeats)
      assume(*this, {Assumption::Kind::Unchanged});
    return repeats;
  }
  const auto *strided = std::get_if<Strided>(&storage->recipe);
  return strided && strided->source.isSplat();
}

template <typename Lane>
static std::vector<Lane> lanesOf(const Constant &constant, int64_t first, int64_t count) {
  assume(constant, {Assumption::Kind::Unchanged});
  std::vector<Lane> values(count);
  std::vector<std::byte> scratch;
  numeric::loadElements<Lane>(
      {storageOf(constant.elementType()), ConstantReader().view(constant, first, count, scratch)},
      values);
  return values;
}

double Constant::floatAt(int64_t index) const { return lanesOf<double>(*this, index, 1)[0]; }
int64_t Constant::intAt(int64_t index) const { return lanesOf<int64_t>(*this, index, 1)[0]; }
std::vector<double> Constant::floats() const { return lanesOf<double>(*this, 0, size()); }
std::vector<int64_t> Constant::ints() const { return lanesOf<int64_t>(*this, 0, size()); }

void Constant::read(function_ref<void(Bytes)> consume) const {
  constexpr int64_t kPiece = 1 << 19;
  assume(*this, {Assumption::Kind::Unchanged});
  ConstantReader reader;
  std::vector<std::byte> scratch;
  for (int64_t done = 0; done < size(); done += kPiece) {
    int64_t count = std::min(kPiece, size() - done);
    consume(Bytes(reader.view(*this, done, count, scratch), count * byteWidth(elementType())));
  }
}

double Constant::largestMagnitude() const {
  assume(*this, {Assumption::Kind::Unchanged});
  // Weights are large, so their order is not worked out where it does not matter.
  if (const auto *strided = std::get_if<Strided>(&storage->recipe)) {
    int64_t distinct = 1;
    for (const Stride &axis : strided->axes)
      distinct *= axis.step == 0 ? 1 : axis.size;
    if (distinct == strided->source.size())
      return untraced(strided->source).largestMagnitude();
    if (distinct == 1)
      return untraced(strided->source).sliced({strided->offset}, {1}, {1}).largestMagnitude();
  }
  double largest = 0;
  if (const auto *interleaved = std::get_if<Interleaved>(&storage->recipe)) {
    for (const Constant &part : interleaved->parts)
      largest = std::max(largest, untraced(part).largestMagnitude());
    return largest;
  }
  read([&](Bytes bytes) {
    largest =
        std::max(largest, numeric::largestMagnitude({storageOf(elementType()), bytes.data()},
                                                    std::ssize(bytes) / byteWidth(elementType())));
  });
  return largest;
}

bool Constant::operator==(const Constant &other) const {
  if (storage == other.storage)
    return true;
  if (!storage || !other.storage || storage->hash != other.storage->hash ||
      elementType() != other.elementType() || shape() != other.shape())
    return false;
  if (storage->identity == other.storage->identity)
    return true;
  if (isOpaque(*this) || isOpaque(other))
    return false;
  bool isEqual = size() <= kMaxSmallConstant ? heldBytes(*storage) == heldBytes(*other.storage)
                                             : storage->recipe == other.storage->recipe;
  if (isEqual)
    assume(*this, {.kind = Assumption::Kind::Same, .other = other});
  return isEqual;
}

size_t hash_value(const Constant &constant) { return Constant::Storage::of(constant).hash; }

} // namespace onnxc::graph
