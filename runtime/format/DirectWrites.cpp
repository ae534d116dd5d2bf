#include "runtime/format/DirectWrites.h"

#include <cstring>
#include <fcntl.h>
#include <unistd.h>

namespace onnxc::format {

/// Whether that changed anything.
static bool setDirect(int descriptor, bool isDirect) {
  int old = fcntl(descriptor, F_GETFL), flags = isDirect ? old | O_DIRECT : old & ~O_DIRECT;
  return flags != old && fcntl(descriptor, F_SETFL, flags) == 0;
}

/// Gives an errno, or 0.
static int writeAll(int descriptor, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
    if (count >= 0)
      bytes = bytes.subspan(count);
    // The file system may want another alignment.
    else if (int error = errno;
             error != EINTR && (error != EINVAL || !setDirect(descriptor, false)))
      return error;
  }
  return 0;
}

DirectWrites::DirectWrites(int descriptor)
    : descriptor(descriptor), filling(new Buffer), writing(new Buffer) {
  setDirect(descriptor, true);
}

bool DirectWrites::wait() { return (errno = pending.valid() ? pending.get() : 0) == 0; }

bool DirectWrites::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    size_t count = std::min(bytes.size(), kBufferBytes - filled);
    std::memcpy(&filling->bytes[filled], bytes.data(), count);
    bytes = bytes.subspan(count);
    filled += count;
    if (filled < kBufferBytes)
      break;
    if (!wait())
      return false;
    std::swap(filling, writing);
    filled = 0;
    pending = std::async(std::launch::async, writeAll, descriptor, std::span(writing->bytes));
  }
  return true;
}

bool DirectWrites::finish() {
  if (!wait())
    return false;
  setDirect(descriptor, false);
  return (errno = writeAll(descriptor, std::span(filling->bytes).first(filled))) == 0;
}

} // namespace onnxc::format
