// Writing a file whole or not at all, and never over one that is being read. Everything here throws
// format::Error, with the file's name in its message.
#pragma once

#include "runtime/format/Temporary.h"

#include <cstdio>
#include <optional>
#include <span>
#include <string_view>

namespace onnxc::format {

class DirectWrites;

/// Until `commit`, an earlier file at `path` is untouched, and the new one has no name, so that not
/// even SIGKILL leaves it behind. A file system without O_TMPFILE gets a Temporary instead.
class OutputFile {
public:
  explicit OutputFile(std::filesystem::path path);
  ~OutputFile();

  /// Before the first write. Until any other call, writes then go past the page cache.
  void writeDirectly();
  void write(std::span<const std::byte> bytes);
  void seek(long offset);
  /// Waits until what was written is on the disk.
  void sync();
  /// The new file has the mode of the one that it replaces, and its owner where that is allowed.
  void commit();

  const std::filesystem::path &path() const { return destination; }

private:
  void check(bool succeeded) const;
  void flush();

  std::filesystem::path destination;
  std::optional<Temporary> named;
  std::unique_ptr<FILE, int (*)(FILE *)> file{nullptr, std::fclose};
  std::unique_ptr<DirectWrites> direct;
};

void writeWhole(const std::filesystem::path &path, std::string_view bytes);

/// Refuses if the two name one file, by any spelling or link. `role` says what `input` is, such as
/// "the model".
void refuseToReplace(const std::filesystem::path &output, const std::filesystem::path &input,
                     std::string_view role);

} // namespace onnxc::format
