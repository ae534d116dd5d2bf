// Keeps a model's runs apart from the moment at which its weights change.
#pragma once

#include "runtime/executor/Runner.h"

#include <mutex>
#include <shared_mutex>

namespace onnxc::runtime {

/// One for each model. Any thread may call it.
class RunGate {
public:
  /// One for each context.
  class Entry {
  public:
    Entry(RunGate &gate, const std::deque<Runner> &runners);
    ~Entry();
    Entry(const Entry &) = delete;
    Entry &operator=(const Entry &) = delete;

  private:
    RunGate &gate;
    const std::deque<Runner> &runners;
  };

  /// To be held while a run is enqueued.
  std::shared_lock<std::shared_mutex> pass();
  /// Calls `change` once all runs have finished, and holds new ones back until it returns.
  void whileIdle(const std::function<void()> &change);

private:
  /// Runs queue here behind a refit, which the shared mutex alone would let them starve.
  std::mutex turnstile;
  std::shared_mutex running;
  std::vector<const std::deque<Runner> *> contexts;
};

} // namespace onnxc::runtime
