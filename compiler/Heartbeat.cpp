#include "compiler/Heartbeat.h"

#include <chrono>
#include <fmt/format.h>

namespace onnxc {

Heartbeat::Heartbeat(std::function<void(const std::string &)> report) {
  if (!report)
    return;
  thread = std::jthread([this, report = std::move(report)](const std::stop_token &stop) {
    constexpr std::chrono::seconds kPeriod{5};
    std::unique_lock lock(mutex);
    for (std::chrono::seconds elapsed = kPeriod;
         !stopped.wait_for(lock, stop, kPeriod, [&] { return stop.stop_requested(); });
         elapsed += kPeriod)
      if (!current.empty())
        report(fmt::format("{} s: {}", elapsed.count(), current));
  });
}

void Heartbeat::doing(std::string work) {
  std::scoped_lock lock(mutex);
  current = std::move(work);
}

} // namespace onnxc
