// Writes a long file past the page cache. Finding fresh pages for that takes longer than the disk
// does, many times so in a virtual machine.
#pragma once

#include <future>
#include <memory>
#include <span>

namespace onnxc::format {

/// The disk takes one buffer while the caller fills the other. Both functions give false, with
/// errno set, if a write has failed.
class DirectWrites {
public:
  /// From the start of the file. Where it cannot be written directly, it is written as any other.
  explicit DirectWrites(int descriptor);

  bool write(std::span<const std::byte> bytes);
  /// Leaves an ordinary descriptor, at the end of what was written.
  bool finish();

private:
  static constexpr size_t kBufferBytes = 4 << 20, kAlignment = 4096;
  struct alignas(kAlignment) Buffer {
    std::array<std::byte, kBufferBytes> bytes;
  };

  bool wait();

  int descriptor;
  std::unique_ptr<Buffer> filling, writing;
  size_t filled = 0;
  /// Gives an errno, or 0. It is last, so that the buffers outlive it.
  std::future<int> pending;
};

} // namespace onnxc::format
