// The first bytes of model.bin.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <xxhash.h>

namespace onnxc::format {

static_assert(std::endian::native == std::endian::little, "model.bin is little-endian");

constexpr std::array<char, 8> kMagic = {'\x89', 'O', 'N', 'N', 'X', 'C', '\r', '\n'};

/// The sections follow the header and each other with no gap, so checksums cover every byte.
struct Section {
  uint64_t offset, bytes, checksum;
};

struct Header {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t reserved;
  Section weights, code, metadata;
  std::array<std::byte, 160> padding;
  uint64_t checksum;

  uint64_t computeChecksum() const { return XXH3_64bits(this, offsetof(Header, checksum)); }
};
static_assert(sizeof(Header) == 256);

} // namespace onnxc::format
