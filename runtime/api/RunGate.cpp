#include "runtime/api/RunGate.h"

namespace onnxc::runtime {

static void finish(const std::deque<Runner> &runners) {
  for (const Runner &runner : runners)
    runner.executor->finish();
}

RunGate::Entry::Entry(RunGate &gate, const std::deque<Runner> &runners)
    : gate(gate), runners(runners) {
  std::scoped_lock lock(gate.turnstile);
  gate.contexts.push_back(&runners);
}

RunGate::Entry::~Entry() {
  finish(runners);
  std::scoped_lock lock(gate.turnstile);
  std::erase(gate.contexts, &runners);
}

std::shared_lock<std::shared_mutex> RunGate::pass() {
  std::scoped_lock lock(turnstile);
  return std::shared_lock(running);
}

void RunGate::whileIdle(const std::function<void()> &change) {
  std::scoped_lock first(turnstile);
  std::scoped_lock alone(running);
  for (const std::deque<Runner> *runners : contexts)
    finish(*runners);
  change();
}

} // namespace onnxc::runtime
