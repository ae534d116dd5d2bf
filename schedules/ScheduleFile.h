// Schedules as text. docs/scheduling.md describes the form.
//
//   kernel 3f2a9c0d1e4b5a67 if seq % 8 == 0   # a comment
//     split i0 256 guard -> block thread
//     bind block block.x
#pragma once

#include "ir/symbolic/Expr.h"

#include "llvm/Support/Error.h"

#include <filesystem>

namespace onnxc::schedules {

class ScheduleFile {
public:
  struct Directive {
    int line;
    std::vector<std::string> words;
  };
  struct Entry {
    int line;
    std::string fingerprint;
    sym::Cond guard;
    std::vector<Directive> directives;
  };

  /// An error reads "FILE:LINE: reason".
  static llvm::Expected<ScheduleFile> parse(std::string_view text, std::string name);
  static llvm::Expected<ScheduleFile> read(const std::filesystem::path &path);

  /// A kernel's alternatives, in order.
  std::vector<const Entry *> find(std::string_view fingerprint) const;
  /// "FILE:LINE: reason" for each entry that is for none of these kernels.
  std::vector<std::string> unmatched(std::span<const std::string> fingerprints) const;
  /// "FILE:LINE: reason".
  std::string describe(int line, std::string_view reason) const;

  /// What reports name in place of a rule.
  std::string origin = "file";

private:
  std::string name;
  std::vector<Entry> entries;
};

} // namespace onnxc::schedules
