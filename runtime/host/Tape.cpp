#include "runtime/host/Tape.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

namespace onnxc::host {
namespace {
using namespace runtime;

struct Tape : Recording {
  void launch(onnxc_stream) const override {
    for (const std::function<void()> &work : entries)
      work();
  }

  std::vector<std::function<void()>> entries;
};

thread_local Tape *recording = nullptr;

bool holds(Recorder::Condition condition) {
  return std::ranges::all_of(condition, [](const std::byte *flag) {
    int64_t value = 0;
    std::memcpy(&value, flag, sizeof(value));
    return value != 0;
  });
}

class TapeRecorder : public Recorder {
public:
  std::unique_ptr<Recording> record(const Work &work) override {
    auto tape = std::make_unique<Tape>();
    std::shared_ptr<void> restore(
        nullptr, [outer = std::exchange(recording, tape.get())](void *) { recording = outer; });
    work(nullptr);
    return tape;
  }

  void branch(onnxc_stream, Condition condition, const Work &ifSo, const Work &otherwise) override {
    std::shared_ptr<Recording> first = record(ifSo), second = record(otherwise);
    enqueue([=, flags = std::vector(condition.begin(), condition.end())] {
      (holds(flags) ? first : second)->launch(nullptr);
    });
  }

  void loop(onnxc_stream, Condition condition, const Work &body) override {
    std::shared_ptr<Recording> round = record(body);
    enqueue([=, flags = std::vector(condition.begin(), condition.end())] {
      while (holds(flags))
        round->launch(nullptr);
    });
  }

  void besideCapture(const std::function<void()> &work) override { work(); }
};

} // namespace

std::unique_ptr<Recorder> createRecorder() { return std::make_unique<TapeRecorder>(); }

void enqueue(std::function<void()> work) {
  if (recording)
    recording->entries.push_back(std::move(work));
  else
    work();
}

} // namespace onnxc::host
