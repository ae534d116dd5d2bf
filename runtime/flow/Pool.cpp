#include "runtime/flow/Pool.h"

#include <bit>

namespace onnxc::runtime {

Pool::~Pool() {
  for (const auto &[size, blocks] : spare)
    for (std::byte *block : blocks)
      backend.free(block);
}

std::shared_ptr<std::byte> Pool::take(uint64_t bytes) {
  if (bytes == 0)
    return nullptr;
  uint64_t size = std::bit_ceil(alignUp(bytes));
  std::vector<std::byte *> &blocks = spare[size];
  if (blocks.empty()) {
    blocks.push_back(static_cast<std::byte *>(backend.allocate(size)));
    held += size;
  }
  std::byte *block = blocks.back();
  blocks.pop_back();
  return {block, [&blocks](std::byte *dropped) { blocks.push_back(dropped); }};
}

} // namespace onnxc::runtime
