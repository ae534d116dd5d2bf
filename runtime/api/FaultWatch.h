// Calls that wait take a model and a stream, and must find the contexts whose faults they report.
#pragma once

#include "runtime/executor/Runner.h"

#include <atomic>
#include <mutex>
#include <thread>

namespace onnxc::runtime {

/// One for each model. Any thread may call it.
class FaultWatch {
public:
  /// One for each context.
  class Entry {
  public:
    Entry(FaultWatch &watch, const std::deque<Runner> &runners);
    ~Entry();
    Entry(const Entry &) = delete;
    Entry &operator=(const Entry &) = delete;

    /// This thread is about to put a run on the stream.
    void runsOn(onnxc_stream on);

  private:
    friend class FaultWatch;
    FaultWatch &watch;
    const std::deque<Runner> &runners;
    std::atomic<std::thread::id> thread;
    std::atomic<onnxc_stream> stream = nullptr;
  };

  /// This thread has waited for the stream. Others may share it, and their faults are left to them.
  void report(onnxc_stream stream);

private:
  std::mutex mutex;
  std::vector<const Entry *> entries;
};

} // namespace onnxc::runtime
