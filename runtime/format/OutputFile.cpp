#include "runtime/format/OutputFile.h"

#include "runtime/format/DirectWrites.h"
#include "runtime/format/Model.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

namespace onnxc::format {
namespace fs = std::filesystem;

static fs::path folderOf(const fs::path &path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

/// The only name that an unnamed file can be linked by without privileges.
static std::string pathOf(int descriptor) { return fmt::format("/proc/self/fd/{}", descriptor); }

void OutputFile::check(bool succeeded) const {
  if (!succeeded)
    throw Error(fmt::format("cannot write {}: {}", destination.string(),
                            std::generic_category().message(errno)));
}

OutputFile::OutputFile(fs::path path) : destination(std::move(path)) {
  struct stat earlier{};
  bool replaces = stat(destination.c_str(), &earlier) == 0;
  // Renaming over a device or a folder would destroy it.
  if (replaces && !S_ISREG(earlier.st_mode))
    throw Error(fmt::format("cannot write {}: it is not a regular file", destination.string()));

  mode_t mode = replaces ? S_IRUSR | S_IWUSR : DEFFILEMODE;
  int descriptor = open(folderOf(destination).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor >= 0 && access(pathOf(descriptor).c_str(), F_OK) != 0)
    close(std::exchange(descriptor, -1));
  if (descriptor < 0)
    named.emplace(Temporary::nameIn(folderOf(destination)), [&](const char *name) {
      descriptor = open(name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
      check(descriptor >= 0);
    });
  file.reset(fdopen(descriptor, "wb"));
  check(file != nullptr);
  if (!replaces)
    return;
  // Only root may give a file away, and some file systems have no modes.
  if (fchown(descriptor, earlier.st_uid, earlier.st_gid) != 0)
    std::ignore = fchown(descriptor, -1, earlier.st_gid);
  fchmod(descriptor, earlier.st_mode & ACCESSPERMS);
}

OutputFile::~OutputFile() = default;

void OutputFile::writeDirectly() { direct = std::make_unique<DirectWrites>(fileno(file.get())); }

void OutputFile::write(std::span<const std::byte> bytes) {
  if (direct)
    return check(direct->write(bytes));
  check(bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size());
}

void OutputFile::flush() {
  check(direct ? direct->finish() : std::fflush(file.get()) == 0);
  direct.reset();
}

void OutputFile::seek(long offset) {
  flush();
  check(std::fseek(file.get(), offset, SEEK_SET) == 0);
}

void OutputFile::sync() {
  flush();
  check(fsync(fileno(file.get())) == 0);
}

void OutputFile::commit() {
  flush();
  // A link cannot replace a file, so it gets another name for an instant.
  if (!named)
    named.emplace(Temporary::nameIn(folderOf(destination)), [&](const char *name) {
      check(linkat(AT_FDCWD, pathOf(fileno(file.get())).c_str(), AT_FDCWD, name,
                   AT_SYMLINK_FOLLOW) == 0);
    });
  check(std::fclose(file.release()) == 0 &&
        std::rename(named->path().c_str(), destination.c_str()) == 0);
  named.reset();
}

void writeWhole(const fs::path &path, std::string_view bytes) {
  OutputFile file(path);
  file.write(std::as_bytes(std::span(bytes)));
  file.commit();
}

void refuseToReplace(const fs::path &output, const fs::path &input, std::string_view role) {
  if (output.empty() || input.empty())
    return;
  std::error_code error;
  // A timing cache may not exist yet.
  auto resolve = [&](const fs::path &path) {
    return fs::weakly_canonical(fs::absolute(path, error), error);
  };
  if (fs::equivalent(output, input, error) ||
      (!resolve(output).empty() && resolve(output) == resolve(input)))
    throw Error(fmt::format("writing {} would replace {}, which is {}; choose another name",
                            output.string(), input.string(), role));
}

} // namespace onnxc::format
