// Plugins' source as text. No toolkit lies beside NVRTC, so its includes are settled here.
#include "compiler/onnx/model/Error.h"
#include "compiler/onnx/plugins/Plugin.h"

#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Regex.h"

using llvm::StringRef;

namespace onnxc::importer {

std::string stringLiteral(std::string_view text) {
  std::string literal;
  llvm::raw_string_ostream(literal).write_escaped(text);
  return '"' + literal + '"';
}

std::string lineDirective(const Place &place) {
  return fmt::format("#line {} {}\n", place.line, stringLiteral(place.file));
}

std::string readText(const std::filesystem::path &file, const Place *place) {
  constexpr size_t kMaxBytes = 16 << 20;
  std::string where = place ? fmt::format("{}: ", *place) : "";
  auto buffer = llvm::MemoryBuffer::getFile(file.string());
  if (!buffer)
    fail("{}cannot read {:?}: {}", where, file.string(), buffer.getError().message());
  StringRef bytes = (*buffer)->getBuffer();
  llvm::ArrayRef<char> all(bytes.begin(), bytes.end());
  if (bytes.size() > kMaxBytes || bytes.contains('\0'))
    fail("{}{:?} is {}", where, file.string(),
         llvm::hasUTF16ByteOrderMark(all) ? "UTF-16; save it as UTF-8"
                                          : "not a text file of at most 16 MiB");
  bytes.consume_front("\xEF\xBB\xBF");
  std::string text = bytes.str();
  std::erase(text, '\r');
  return text;
}

/// PlainCuda.cuh has what kernels use of them.
static bool isProvided(StringRef header) {
  return llvm::is_contained<StringRef>(
      {"cfloat", "climits", "cmath", "cstddef", "cstdint", "cstdio", "cuda.h", "cuda_bf16.h",
       "cuda_fp16.h", "cuda_runtime.h", "cuda_runtime_api.h", "device_launch_parameters.h",
       "float.h", "limits.h", "math.h", "stddef.h", "stdint.h", "stdio.h"},
      header);
}

static void append(std::string &source, StringRef text, Place place,
                   std::vector<std::filesystem::path> &included) {
  static const llvm::Regex kInclude("^[ \t]*#[ \t]*include[ \t]*([<\"])([^>\"]+)[>\"](.*)$"),
      kDynamicShared("extern[ \t]+__shared__([^;]*\\[[ \t]*\\])[ \t]*;");
  source += lineDirective(place);
  for (StringRef line : llvm::split(text, '\n')) {
    llvm::SmallVector<StringRef> parts;
    if (!kInclude.match(line, &parts)) {
      source += kDynamicShared.sub("ONNXC_EXTERN_SHARED\\1 ONNXC_AT_DYNAMIC_SHARED;", line);
    } else if (std::filesystem::path file =
                   (std::filesystem::path(place.file).parent_path() / parts[2].str())
                       .lexically_normal();
               parts[1] == "\"" && llvm::sys::fs::is_regular_file(file.string())) {
      if (!llvm::is_contained(included, file)) {
        included.push_back(file);
        append(source, readText(file, &place), {file.string()}, included);
        source += lineDirective(place);
      }
      source += parts[3];
    } else if (isProvided(parts[2])) {
      source += parts[3];
    } else {
      // Only the preprocessor knows whether the line counts.
      source +=
          "#error " +
          stringLiteral(fmt::format("{} is neither beside this file nor a header that plugins have",
                                    parts[2].str()));
    }
    source += '\n';
    ++place.line;
  }
}

std::string prepareSource(std::string_view text, const Place &place,
                          std::vector<std::filesystem::path> &files) {
  std::string source;
  std::vector<std::filesystem::path> included;
  append(source, text, place, included);
  llvm::append_range(files, included);
  return source;
}

} // namespace onnxc::importer
