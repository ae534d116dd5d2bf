#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <xxhash.h>

namespace onnxc::refit {

/// The XXH3 of bytes that come in pieces.
class Digest {
public:
  Digest() { XXH3_64bits_reset(state.get()); }

  void add(std::span<const std::byte> bytes) {
    XXH3_64bits_update(state.get(), bytes.data(), bytes.size());
  }
  void add(uint64_t number) { add(std::as_bytes(std::span(&number, 1))); }
  uint64_t value() const { return XXH3_64bits_digest(state.get()); }

private:
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state{XXH3_createState(),
                                                                 XXH3_freeState};
};

/// In place of the digest of a weight whose name no values can prove.
constexpr uint64_t kUnprovable = 1;

inline uint64_t digestOf(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

} // namespace onnxc::refit
