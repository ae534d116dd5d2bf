#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <future>
#include <thread>
#include <vector>

namespace onnxc::refit {

/// Calls `body` with each number below `count`. Of the calls that throw, the lowest one's exception
/// is passed on.
template <typename Body>
void inParallel(size_t count, Body body) {
  constexpr size_t kMaxThreads = 16; // Memory is the limit beyond that.
  std::vector<std::exception_ptr> errors(count);
  std::atomic<size_t> next = 0;
  auto work = [&] {
    for (size_t i = next++; i < count; i = next++) {
      try {
        body(i);
      } catch (...) {
        errors[i] = std::current_exception();
        next = count;
      }
    }
  };
  {
    std::vector<std::future<void>> helpers;
    while (helpers.size() + 1 <
           std::min({count, kMaxThreads, size_t{std::thread::hardware_concurrency()}}))
      helpers.push_back(std::async(std::launch::async, work));
    work();
  }
  for (const std::exception_ptr &error : errors)
    if (error)
      std::rethrow_exception(error);
}

} // namespace onnxc::refit
