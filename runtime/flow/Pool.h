// Device memory for the tensors between segments.
#pragma once

#include "runtime/executor/Backend.h"

#include <map>

namespace onnxc::runtime {

/// A block is handed out again as soon as it is dropped, so all its users must be on one stream.
class Pool {
public:
  explicit Pool(const Backend &backend) : backend(backend) {}
  Pool(const Pool &) = delete;
  /// Every block must have been dropped.
  ~Pool();

  /// Null for no bytes.
  std::shared_ptr<std::byte> take(uint64_t bytes);
  uint64_t bytesHeld() const { return held; }

private:
  const Backend &backend;
  /// By size, which is a power of two so that varying shapes leave few sizes behind.
  std::map<uint64_t, std::vector<std::byte *>> spare;
  uint64_t held = 0;
};

} // namespace onnxc::runtime
