// The many ways in which people type an option, and the one that the compiler reads.
#pragma once

#include "compiler/Options.h"

#include <llvm/ADT/StringRef.h>

namespace onnxc {

/// What is not understood stays as it was typed, for the checks to refuse.
CompileOptions withPlainSpellings(CompileOptions options);

/// "sm_90" for sm90, 90, 9.0, SM_90 or H100.
std::string plainTarget(llvm::StringRef name);

/// "f16" for fp16, FP16, float16 or half, and so on.
std::string plainNumberFormat(llvm::StringRef name);

struct NamedSizes {
  std::string name;
  /// Each is "8", "?" or "1..64", perhaps with a typical size such as ":8".
  std::vector<std::string> sizes;
};

/// Reads "x=1,3,224,224", "x:1x3x224x224", "x:[-1,3]" or several of them. Empty if it cannot.
std::vector<NamedSizes> parseNamedSizes(llvm::StringRef text);

/// The `names` that the pattern stands for. Unless it is one of them, its * is any text and its ?
/// any character.
std::vector<std::string> matchNames(const std::string &pattern, std::span<const std::string> names);

} // namespace onnxc
