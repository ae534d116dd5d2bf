// Where a program's kernels report the checks that fail: memory that the CPU reads without a copy.
#pragma once

#include "runtime/executor/Backend.h"

#include <optional>

namespace onnxc::runtime {

/// As format::Check describes it.
struct FaultRecord {
  int64_t value, complementOfSize;
};

/// Any thread may call it, while kernels run too.
class Faults {
public:
  explicit Faults(const Backend &backend);

  /// For the device and the CPU alike. Null for a program without checks.
  std::byte *data() const { return static_cast<std::byte *>(memory.get()); }

  /// Describes the first check that has failed, and forgets them all.
  std::optional<std::string> take() const;

private:
  const format::ProgramT &program;
  std::shared_ptr<void> memory;
};

} // namespace onnxc::runtime
