// Temporary files and folders that an interrupt does not leave behind.
#pragma once

#include <filesystem>
#include <functional>

namespace onnxc::format {

/// A file or folder that goes with this object. It also goes if SIGINT, SIGTERM or
/// SIGHUP ends the process. A signal that the program handles or ignores is left to the program.
class Temporary {
public:
  /// Calls `create`, which makes `path` or throws, so that no signal comes in between.
  Temporary(std::filesystem::path path, const std::function<void(const char *)> &create);
  ~Temporary();
  Temporary(const Temporary &) = delete;
  Temporary &operator=(const Temporary &) = delete;

  const std::filesystem::path &path() const { return where; }

  /// A hidden name in `folder` that nobody else will choose.
  static std::filesystem::path nameIn(const std::filesystem::path &folder);

private:
  std::filesystem::path where;
};

/// In the system's folder for them. Throws std::system_error.
class TemporaryFolder : public Temporary {
public:
  TemporaryFolder();
};

} // namespace onnxc::format
