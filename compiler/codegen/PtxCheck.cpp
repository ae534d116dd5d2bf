#include "compiler/codegen/PtxCheck.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"

using llvm::StringRef;

namespace onnxc::codegen {

/// By name, whether it is written.
using Registers = llvm::MapVector<StringRef, bool>;

/// An instruction writes its first operand, which may be a list, unless that is an address.
static void record(StringRef instruction, Registers &registers) {
  if (instruction.ltrim().starts_with("@"))
    instruction = llvm::getToken(instruction).second;
  size_t first = instruction.find('%');
  bool isList = instruction.take_front(first).rtrim().ends_with("{");
  size_t endOfWritten = instruction.find_first_of(isList ? "}" : "[,", isList ? first : 0);
  for (size_t at = first; at != StringRef::npos; at = instruction.find('%', at + 1)) {
    StringRef name = instruction.drop_front(at + 1).take_while(llvm::isAlnum);
    if (llvm::is_contained({"p", "rs", "r", "rd", "f", "fd"}, name.rtrim("0123456789")) &&
        llvm::isDigit(name.back()))
      registers[name] |= at < endOfWritten;
  }
}

std::optional<StringRef> findUnwrittenRegister(StringRef ptx) {
  Registers registers;
  for (StringRef line : llvm::split(ptx, '\n')) {
    // Each function declares its registers anew, and the last is followed by nothing.
    if (line.contains(".entry ") || line.contains(".func ") || line.end() == ptx.end()) {
      for (auto [name, isWritten] : registers)
        if (!isWritten)
          return name;
      registers.clear();
    }
    for (StringRef instruction : llvm::split(line.split("//").first, ';'))
      record(instruction, registers);
  }
  return std::nullopt;
}

} // namespace onnxc::codegen
