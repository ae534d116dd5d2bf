#include "runtime/api/FaultWatch.h"

namespace onnxc::runtime {

FaultWatch::Entry::Entry(FaultWatch &watch, const std::deque<Runner> &runners)
    : watch(watch), runners(runners) {
  std::scoped_lock lock(watch.mutex);
  watch.entries.push_back(this);
}

FaultWatch::Entry::~Entry() {
  std::scoped_lock lock(watch.mutex);
  std::erase(watch.entries, this);
}

void FaultWatch::Entry::runsOn(onnxc_stream on) {
  thread.store(std::this_thread::get_id(), std::memory_order_relaxed);
  stream.store(on, std::memory_order_relaxed);
}

void FaultWatch::report(onnxc_stream stream) {
  std::scoped_lock lock(mutex);
  for (const Entry *entry : entries)
    if (entry->thread.load() == std::this_thread::get_id() && entry->stream.load() == stream)
      reportFaults(entry->runners);
}

} // namespace onnxc::runtime
