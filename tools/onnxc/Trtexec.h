#pragma once

#include <llvm/ADT/StringRef.h>
#include <optional>
#include <string>

namespace onnxc::cli {

/// What to write in place of a flag of trtexec's, such as "--saveEngine=model.plan".
/// docs/migrating.md has the same table.
std::optional<std::string> translateTrtexecFlag(llvm::StringRef argument);

} // namespace onnxc::cli
