// An operator as a plugin file describes it. docs/plugins.md has the format.
#pragma once

#include "compiler/onnx/model/Model.h"
#include "ir/symbolic/Expr.h"

namespace onnxc::importer {

/// Where a thing is written.
struct Place {
  std::string file;
  unsigned line = 1;
};
inline std::string format_as(const Place &place) {
  return place.file + ":" + std::to_string(place.line);
}

/// An operator that is one or more CUDA kernels. Its expressions are over the plugin's own names.
struct KernelPlugin {
  struct Size {
    sym::Expr value;
    Place place;
  };
  struct Dimension {
    sym::Expr size;
    /// Written `name...`: any number of axes. Elsewhere the name is their product.
    bool isGroup = false;
  };
  struct Port {
    std::string name, text;
    Place place;
    /// The name of a type that an input settles, unless `type` is defined.
    std::string typeName;
    DataType type = DataType::Undefined;
    std::vector<Dimension> shape;
    bool isOptional = false, isZeroed = false;
  };
  struct Attribute {
    enum class Kind { Int, Float, String, Ints, Floats, Ignored };
    std::string name;
    Kind kind;
    /// Its first alternative if the attribute is required.
    AttributeDef fallback;
  };
  struct Requirement {
    sym::Cond condition;
    std::string text;
    Place place;
  };
  struct Launch {
    /// A C++ expression.
    std::string call;
    Place place;
    /// Three of each.
    std::vector<Size> grid, block;
    Size sharedBytes;
  };

  std::string name;
  Place place;
  std::vector<Attribute> attributes;
  std::vector<Port> inputs, outputs, workspace;
  std::vector<Requirement> requirements;
  /// With #line directives, and its includes resolved.
  std::string source;
  std::vector<Launch> launches;
};

struct Plugins {
  std::vector<KernelPlugin> kernels;
  /// As ModelDef has them.
  decltype(ModelDef::functions) functions;
  /// Where each operator is defined.
  std::map<std::string, Place> places;
  /// All that were read.
  std::vector<std::filesystem::path> files;

  /// These throw ImportError, which names the file and the line.
  void read(const std::filesystem::path &file);
  void parse(std::string_view text, const std::string &file);
};

/// Makes the next line of source count as that one.
std::string lineDirective(const Place &place);
/// A C++ literal of exactly these bytes.
std::string stringLiteral(std::string_view text);

/// A plugin's CUDA text, which starts at `place`, as both targets compile it. The files that it
/// includes are added to `files`.
std::string prepareSource(std::string_view text, const Place &place,
                          std::vector<std::filesystem::path> &files);

/// The bytes of a text file that is named at `place`, which may be null, without a byte order mark.
std::string readText(const std::filesystem::path &file, const Place *place);

} // namespace onnxc::importer
