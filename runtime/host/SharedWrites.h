// When a write to a block's shared memory can be seen: as late as the PTX ISA allows. An
// asynchronous copy arrives with the wait for it, and wgmma sees a write after its thread's fence.
#pragma once

#include "runtime/format/KernelAbi.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace onnxc::host {

/// All ones are a NaN in every float type.
constexpr char kPoison = '\xff';

/// Addresses count bytes from `memory`. A result that is not null says what rule was broken.
class SharedWrites {
public:
  SharedWrites(char *memory, size_t bytes, unsigned numThreads)
      : memory(memory), words(bytes / kWordBytes), threads(numThreads) {}

  /// Settles whatever the block before left.
  void startBlock();

  [[nodiscard]] const char *startCopy(unsigned thread, unsigned to, const void *pack);
  void commitCopies(unsigned thread) { ++threads[thread].groups; }
  void waitCopies(unsigned thread, unsigned pendingGroups);
  [[nodiscard]] const char *store(unsigned thread, unsigned to, unsigned bytes);
  void fence(unsigned thread) { ++threads[thread].fences; }
  [[nodiscard]] const char *readAsync(unsigned pack) const;

private:
  static constexpr unsigned kWordBytes = 4;
  static constexpr uint32_t kInFlight = UINT32_MAX;

  /// Its latest write is published once `thread` has passed that many fences.
  struct Word {
    uint32_t thread = 0, fences = 0;
  };
  struct Copy {
    unsigned to;
    uint32_t group;
    std::array<char, kCopyBytes> pack;
  };
  struct Writer {
    /// The oldest first.
    std::vector<Copy> copies;
    uint32_t groups = 0, fences = 0;
  };

  /// Returns whether a copy to any of those words was in flight.
  bool mark(unsigned to, unsigned bytes, Word latest);

  char *memory;
  std::vector<Word> words;
  std::vector<Writer> threads;
};

} // namespace onnxc::host
