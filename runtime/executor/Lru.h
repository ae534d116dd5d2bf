#pragma once

#include <list>
#include <map>

namespace onnxc::runtime {

/// A map that remembers which entries were used last. Its values never move.
template <typename Key, typename Value>
class Lru {
public:
  size_t size() const { return entries.size(); }

  /// Counts as a use.
  Value *find(const Key &key) {
    auto found = entries.find(key);
    if (found == entries.end())
      return nullptr;
    byAge.splice(byAge.end(), byAge, found->second.age);
    return &found->second.value;
  }

  /// `key` must be new.
  Value &insert(Key key, Value value) {
    auto entry = entries.emplace(std::move(key), Entry{std::move(value)}).first;
    entry->second.age = byAge.insert(byAge.end(), &entry->first);
    return entry->second.value;
  }

  /// Drops the oldest entries for which `mayDrop(value)` holds, until `limit` are left.
  template <typename Predicate>
  void trim(size_t limit, Predicate mayDrop) {
    for (auto age = byAge.begin(); age != byAge.end() && entries.size() > limit;) {
      auto entry = entries.find(**age);
      if (mayDrop(entry->second.value)) {
        age = byAge.erase(age);
        entries.erase(entry);
      } else {
        ++age;
      }
    }
  }

private:
  struct Entry {
    Value value;
    typename std::list<const Key *>::iterator age;
  };
  std::map<Key, Entry> entries;
  std::list<const Key *> byAge;
};

} // namespace onnxc::runtime
