// The exceptions that Python sees.
#pragma once

#include <onnxc/runtime.h>
#include <stdexcept>

namespace onnxc::python {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct ColdShape : Error {
  using Error::Error;
};

inline void check(onnxc_status status) {
  if (status == ONNXC_COLD_SHAPE)
    throw ColdShape(onnxc_last_error());
  if (status != ONNXC_OK)
    throw Error(onnxc_last_error());
}

} // namespace onnxc::python
