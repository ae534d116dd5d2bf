#include "schedules/ScheduleFile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/MemoryBuffer.h"

#include <fmt/format.h>

using llvm::StringRef;

namespace onnxc::schedules {

/// A `#` within quotes is part of a size's name.
static StringRef withoutComment(StringRef line) {
  bool isQuoted = false;
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '#' && !isQuoted)
      return line.take_front(i);
    if (line[i] == '\\' && isQuoted)
      ++i;
    else if (line[i] == '\'')
      isQuoted = !isQuoted;
  }
  return line;
}

/// Reads what follows `kernel`. On failure, returns why.
static std::optional<std::string> parseHeading(StringRef text, ScheduleFile::Entry &entry) {
  auto [fingerprint, rest] = llvm::getToken(text);
  if (fingerprint.empty() || !llvm::all_of(fingerprint, llvm::isHexDigit))
    return "expected the kernel's fingerprint, as --emit schedule prints it";
  entry.fingerprint = fingerprint.lower();
  auto [keyword, condition] = llvm::getToken(rest);
  if (keyword.empty())
    return std::nullopt;
  if (keyword != "if")
    return fmt::format("expected `if` or the end of the line, not `{}`", keyword.str());
  std::string error;
  std::optional<sym::Cond> guard = sym::Cond::parse(condition.trim(), &error);
  if (!guard)
    return "cannot read the condition: " + error;
  entry.guard = *guard;
  return std::nullopt;
}

llvm::Expected<ScheduleFile> ScheduleFile::parse(std::string_view text, std::string name) {
  ScheduleFile file;
  file.name = std::move(name);
  StringRef rest = text;
  rest.consume_front("\xEF\xBB\xBF");
  StringRef separator = rest.contains('\n') ? "\n" : "\r";
  for (int number = 1; !rest.empty(); ++number) {
    StringRef line;
    std::tie(line, rest) = rest.split(separator);
    line = withoutComment(line);
    llvm::SmallVector<StringRef> words;
    llvm::SplitString(line, words);
    if (words.empty())
      continue;

    std::optional<std::string> error;
    if (words.front() == "kernel")
      error = parseHeading(llvm::getToken(line).second, file.entries.emplace_back(Entry{number}));
    else if (file.entries.empty())
      error = "expected `kernel FINGERPRINT` before the first directive";
    else
      file.entries.back().directives.push_back({number, {words.begin(), words.end()}});
    if (error)
      return llvm::createStringError(file.describe(number, *error));
  }
  return file;
}

llvm::Expected<ScheduleFile> ScheduleFile::read(const std::filesystem::path &path) {
  auto contents = llvm::MemoryBuffer::getFile(path.string());
  if (!contents)
    return llvm::createStringError(fmt::format("{}: cannot read the schedule: {}", path.string(),
                                               contents.getError().message()));
  StringRef bytes = (*contents)->getBuffer();
  // PowerShell redirects output as UTF-16.
  llvm::ArrayRef<char> units(bytes.data(), bytes.size());
  std::string converted;
  if (llvm::hasUTF16ByteOrderMark(units) && llvm::convertUTF16ToUTF8String(units, converted))
    bytes = converted;
  return parse(bytes, path.string());
}

std::vector<const ScheduleFile::Entry *> ScheduleFile::find(std::string_view fingerprint) const {
  std::vector<const Entry *> found;
  for (const Entry &entry : entries)
    if (entry.fingerprint == fingerprint)
      found.push_back(&entry);
  return found;
}

std::vector<std::string> ScheduleFile::unmatched(std::span<const std::string> fingerprints) const {
  std::vector<std::string> messages;
  for (const Entry &entry : entries)
    if (!llvm::is_contained(fingerprints, entry.fingerprint))
      messages.push_back(
          describe(entry.line, "no kernel has the fingerprint " + entry.fingerprint));
  return messages;
}

std::string ScheduleFile::describe(int line, std::string_view reason) const {
  return fmt::format("{}:{}: {}", name, line, reason);
}

} // namespace onnxc::schedules
