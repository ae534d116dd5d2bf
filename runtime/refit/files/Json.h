#pragma once

#include "runtime/refit/Tensor.h"

#include <flatbuffers/flexbuffers.h>

namespace onnxc::refit {

/// An object, read with the parser that FlatBuffers has. A key that is absent gives null.
class Json {
public:
  /// Throws format::Error.
  explicit Json(Bytes text);

  flexbuffers::Map root() const { return flexbuffers::GetRoot(buffer).AsMap(); }

private:
  std::vector<uint8_t> buffer;
};

} // namespace onnxc::refit
