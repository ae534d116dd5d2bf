#include "runtime/executor/Faults.h"

#include <atomic>
#include <bit>
#include <cstring>
#include <fmt/format.h>

namespace onnxc::runtime {

static std::string describe(const format::CheckT &check, int64_t bits, int64_t size) {
  std::string value = check.is_float
                          ? fmt::to_string(std::bit_cast<float>(static_cast<uint32_t>(bits)))
                          : fmt::to_string(bits);
  std::string message =
      fmt::format(fmt::runtime(check.message), fmt::arg("value", value), fmt::arg("size", size));
  return check.node.empty() ? message : fmt::format("node {:?}: {}", check.node, message);
}

Faults::Faults(const Backend &backend) : program(backend.program) {
  if (size_t bytes = program.checks.size() * sizeof(FaultRecord); bytes > 0) {
    memory = backend.allocateMapped(bytes);
    std::memset(memory.get(), 0, bytes);
  }
}

std::optional<std::string> Faults::take() const {
  std::optional<std::string> first;
  std::span records(static_cast<FaultRecord *>(memory.get()), program.checks.size());
  for (size_t i = 0; i < records.size(); ++i) {
    std::atomic_ref mark(records[i].complementOfSize);
    // A plain load is all that a run without faults pays.
    int64_t taken = mark.load(std::memory_order_relaxed) == 0 ? 0 : mark.exchange(0);
    if (taken != 0 && !first)
      first = describe(*program.checks[i], std::atomic_ref(records[i].value).load(), ~taken);
  }
  return first;
}

} // namespace onnxc::runtime
