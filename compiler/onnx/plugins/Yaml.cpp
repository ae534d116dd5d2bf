#include "compiler/onnx/plugins/Yaml.h"

#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/YAMLParser.h"

using namespace llvm;

namespace onnxc::importer {
namespace {

class Converter {
public:
  explicit Converter(const std::string &file) : file(file) {
    sources.setDiagHandler(
        [](const SMDiagnostic &diagnostic, void *context) {
          auto &self = *static_cast<Converter *>(context);
          if (self.error.empty())
            self.error = fmt::format("{}:{}: this is not valid YAML: {}", self.file,
                                     diagnostic.getLineNo(), diagnostic.getMessage().str());
        },
        this);
  }

  /// An empty value has no place of its own, and takes that of `outer`.
  Yaml convert(yaml::Node *node, const Yaml &outer, size_t depth) {
    constexpr size_t kMaxDepth = 16;
    check();
    Yaml value{.place = outer.place, .key = outer.key};
    if (!node || isa<yaml::NullNode>(node))
      return value;
    if (isa<yaml::ScalarNode, yaml::BlockScalarNode>(node) || outer.key.empty())
      value.place.line = sources.FindLineNumber(node->getSourceRange().Start);
    if (depth > kMaxDepth)
      value.refuse("values are nested more than {} deep", kMaxDepth);
    if (auto *scalar = dyn_cast<yaml::ScalarNode>(node)) {
      SmallString<64> storage;
      value.kind = Yaml::Kind::Scalar;
      value.text = scalar->getValue(storage).str();
    } else if (auto *block = dyn_cast<yaml::BlockScalarNode>(node)) {
      value.kind = Yaml::Kind::Block;
      value.text = block->getValue().str();
    } else if (auto *list = dyn_cast<yaml::SequenceNode>(node)) {
      value.kind = Yaml::Kind::List;
      for (yaml::Node &item : *list)
        value.children.push_back(convert(&item, value, depth + 1));
    } else if (auto *map = dyn_cast<yaml::MappingNode>(node)) {
      value.kind = Yaml::Kind::Map;
      for (yaml::KeyValueNode &entry : *map) {
        Yaml key = convert(entry.getKey(), value, depth + 1);
        key.key = key.str();
        if (value.find(key.key))
          key.refuse("{:?} is given twice", key.key);
        if (value.children.empty())
          value.place = key.place;
        value.children.push_back(convert(entry.getValue(), key, depth + 1));
      }
    } else {
      value.refuse("aliases are not supported");
    }
    check();
    return value;
  }

  void check() const {
    if (!error.empty())
      throw ImportError(error);
  }

  SourceMgr sources;

private:
  const std::string &file;
  std::string error;
};

} // namespace

std::vector<Yaml> Yaml::parse(std::string_view text, const std::string &file) {
  Converter converter(file);
  yaml::Stream stream(StringRef(text), converter.sources);
  std::vector<Yaml> documents;
  for (yaml::Document &document : stream)
    if (Yaml root = converter.convert(document.getRoot(), {.place = {file}}, 0);
        root.kind != Kind::Empty)
      documents.push_back(std::move(root));
  converter.check();
  return documents;
}

const std::string &Yaml::str() const {
  if (kind == Kind::Empty)
    refuse("{:?} has no value", key);
  if (kind != Kind::Scalar && kind != Kind::Block)
    refuse("{:?} must be text, and not a {}", key, kind == Kind::List ? "list" : "map");
  return text;
}

ArrayRef<Yaml> Yaml::list() const { return kind == Kind::List ? ArrayRef(children) : *this; }

ArrayRef<Yaml> Yaml::entries() const {
  if (kind != Kind::Map && kind != Kind::Empty)
    refuse("expected lines of the form `name: value`");
  return children;
}

const Yaml *Yaml::find(StringRef name) const {
  const Yaml *found = find_if(entries(), [&](const Yaml &entry) { return entry.key == name; });
  return found == entries().end() ? nullptr : found;
}

const Yaml &Yaml::at(StringRef name) const {
  const Yaml *found = find(name);
  if (!found)
    refuse("`{}:` is missing", name.str());
  return *found;
}

void Yaml::allowOnly(ArrayRef<StringRef> keys) const {
  for (const Yaml &entry : entries())
    if (!is_contained(keys, entry.key))
      entry.refuse("unknown key {:?}; the keys here are {}", entry.key, join(keys, ", "));
}

} // namespace onnxc::importer
