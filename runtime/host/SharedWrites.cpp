#include "runtime/host/SharedWrites.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace onnxc::host {

static constexpr const char *kOutside = "it accesses shared memory past its end";
static constexpr const char *kRacesWithCopy =
    "it writes shared memory without waiting for an asynchronous copy to it";

void SharedWrites::startBlock() {
  for (Writer &writer : threads) {
    for (const Copy &copy : writer.copies)
      mark(copy.to, kCopyBytes, {});
    writer.copies.clear();
    ++writer.fences;
  }
}

bool SharedWrites::mark(unsigned to, unsigned bytes, Word latest) {
  bool wasInFlight = false;
  for (unsigned i = to / kWordBytes; i * kWordBytes < to + bytes; ++i)
    wasInFlight |= std::exchange(words[i], latest).fences == kInFlight;
  return wasInFlight;
}

const char *SharedWrites::startCopy(unsigned thread, unsigned to, const void *pack) {
  if (size_t{to} + kCopyBytes > words.size() * kWordBytes)
    return kOutside;
  Writer &writer = threads[thread];
  Copy &copy = writer.copies.emplace_back(Copy{to, writer.groups});
  std::memcpy(copy.pack.data(), pack, kCopyBytes);
  // Meanwhile a read gets neither the old bytes nor the new.
  std::fill_n(memory + to, kCopyBytes, kPoison);
  return mark(to, kCopyBytes, {thread, kInFlight}) ? kRacesWithCopy : nullptr;
}

void SharedWrites::waitCopies(unsigned thread, unsigned pendingGroups) {
  Writer &writer = threads[thread];
  auto copy = writer.copies.begin();
  for (; copy != writer.copies.end() && writer.groups - copy->group > pendingGroups; ++copy) {
    std::ranges::copy(copy->pack, memory + copy->to);
    mark(copy->to, kCopyBytes, {thread, writer.fences + 1});
  }
  writer.copies.erase(writer.copies.begin(), copy);
}

const char *SharedWrites::store(unsigned thread, unsigned to, unsigned bytes) {
  if (size_t{to} + bytes > words.size() * kWordBytes)
    return kOutside;
  return mark(to, bytes, {thread, threads[thread].fences + 1}) ? kRacesWithCopy : nullptr;
}

const char *SharedWrites::readAsync(unsigned pack) const {
  if (size_t{pack} + kCopyBytes > words.size() * kWordBytes)
    return kOutside;
  for (unsigned i = 0; i < kCopyBytes / kWordBytes; ++i) {
    Word word = words[pack / kWordBytes + i];
    if (word.fences == kInFlight)
      return "its tensor cores read shared memory without a wait for an asynchronous copy to it";
    if (threads[word.thread].fences < word.fences)
      return "its tensor cores read shared memory without a proxy fence after the write";
  }
  return nullptr;
}

} // namespace onnxc::host
