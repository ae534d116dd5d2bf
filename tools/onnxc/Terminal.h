// All that the program prints goes through here, so that no name can steer the terminal.
#pragma once

#include <fmt/format.h>
#include <llvm/ADT/ArrayRef.h>
#include <llvm/Support/JSON.h>
#include <string>
#include <vector>

namespace onnxc::cli {

/// Escapes control characters but for newline and tab, and bytes that are not UTF-8.
std::string printable(std::string_view text);

/// A line on standard output.
template <typename... Args>
void printLine(fmt::format_string<Args...> format, Args &&...args) {
  fmt::println("{}", printable(fmt::format(format, std::forward<Args>(args)...)));
}

/// A line on standard error.
template <typename... Args>
void message(fmt::format_string<Args...> format, Args &&...args) {
  fmt::println(stderr, "onnxc: {}", printable(fmt::format(format, std::forward<Args>(args)...)));
}

/// A string for JSON, which must be UTF-8.
llvm::json::Value jsonText(llvm::StringRef text);
llvm::json::Value jsonTexts(llvm::ArrayRef<std::string> texts);
void printJson(const llvm::json::Value &value);

/// Left-aligned columns.
void printTable(llvm::ArrayRef<std::vector<std::string>> rows);

/// Such as "1.5 MB".
std::string formatBytes(uint64_t bytes);

/// Such as "1 call" or "2 calls".
std::string countOf(size_t count, std::string_view noun);

/// Quoted, with a count in place of the middle of a long list.
std::string formatNames(llvm::ArrayRef<std::string> names, size_t limit = 8);

/// "; did you mean X?" if a candidate is spelled much like `word`, else nothing.
std::string suggest(llvm::StringRef word, llvm::ArrayRef<std::string> candidates);

} // namespace onnxc::cli
