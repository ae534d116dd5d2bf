// A YAML document as a tree whose values know their lines.
#pragma once

#include "compiler/onnx/model/Error.h"
#include "compiler/onnx/plugins/Plugin.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace onnxc::importer {

/// What is asked of it and is not there, or is of another kind, throws an ImportError.
struct Yaml {
  enum class Kind { Empty, Scalar, Block, List, Map };

  /// One for each document that is not empty.
  static std::vector<Yaml> parse(std::string_view text, const std::string &file);

  /// Of a scalar or a block.
  const std::string &str() const;
  /// A scalar counts as a list of one.
  llvm::ArrayRef<Yaml> list() const;
  llvm::ArrayRef<Yaml> entries() const;
  /// Null if the map lacks the key.
  const Yaml *find(llvm::StringRef name) const;
  const Yaml &at(llvm::StringRef name) const;
  void allowOnly(llvm::ArrayRef<llvm::StringRef> keys) const;

  template <typename... Arguments>
  [[noreturn]] void refuse(fmt::format_string<Arguments...> format,
                           Arguments &&...arguments) const {
    fail("{}: {}", place, fmt::format(format, std::forward<Arguments>(arguments)...));
  }

  Kind kind = Kind::Empty;
  /// A block's is that of its first line of text.
  Place place;
  /// The one that it, or the list that holds it, stands under.
  std::string key;
  std::string text;
  std::vector<Yaml> children;
};

} // namespace onnxc::importer
