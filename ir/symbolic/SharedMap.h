// A map from expressions whose copies share their entries. Private to this folder.
#pragma once

#include "ir/symbolic/Expr.h"

#include <array>
#include <bit>

namespace onnxc::sym {

/// A digital search tree over the keys' hashes. A copy costs nothing, and a write copies only the
/// path to its entry, so a scoped assumption does not pay for all that was known before.
template <typename T>
class SharedMap {
public:
  bool empty() const { return count == 0; }
  size_t size() const { return count; }

  /// Null if there is no such entry.
  const T *find(const Expr &key) const {
    const Entry *entry = root.get();
    for (size_t path = key.hash(); entry && entry->key != key; path = std::rotr(path, kBits))
      entry = entry->children[path % kChildren].get();
    return entry ? &entry->value : nullptr;
  }

  T &operator[](const Expr &key) {
    std::shared_ptr<Entry> *slot = &root;
    for (size_t path = key.hash(); *slot; path = std::rotr(path, kBits)) {
      if (slot->use_count() > 1)
        *slot = std::make_shared<Entry>(**slot);
      if ((*slot)->key == key)
        return (*slot)->value;
      slot = &(*slot)->children[path % kChildren];
    }
    ++count;
    *slot = std::make_shared<Entry>();
    (*slot)->key = key;
    return (*slot)->value;
  }

private:
  static constexpr int kBits = 2;
  static constexpr size_t kChildren = size_t{1} << kBits;

  struct Entry {
    Expr key;
    T value = {};
    std::array<std::shared_ptr<Entry>, kChildren> children;
  };
  std::shared_ptr<Entry> root;
  size_t count = 0;
};

} // namespace onnxc::sym
