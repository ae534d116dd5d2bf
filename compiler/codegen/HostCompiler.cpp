#include "compiler/codegen/HostCompiler.h"

#include "compiler/codegen/DeviceHeaders.h"
#include "runtime/format/OutputFile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/CachePruning.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

using namespace llvm;

namespace onnxc::codegen {
namespace {

constexpr uint64_t kMaxCacheBytes = uint64_t{1} << 30;

Expected<std::string> findCompiler() {
  std::string name = sys::fs::can_execute(ONNXC_BUILD_CXX) ? ONNXC_BUILD_CXX : "c++";
  if (std::string chosen = sys::Process::GetEnv("ONNXC_HOST_CXX").value_or(""); !chosen.empty())
    name = chosen;
  ErrorOr<std::string> path = sys::findProgramByName(name);
  if (path && sys::fs::can_execute(*path))
    return *path;
  return createStringError(fmt::format("the host target needs a C++20 compiler, and \"{}\" was not "
                                       "found\n  note: name one in ONNXC_HOST_CXX",
                                       name));
}

std::vector<std::string> compilerFlags(bool optimize) {
  // Without start files and the C++ library, linking takes a few milliseconds.
  std::vector<std::string> flags = {"-std=c++20",
                                    "-DONNXC_HOST",
                                    optimize ? "-O2" : "-O0",
                                    "-shared",
                                    "-fPIC",
                                    "-nostdlib",
                                    "-s",
                                    "-w",
                                    "-pipe",
                                    "-fwrapv",
                                    "-fno-strict-aliasing",
                                    "-ffp-contract=off",
                                    "-fno-math-errno",
                                    "-fno-exceptions",
                                    "-fno-rtti",
                                    "-fno-stack-protector",
                                    "-fno-asynchronous-unwind-tables",
                                    "-fvisibility-inlines-hidden"};
#ifdef __x86_64__
  flags.insert(flags.end(), {"-mf16c", "-mfma"});
#endif
  std::string extra = sys::Process::GetEnv("ONNXC_HOST_CXXFLAGS").value_or("");
  SmallVector<StringRef> words;
  SplitString(extra, words);
  flags.insert(flags.end(), words.begin(), words.end());
  return flags;
}

Expected<std::string> readFile(const Twine &path) {
  auto buffer = MemoryBuffer::getFile(path);
  if (!buffer)
    return createFileError(path, buffer.getError());
  return (*buffer)->getBuffer().str();
}

/// Makes its folder too. Nobody ever sees a part of the file.
Error writeFile(const std::string &path, StringRef bytes) {
  if (std::error_code error = sys::fs::create_directories(sys::path::parent_path(path)))
    return createFileError(path, error);
  try {
    format::writeWhole(path, bytes);
  } catch (const std::runtime_error &error) {
    return createStringError(error.what());
  }
  return Error::success();
}

/// Named after everything that decides the library's bytes. Empty if the user has no cache folder.
std::string cacheFile(const std::string &compiler, ArrayRef<std::string> flags, StringRef source) {
  SmallString<128> path;
  sys::fs::file_status status;
  if (!sys::path::cache_directory(path) || sys::fs::status(compiler, status))
    return "";
  BLAKE3 hash;
  hash.update(fmt::format("{} {} {} {}", compiler, status.getSize(),
                          sys::toTimeT(status.getLastModificationTime()), flags));
  for (const DeviceHeader &header : deviceHeaders())
    hash.update(header.text);
  hash.update(source);
  // pruneCache removes only files with this prefix.
  sys::path::append(path, "onnxc", "host", "llvmcache-" + toHex(hash.final<16>()));
  return path.str().str();
}

Expected<std::string> runCompiler(const std::string &compiler, ArrayRef<std::string> flags,
                                  StringRef source) {
  std::optional<format::TemporaryFolder> scratch;
  try {
    scratch.emplace();
  } catch (const std::system_error &error) {
    return createStringError(error.what());
  }
  std::string folder = scratch->path();

  std::string input = folder + "/kernels.cpp", output = folder + "/kernels.so",
              log = folder + "/log";
  for (const DeviceHeader &header : deviceHeaders())
    if (Error error = writeFile(folder + "/" + header.name, header.text))
      return error;
  if (Error error = writeFile(input, source))
    return error;

  SmallVector<StringRef> command = {compiler};
  append_range(command, flags);
  command.append({input, "-o", output, "-lm"});
  std::string reason;
  if (sys::ExecuteAndWait(compiler, command, std::nullopt, {StringRef(), log, log}, 0, 0, &reason))
    return createStringError(fmt::format("{} failed on the generated kernels: {}\n{}", compiler,
                                         reason, expectedToOptional(readFile(log)).value_or("")));
  return readFile(output);
}

} // namespace

std::string hostEntry(const std::string &symbol, unsigned numArguments) {
  std::vector<std::string> arguments;
  for (unsigned i = 0; i < numArguments; ++i)
    arguments.push_back(fmt::format("onnxc::host::Argument{{arguments[{}]}}", i));
  return fmt::format(
      "extern \"C\" void {0}(onnxc::host::Thread *thread, void *const *arguments) {{\n"
      "  onnxc::host::self = thread;\n"
      "  onnxc::{0}({1});\n"
      "}}\n",
      symbol, fmt::join(arguments, ", "));
}

Expected<std::string> compileForHost(const std::string &source, bool optimize) {
  Expected<std::string> compiler = findCompiler();
  if (!compiler)
    return compiler.takeError();
  std::vector<std::string> flags = compilerFlags(optimize);
  std::string cached = cacheFile(*compiler, flags, source);
  if (std::optional<std::string> library = expectedToOptional(readFile(cached));
      library && !library->empty())
    return *library;

  Expected<std::string> library = runCompiler(*compiler, flags, source);
  // A cache that cannot be written only costs time.
  if (library && !cached.empty() && !errorToBool(writeFile(cached, *library)))
    pruneCache(sys::path::parent_path(cached), {.MaxSizeBytes = kMaxCacheBytes});
  return library;
}

} // namespace onnxc::codegen
