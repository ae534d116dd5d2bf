#include "compiler/Heartbeat.h"

#include <chrono>
#include <fmt/format.h>

namespace onnxc {

Heartbeat::Heartbeat(std::function<void(const std::string &)> report) {
  if (!report)
    return;
  thread = std::thread([this, report = std::move(report)] {
    constexpr std::chrono::seconds kPeriod{5};
    std::unique_lock lock(mutex);
    for (std::chrono::seconds elapsed = kPeriod;
         !stopped.wait_for(lock, kPeriod, [&] { return isStopped; }); elapsed += kPeriod)
      if (!current.empty())
        report(fmt::format("{} s: {}", elapsed.count(), current));
  });
}

Heartbeat::~Heartbeat() {
  if (!thread.joinable())
    return;
  std::unique_lock lock(mutex);
  isStopped = true;
  lock.unlock();
  stopped.notify_one();
  thread.join();
}

void Heartbeat::doing(std::string work) {
  std::scoped_lock lock(mutex);
  current = std::move(work);
}

} // namespace onnxc
