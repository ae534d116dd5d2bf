// Says every few seconds what a long compile is doing.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

namespace onnxc {

class Heartbeat {
public:
  /// Another thread calls `report`, which may be null.
  explicit Heartbeat(std::function<void(const std::string &)> report);
  ~Heartbeat();

  /// Such as "reading the model". It is silent while that is empty.
  void doing(std::string work);

private:
  std::mutex mutex;
  std::condition_variable stopped;
  bool isStopped = false;
  std::string current;
  /// A jthread needs a later libstdc++ than users have.
  std::thread thread;
};

} // namespace onnxc
