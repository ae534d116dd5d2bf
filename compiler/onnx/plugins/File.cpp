// Reads plugin files, and refuses all that is wrong with one whatever the model.
#include "compiler/onnx/model/FunctionText.h"
#include "compiler/onnx/plugins/Yaml.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/Regex.h"

using llvm::ArrayRef;
using llvm::SmallVector;
using llvm::StringRef;

namespace onnxc::importer {
namespace {
using Kind = KernelPlugin::Attribute::Kind;
using Port = KernelPlugin::Port;

bool isName(StringRef text) {
  static const llvm::Regex kName("^[A-Za-z_][A-Za-z0-9_]*$");
  return kName.match(text);
}

/// At the commas outside parentheses.
SmallVector<StringRef> splitList(StringRef text) {
  SmallVector<StringRef> items;
  size_t start = 0;
  int depth = 0;
  for (auto [position, letter] : llvm::enumerate(text)) {
    depth += (letter == '(') - (letter == ')');
    if (letter == ',' && depth == 0)
      items.push_back(text.slice(std::exchange(start, position + 1), position).trim());
  }
  if (!text.trim().empty())
    items.push_back(text.substr(start).trim());
  return items;
}

DataType typeNamed(StringRef name) {
  name = llvm::StringSwitch<StringRef>(name)
             .Cases("float", "f32", "fp32", "float32")
             .Cases("half", "f16", "fp16", "float16")
             .Cases("double", "f64", "float64")
             .Case("bf16", "bfloat16")
             .Case("int", "int32")
             .Default(name);
  for (int number = 1; number <= static_cast<int>(DataType::BFloat16); ++number)
    if (auto type = static_cast<DataType>(number); bitWidth(type) != 0 && nameOf(type) == name)
      return type;
  return DataType::Undefined;
}

template <typename T>
T parseNumber(StringRef text, const Yaml &where) {
  T number{};
  if constexpr (std::is_integral_v<T>) {
    if (text == "true" || text == "false")
      return text == "true";
    if (!llvm::to_integer(text, number, 10))
      where.refuse("{:?} is not an integer", text.str());
  } else if (!llvm::to_float(text, number)) {
    where.refuse("{:?} is not a number", text.str());
  }
  return number;
}

template <typename T>
std::vector<T> parseNumbers(StringRef text, const Yaml &where) {
  if (!text.consume_front("[") || !text.consume_back("]"))
    where.refuse("expected a list such as [1, 2]");
  std::vector<T> numbers;
  for (StringRef item : splitList(text))
    numbers.push_back(parseNumber<T>(item, where));
  return numbers;
}

std::filesystem::path fileNamedBy(const Yaml &value) {
  return std::filesystem::path(value.place.file).parent_path() / value.str();
}

class KernelReader {
public:
  KernelPlugin read(const Yaml &root, std::vector<std::filesystem::path> &files) {
    root.allowOnly({"operator", "attributes", "inputs", "outputs", "workspace", "requires",
                    "source", "kernel", "grid", "block", "shared", "launches", "function"});
    auto entriesOf = [&](StringRef key) {
      return root.find(key) ? root.at(key).entries() : ArrayRef<Yaml>();
    };
    for (const Yaml &entry : entriesOf("attributes"))
      plugin.attributes.push_back(readAttribute(entry));
    for (const Yaml &entry : entriesOf("inputs"))
      plugin.inputs.push_back(readPort(entry, /*isInput=*/true));
    // A size may use a name that only a later input settles.
    for (const Port &input : plugin.inputs)
      checkNames(input);
    for (const Yaml &entry : root.at("outputs").entries())
      checkNames(plugin.outputs.emplace_back(readPort(entry, /*isInput=*/false)));
    if (plugin.outputs.empty())
      root.at("outputs").refuse("an operator needs an output");
    for (const Yaml &entry : entriesOf("workspace"))
      checkNames(plugin.workspace.emplace_back(readPort(entry, /*isInput=*/false)));
    if (const Yaml *requirements = root.find("requires"))
      for (const std::string &text : itemsOf(*requirements))
        plugin.requirements.push_back(
            {checked<sym::Cond>(text, *requirements), text, requirements->place});
    readLaunches(root);

    const Yaml &source = root.at("source");
    if (source.kind == Yaml::Kind::Block) {
      plugin.source = prepareSource(source.text, source.place, files);
    } else {
      std::filesystem::path file = files.emplace_back(fileNamedBy(source));
      plugin.source = prepareSource(readText(file, &source.place), {file.string()}, files);
    }
    return std::move(plugin);
  }

private:
  /// All names become C++ variables or types.
  void declare(StringRef name, const Yaml &where) {
    if (!isName(name))
      where.refuse("{:?} cannot be a name, which has only letters, digits and _", name.str());
    if (!names.insert(name).second)
      where.refuse("the name {:?} is used for two things", name.str());
  }

  KernelPlugin::Attribute readAttribute(const Yaml &entry) {
    auto [type, rest] = StringRef(entry.str()).split('=');
    StringRef value = rest.trim();
    std::optional<Kind> kind = llvm::StringSwitch<std::optional<Kind>>(type.trim())
                                   .Case("int", Kind::Int)
                                   .Case("float", Kind::Float)
                                   .Case("string", Kind::String)
                                   .Case("ints", Kind::Ints)
                                   .Case("floats", Kind::Floats)
                                   .Case("ignored", Kind::Ignored)
                                   .Default(std::nullopt);
    if (!kind)
      entry.refuse("expected int, float, string, ints, floats or ignored, and then perhaps a "
                   "default, as in `{}: float = 0.5`",
                   entry.key);
    KernelPlugin::Attribute attribute{entry.key, *kind};
    if (kind != Kind::Ignored)
      declare(entry.key, entry);
    if (kind == Kind::Int || kind == Kind::Ints)
      (kind == Kind::Int ? sizes : lists).insert(entry.key);
    if (!StringRef(entry.text).contains('='))
      return attribute;
    if (kind == Kind::Int)
      attribute.fallback = parseNumber<int64_t>(value, entry);
    else if (kind == Kind::Float)
      attribute.fallback = parseNumber<float>(value, entry);
    else if (kind == Kind::Ints)
      attribute.fallback = parseNumbers<int64_t>(value, entry);
    else if (kind == Kind::Floats)
      attribute.fallback = parseNumbers<float>(value, entry);
    else
      attribute.fallback = value.trim("\"'").str();
    return attribute;
  }

  Port readPort(const Yaml &entry, bool isInput) {
    static const llvm::Regex kPort("^([a-z]+ +)?([A-Za-z0-9_]+) *\\[(.*)\\]$");
    declare(entry.key, entry);
    SmallVector<StringRef> parts;
    if (entry.kind != Yaml::Kind::Scalar || !kPort.match(entry.text, &parts))
      entry.refuse("expected a type and a shape, as in `{}: float32[n, 3]`", entry.key);
    Port port{entry.key, entry.text, entry.place};
    if (StringRef word = parts[1].trim(), allowed = isInput ? "optional" : "zeroed";
        !word.empty()) {
      if (word != allowed)
        entry.refuse("{:?} cannot stand before this type, only {:?}", word.str(), allowed.str());
      (isInput ? port.isOptional : port.isZeroed) = true;
    }
    readType(parts[2], port, isInput, entry);
    for (StringRef text : splitList(parts[3])) {
      bool isGroup = text.consume_back("...");
      text = text.rtrim();
      if (isGroup && !isName(text))
        entry.refuse("`...` needs a name before it, as in `batch...`");
      if (isGroup && isInput &&
          llvm::any_of(port.shape, std::mem_fn(&KernelPlugin::Dimension::isGroup)))
        entry.refuse("an input's shape can have `...` only once");
      if (isInput && isName(text) && !sizes.contains(text)) {
        declare(text, entry);
        sizes.insert(text);
        if (isGroup)
          groups.insert(text);
      }
      if (isGroup && !groups.contains(text))
        entry.refuse("`{0}...` needs an input whose shape brings in `{0}...`", text.str());
      port.shape.push_back({parse<sym::Expr>(text, entry), isGroup});
    }
    return port;
  }

  void readType(StringRef name, Port &port, bool isInput, const Yaml &entry) {
    port.type = typeNamed(name);
    if (port.type != DataType::Undefined)
      return;
    if (!llvm::isUpper(name.front()))
      entry.refuse("unknown type {:?}; write one such as float32 or int64, or a capital such as T "
                   "for whichever an input has",
                   name.str());
    port.typeName = name;
    if (types.contains(name))
      return;
    if (!isInput || port.isOptional)
      entry.refuse("no input that is always there has settled the type {}", port.typeName);
    declare(name, entry);
    types.insert(name);
  }

  /// `pads[0]` becomes the symbol `pads.0`.
  template <typename Formula>
  static Formula parse(StringRef given, const Yaml &where) {
    static const llvm::Regex kElement("\\[ *([0-9]+) *\\]");
    std::string text = given.trim().str(), error;
    while (kElement.match(text))
      text = kElement.sub(".\\1", text);
    std::optional<Formula> formula = Formula::parse(text, &error);
    if (!formula)
      where.refuse("in {:?}: {}", given.str(), error);
    return *formula;
  }

  void checkNames(const sym::SymbolSet &used, const Place &place) const {
    for (StringRef name : used)
      if (!sizes.contains(name) && !(name.contains('.') && lists.contains(name.split('.').first)))
        fail("{}: {:?} is neither a size in an input's shape nor an integer attribute", place,
             name.str());
  }
  void checkNames(const Port &port) const {
    for (const KernelPlugin::Dimension &dimension : port.shape)
      checkNames(dimension.size.symbols(), port.place);
  }
  template <typename Formula>
  Formula checked(StringRef text, const Yaml &where) const {
    auto formula = parse<Formula>(text, where);
    checkNames(formula.symbols(), where.place);
    return formula;
  }

  /// YAML cuts `[ceildiv(n, 256)]` in two, so the items are joined and cut again.
  static std::vector<std::string> itemsOf(const Yaml &value) {
    std::string all = llvm::join(llvm::map_range(value.list(), std::mem_fn(&Yaml::str)), ", ");
    SmallVector<StringRef> items = splitList(all);
    return {items.begin(), items.end()};
  }

  std::vector<KernelPlugin::Size> readExtents(const Yaml &value) const {
    std::vector<KernelPlugin::Size> extents;
    for (const std::string &text : itemsOf(value))
      extents.push_back({checked<sym::Expr>(text, value), value.place});
    if (extents.empty() || extents.size() > 3)
      value.refuse("a {} has one to three sizes", value.key);
    extents.resize(3, {1, value.place});
    return extents;
  }

  void readLaunches(const Yaml &root) {
    const SmallVector<StringRef> keys = {"kernel", "grid", "block", "shared"};
    const Yaml *several = root.find("launches");
    for (StringRef key : keys)
      if (several && root.find(key))
        root.at(key).refuse("with `launches:`, `{}:` belongs in each of them", key.str());
    if (several && several->list().empty())
      several->refuse("an operator needs a launch");
    for (const Yaml &each : several ? several->list() : root) {
      if (several)
        each.allowOnly(keys);
      const Yaml &call = each.at("kernel"), *shared = each.find("shared");
      if (!StringRef(call.str()).contains('(') || StringRef(call.text).contains("<<<"))
        call.refuse("expected a call with its arguments and no <<< >>>, as in `scale(x, y, n)`");
      plugin.launches.push_back({call.text,
                                 call.place,
                                 readExtents(each.at("grid")),
                                 readExtents(each.at("block")),
                                 {shared ? checked<sym::Expr>(shared->str(), *shared) : 0,
                                  (shared ? *shared : call).place}});
    }
  }

  KernelPlugin plugin;
  llvm::StringSet<> names, sizes, groups, lists, types;
};

FunctionDef functionFromText(const std::string &text, Place place) {
  std::variant<FunctionDef, SyntaxError> parsed = parseFunction(text);
  if (const auto *error = std::get_if<SyntaxError>(&parsed)) {
    place.line += error->line - 1;
    fail("{}: this is not an ONNX function: {}", place, error->message);
  }
  return std::get<FunctionDef>(std::move(parsed));
}

/// The model's function of that name, or else its graph.
void addModel(Plugins &plugins, const std::string &name, const Yaml &value) {
  std::filesystem::path file = plugins.files.emplace_back(fileNamedBy(value));
  ModelDef model;
  try {
    model = readModel(file, std::nullopt);
  } catch (const ImportError &error) {
    value.refuse("{:?}: {}", file.string(), error.what());
  }
  llvm::append_range(plugins.files, model.externalFiles);
  std::erase_if(model.graph.inputs, [&](const InputDef &input) {
    return llvm::is_contained(
        llvm::map_range(model.graph.initializers, std::mem_fn(&TensorDef::name)), input.name);
  });
  model.functions.try_emplace({name, ""}, std::move(model.graph));

  // Its other functions may have the names of different ones elsewhere.
  std::string own = " of the plugin " + name;
  std::function<void(GraphDef &)> rename = [&](GraphDef &graph) {
    for (NodeDef &node : graph.nodes) {
      if (model.functionFor(node))
        node.overload += own;
      for (auto &[key, attribute] : node.attributes)
        if (auto *inner = std::get_if<std::shared_ptr<const GraphDef>>(&attribute)) {
          GraphDef copy = **inner;
          rename(copy);
          *inner = std::make_shared<const GraphDef>(std::move(copy));
        }
    }
  };
  for (auto &[key, function] : model.functions) {
    function.opsets.insert(model.opsets.begin(), model.opsets.end());
    rename(function.body);
    plugins.functions[{key.first, key.second + own}] = function;
  }
  plugins.functions[{name, ""}] = model.functions.at({name, ""});
}

} // namespace

void Plugins::parse(std::string_view text, const std::string &file) {
  std::vector<Yaml> documents = Yaml::parse(text, file);
  if (documents.empty())
    fail("{}: the plugin file describes no operator", file);
  for (const Yaml &root : documents) {
    const Yaml &heading = root.at("operator");
    // PyTorch writes domain::Name.
    auto [domain, op] = StringRef(heading.str()).rsplit("::");
    StringRef dotted = heading.text;
    std::string name = op.empty() ? dotted.str() : (domain + "." + op).str();
    if (auto [front, back] = StringRef(name).rsplit('.'); front == "ai.onnx")
      name = back.str();
    if (auto [earlier, isNew] = places.try_emplace(name, heading.place); !isNew)
      heading.refuse("{:?} is defined already, at {}", name, earlier->second);

    const Yaml *function = root.find("function");
    if (!function) {
      kernels.push_back(KernelReader().read(root, files));
      kernels.back().name = name;
      kernels.back().place = heading.place;
      continue;
    }
    root.allowOnly({"operator", "function"});
    if (function->kind == Yaml::Kind::Block)
      functions[{name, ""}] = functionFromText(function->text, function->place);
    else
      addModel(*this, name, *function);
  }
}

void Plugins::read(const std::filesystem::path &file) {
  if (llvm::is_contained<StringRef>({".so", ".dll", ".cu", ".onnx"}, file.extension().string()))
    fail("{}: a plugin is a YAML file, which names CUDA source or an ONNX model; see "
         "docs/plugins.md",
         file.string());
  files.push_back(file);
  parse(readText(file, nullptr), file.string());
}

} // namespace onnxc::importer
