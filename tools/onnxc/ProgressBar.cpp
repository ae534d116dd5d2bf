#include "tools/onnxc/ProgressBar.h"

#include "tools/onnxc/Terminal.h"

#include <chrono>
#include <unistd.h>

namespace onnxc::cli {
namespace {

class Bar {
public:
  ~Bar() { endLine(); }

  void show(std::string_view task, size_t done, size_t total) {
    using namespace std::chrono_literals;
    constexpr size_t kWidth = 24;
    auto now = std::chrono::steady_clock::now();
    bool isNew = task != current, isDone = done == total;
    if (!isNew && !(isTerminal && isDone) && now - shown < (isTerminal ? 100ms : 5s))
      return;
    if (isNew)
      endLine();
    current = task;
    shown = now;
    if (total == 0 || (isNew && !isTerminal))
      return message("{}", task);
    if (!isTerminal)
      return message("{}: {} of {}", task, done, total);
    fmt::print(stderr, "\ronnxc: {} [{:<{}}] {}/{}", printable(task),
               std::string(kWidth * done / total, '='), kWidth, done, total);
    isLineOpen = true;
    if (isDone)
      endLine();
  }

private:
  void endLine() {
    if (std::exchange(isLineOpen, false))
      std::fputc('\n', stderr);
  }

  bool isTerminal = isatty(STDERR_FILENO) != 0, isLineOpen = false;
  std::string current;
  std::chrono::steady_clock::time_point shown;
};

} // namespace

Progress makeProgressBar() { return std::bind_front(&Bar::show, std::make_shared<Bar>()); }

} // namespace onnxc::cli
