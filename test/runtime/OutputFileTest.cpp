#include "runtime/format/OutputFile.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <csignal>
#include <fstream>
#include <sys/wait.h>
#include <unistd.h>

namespace onnxc::format {
namespace fs = std::filesystem;

/// Of a child process that does this.
static int signalThatEnds(const std::function<void()> &work) {
  pid_t child = fork();
  if (child == 0) {
    for (int number : {SIGINT, SIGTERM, SIGHUP})
      std::signal(number, SIG_DFL);
    work();
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

static void makeFolder(const char *path) { fs::create_directory(path); }

TEST_CASE("a signal in the middle of a write leaves only the earlier file") {
  int number = GENERATE(SIGINT, SIGTERM, SIGHUP, SIGKILL);
  TemporaryFolder folder;
  fs::path path = folder.path() / "file";
  writeWhole(path, "earlier");
  CHECK(signalThatEnds([&] {
          OutputFile file(path);
          file.write(std::as_bytes(std::span("a part of a later one")));
          file.sync();
          std::raise(number);
        }) == number);
  CHECK(std::vector<fs::path>(fs::directory_iterator(folder.path()), {}) == std::vector{path});
  CHECK(fs::file_size(path) == 7);
}

TEST_CASE("a signal removes the temporaries of its own process, and still ends it") {
  int number = GENERATE(SIGINT, SIGTERM, SIGHUP);
  TemporaryFolder parents;
  CHECK(signalThatEnds([&] {
          Temporary file(parents.path() / "file",
                         [](const char *path) { std::ofstream(path) << 1; });
          Temporary folder(parents.path() / "folder", makeFolder);
          for (int index = 0; index < 300; ++index)
            std::ofstream(folder.path() / std::to_string(index)) << index;
          std::raise(number);
        }) == number);
  CHECK(fs::is_empty(parents.path()));
}

TEST_CASE("a signal that the program ignores stays ignored") {
  TemporaryFolder parents;
  CHECK(signalThatEnds([&] {
          std::signal(SIGHUP, SIG_IGN);
          Temporary folder(parents.path() / "folder", makeFolder);
          std::raise(SIGHUP);
          if (!fs::exists(folder.path()))
            std::raise(SIGKILL);
        }) == 0);
}

} // namespace onnxc::format
