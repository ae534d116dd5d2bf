#include "runtime/format/Temporary.h"

#include <array>
#include <atomic>
#include <csignal>
#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <random>
#include <sys/stat.h>
#include <unistd.h>
#include <vector>

namespace onnxc::format {
namespace fs = std::filesystem;
namespace {

constexpr std::array kSignals = {SIGINT, SIGTERM, SIGHUP};

/// A spin lock, since a signal handler takes it too.
std::atomic_flag isBusy;
/// Never destroyed: a signal may come while the process exits.
std::vector<const char *> *live;
/// A child of fork must not remove its parent's files.
std::atomic<pid_t> owner;

sigset_t allSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (int number : kSignals)
    sigaddset(&signals, number);
  return signals;
}

/// This thread takes no signal meanwhile, and a handler on another waits.
class Lock {
public:
  Lock() {
    sigset_t signals = allSignals();
    pthread_sigmask(SIG_BLOCK, &signals, &before);
    while (isBusy.test_and_set())
      sched_yield();
  }
  ~Lock() {
    isBusy.clear();
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }
  Lock(const Lock &) = delete;
  Lock &operator=(const Lock &) = delete;

private:
  sigset_t before;
};

/// With system calls alone, as a signal handler must.
void removeNow(int parent, const char *path) {
  // Other threads and child processes may still be adding files.
  constexpr int kMaxAttempts = 8;
  if (unlinkat(parent, path, 0) == 0 || errno != EISDIR)
    return;
  for (int attempt = 0; attempt < kMaxAttempts && unlinkat(parent, path, AT_REMOVEDIR) != 0;
       ++attempt) {
    int folder = openat(parent, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0)
      return;
    alignas(dirent64) std::array<char, 1024> entries;
    for (ssize_t size = 0; (size = getdents64(folder, entries.data(), entries.size())) > 0;)
      for (ssize_t at = 0; at < size;) {
        const auto *entry = reinterpret_cast<const dirent64 *>(&entries[at]);
        if (std::string_view name = entry->d_name; name != "." && name != "..")
          removeNow(folder, entry->d_name);
        at += entry->d_reclen;
      }
    close(folder);
  }
}

void removeAllAndEnd(int number) {
  if (owner == getpid()) {
    // The lock is kept, so that no thread makes another.
    while (isBusy.test_and_set())
      sched_yield();
    for (const char *path : *live)
      removeNow(AT_FDCWD, path);
  }
  std::signal(number, SIG_DFL);
  sigset_t own;
  sigemptyset(&own);
  sigaddset(&own, number);
  pthread_sigmask(SIG_UNBLOCK, &own, nullptr);
  std::raise(number);
  // The first process of a container is not ended by a signal that it has no handler for.
  _exit(128 + number);
}

void replaceHandlers(void (*from)(int), void (*to)(int)) {
  for (int number : kSignals) {
    struct sigaction action{};
    if (sigaction(number, nullptr, &action) != 0 || action.sa_handler != from)
      continue;
    action = {};
    action.sa_handler = to;
    action.sa_mask = allSignals();
    sigaction(number, &action, nullptr);
  }
}

void forgetParentsFiles() {
  isBusy.clear();
  live = new std::vector<const char *>;
  owner = getpid();
  replaceHandlers(removeAllAndEnd, SIG_DFL);
}

} // namespace

Temporary::Temporary(fs::path path, const std::function<void(const char *)> &create)
    : where(std::move(path)) {
  [[maybe_unused]] static int once = [] {
    live = new std::vector<const char *>;
    owner = getpid();
    return pthread_atfork(nullptr, nullptr, forgetParentsFiles);
  }();
  Lock lock;
  live->reserve(live->size() + 1);
  replaceHandlers(SIG_DFL, removeAllAndEnd);
  try {
    create(where.c_str());
  } catch (...) {
    if (live->empty())
      replaceHandlers(removeAllAndEnd, SIG_DFL);
    throw;
  }
  live->push_back(where.c_str());
}

Temporary::~Temporary() {
  Lock lock;
  std::error_code ignored;
  if (std::erase(*live, where.c_str()) > 0)
    fs::remove_all(where, ignored);
  if (live->empty())
    replaceHandlers(removeAllAndEnd, SIG_DFL);
}

fs::path Temporary::nameIn(const fs::path &folder) {
  std::random_device random;
  return fs::absolute(folder / fmt::format(".onnxc-{:08x}{:08x}.tmp", random(), random()));
}

TemporaryFolder::TemporaryFolder()
    : Temporary(nameIn(fs::temp_directory_path()), [](const char *path) {
        if (mkdir(path, S_IRWXU) != 0)
          throw std::system_error(errno, std::generic_category(),
                                  fmt::format("cannot make the temporary folder {}", path));
      }) {}

} // namespace onnxc::format
