#include "tools/onnxc/Terminal.h"

#include <fmt/ranges.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/ConvertUTF.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/Unicode.h>

namespace onnxc::cli {

std::string printable(std::string_view text) {
  std::string result;
  const auto *next = reinterpret_cast<const llvm::UTF8 *>(text.data());
  for (const auto *end = next + text.size(); next < end;) {
    const auto *start = next;
    llvm::UTF32 code = 0;
    bool valid =
        llvm::convertUTF8Sequence(&next, end, &code, llvm::strictConversion) == llvm::conversionOK;
    if (valid &&
        (code == '\n' || code == '\t' || llvm::sys::unicode::isPrintable(static_cast<int>(code)))) {
      result.append(start, next);
    } else {
      result += fmt::format("\\x{:02x}", *start);
      next = start + 1;
    }
  }
  return result;
}

llvm::json::Value jsonText(llvm::StringRef text) {
  return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
}

llvm::json::Value jsonTexts(llvm::ArrayRef<std::string> texts) {
  return llvm::json::Array(llvm::map_range(texts, jsonText));
}

void printJson(const llvm::json::Value &value) {
  fmt::println("{}", llvm::formatv("{0:2}", value).str());
}

void printTable(llvm::ArrayRef<std::vector<std::string>> rows) {
  std::vector<size_t> widths;
  for (const auto &row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (auto [width, cell] : llvm::zip(widths, row))
      width = std::max(width, cell.size());
  }
  for (const auto &row : rows) {
    std::string line;
    for (auto [width, cell] : llvm::zip(widths, row))
      line += fmt::format("  {:{}}", cell, width);
    printLine("{}", llvm::join(llvm::split(llvm::StringRef(line).rtrim(' '), '\n'), "\\n"));
  }
}

std::string formatBytes(uint64_t bytes) {
  for (auto [unit, name] : {std::pair(1e9, "GB"), {1e6, "MB"}, {1e3, "kB"}})
    if (static_cast<double>(bytes) >= unit)
      return fmt::format("{:.1f} {}", static_cast<double>(bytes) / unit, name);
  return fmt::format("{} B", bytes);
}

std::string countOf(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string formatNames(llvm::ArrayRef<std::string> names, size_t limit) {
  if (names.size() <= limit)
    return fmt::format("{:?}", fmt::join(names, ", "));
  return fmt::format("{:?}, {} more, {:?}", fmt::join(names.take_front(limit - 2), ", "),
                     names.size() - limit + 1, names.back());
}

std::string suggest(llvm::StringRef word, llvm::ArrayRef<std::string> candidates) {
  std::string suggestion;
  size_t closest = std::clamp<size_t>(word.size() / 2, 1, 3) + 1;
  for (const std::string &candidate : candidates) {
    size_t distance = word.edit_distance_insensitive(candidate);
    if (distance < closest) {
      closest = distance;
      suggestion = fmt::format("; did you mean {}?", candidate);
    }
  }
  return suggestion;
}

} // namespace onnxc::cli
