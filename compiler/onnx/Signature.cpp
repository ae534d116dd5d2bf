#include "compiler/onnx/Signature.h"

#include "compiler/onnx/Import.h"
#include "compiler/onnx/Types.h"
#include "compiler/onnx/model/Error.h"
#include "ir/graph/Builder.h"

#include "llvm/ADT/StringSet.h"

using llvm::StringRef;
using onnxc::sym::Expr;

namespace onnxc::importer {
namespace {

/// What a flag says of one dimension.
struct Bounds {
  int64_t min = 0;
  std::optional<int64_t> max, typical;
  /// As the user wrote it.
  std::string flag;

  bool saysAnything() const { return max || typical; }
  bool excludes(const Bounds &other) const {
    return min > other.max.value_or(INT64_MAX) || other.min > max.value_or(INT64_MAX);
  }
};

struct ShapeOptions {
  std::vector<std::pair<std::string, Bounds>> dims;
  std::map<std::string, std::vector<Bounds>> shapes;
};

} // namespace

/// Reads N, ?, or MIN..MAX, where the last two may be followed by :TYPICAL.
static Bounds parseBounds(StringRef text, const std::string &flag) {
  auto number = [&](StringRef digits) {
    int64_t value = 0;
    if (digits.getAsInteger(10, value) || value < 0)
      fail("{}: {:?} is not a size\n  note: write a size as 128, a range as 1..64, or a range with "
           "a typical size as 1..64:8",
           flag, text.str());
    return value;
  };
  Bounds bounds{.flag = flag};
  auto [range, typical] = text.split(':');
  if (range != "?") {
    auto [min, max] = range.split("..");
    bounds.min = number(min);
    bounds.max = range.contains("..") ? number(max) : bounds.min;
  }
  if (text.contains(':'))
    bounds.typical = number(typical);
  if (bounds.min > bounds.max.value_or(INT64_MAX))
    fail("{}: the range is empty", flag);
  if (int64_t size = bounds.typical.value_or(bounds.min);
      size < bounds.min || size > bounds.max.value_or(size))
    fail("{}: the typical size is outside the range", flag);
  return bounds;
}

static ShapeOptions parseShapeOptions(const CompileOptions &options) {
  ShapeOptions parsed;
  for (const std::string &text : options.dims) {
    auto [name, value] = StringRef(text).rsplit('=');
    if (name.empty() || value.empty())
      fail("--dim {}: expected NAME=SIZE, such as seq=128 or batch=1..64:8", text);
    parsed.dims.emplace_back(name.str(), parseBounds(value, "--dim " + text));
  }
  for (const std::string &text : options.shapes) {
    auto [name, value] = StringRef(text).rsplit('=');
    if (name.empty() || !StringRef(text).contains('='))
      fail("--shape {}: expected INPUT=SIZES, such as x=1x3x224x224", text);
    auto [entry, isNew] = parsed.shapes.try_emplace(name.str());
    if (!isNew)
      fail("--shape {}: that input already has a shape", text);
    if (!value.empty())
      for (StringRef size : llvm::split(value, 'x'))
        entry->second.push_back(parseBounds(size, "--shape " + text));
  }
  return parsed;
}

namespace {

/// Names the inputs' dimensions, and gathers what the flags say of each.
class Dimensions {
public:
  explicit Dimensions(const GraphDef &graph) {
    for (const InputDef &input : graph.inputs)
      for (const InputDef::Dimension &dimension : input.shape.value_or(DeclaredShape()))
        if (const auto *name = std::get_if<std::string>(&dimension))
          taken.insert(*name);
  }

  graph::Shape shapeOf(const InputDef &input, const std::vector<Bounds> *given) {
    if (!input.shape && !given)
      fail("input {:?} has no shape, so its rank is unknown\n"
           "  note: give one with --shape, for example --shape INPUT=?x3x224x224",
           input.name);
    DeclaredShape declared = input.shape ? *input.shape : DeclaredShape(given->size());
    if (given && given->size() != declared.size())
      fail("input {:?} has {} dimensions, but is given {}", input.name, declared.size(),
           given->size());
    if (std::ssize(declared) > kMaxRank)
      fail("input {:?} has rank {}, and the limit is {}", input.name, declared.size(), kMaxRank);
    graph::Shape shape;
    for (auto [axis, dimension] : llvm::enumerate(declared)) {
      if (const auto *size = std::get_if<int64_t>(&dimension)) {
        if (given && (*size < (*given)[axis].min || *size > (*given)[axis].max.value_or(*size)))
          fail("{}: dimension {} of input {:?} is fixed at {}", (*given)[axis].flag, axis,
               input.name, *size);
        shape.emplace_back(*size);
        continue;
      }
      const auto *name = std::get_if<std::string>(&dimension);
      Entry &entry = add(name, fmt::format("{}.{}", input.name, axis));
      shape.push_back(entry.symbol);
      if (given && (*given)[axis].saysAnything())
        entry.bounds.push_back((*given)[axis]);
    }
    return shape;
  }

  /// What one input's shape says of a name holds for the inputs that say nothing of it, unless
  /// another says otherwise.
  void spreadByName() {
    for (auto &[name, all] : entries) {
      std::vector<Bounds> said;
      for (const Entry &entry : all)
        llvm::append_range(said, entry.bounds);
      if (isPlaceholder(name) || llvm::any_of(said, [&](const Bounds &each) {
            return llvm::any_of(said, [&](const Bounds &other) { return each.excludes(other); });
          }))
        continue;
      for (Entry &entry : all)
        entry.bounds = said;
    }
  }

  void constrain(const std::string &name, const Bounds &bounds) {
    auto found = entries.find(name);
    if (found == entries.end())
      fail("{}: the model has no dimension of that name\n  note: {}", bounds.flag,
           entries.empty() ? "all its inputs' dimensions are fixed"
                           : fmt::format("it has {}", fmt::join(quotedNames(), ", ")));
    if (!bounds.saysAnything())
      doubted.insert(name);
    for (Entry &entry : found->second) {
      for (const Bounds &other : entry.bounds)
        if (bounds.excludes(other))
          fail("{} and {} disagree on the dimension {:?}", other.flag, bounds.flag, name);
      entry.bounds.push_back(bounds);
    }
  }

  /// Gives what takes the place of the fixed and the `equal` symbols, and tells `signature` about
  /// the others.
  sym::Substitution settle(const sym::Substitution &equal, Signature &signature) const {
    sym::Substitution replaced = equal;
    graph::Sizes &sizes = signature.sizes;
    for (const auto &[name, all] : entries) {
      Namesakes namesakes{.isHint = !isPlaceholder(name) && !doubted.contains(name)};
      for (const Entry &entry : all) {
        auto exact = llvm::find_if(entry.bounds, [](const Bounds &b) { return b.min == b.max; });
        if (exact != entry.bounds.end()) {
          replaced.emplace(entry.symbol.name(), exact->min);
          continue;
        }
        Expr symbol = entry.symbol.substitute(equal);
        if (symbol == entry.symbol)
          namesakes.symbols.push_back(symbol);
        for (const Bounds &bounds : entry.bounds) {
          sym::Cond fits = bounds.max ? symbol >= bounds.min && symbol <= *bounds.max : sym::Cond();
          if (bounds.max && llvm::none_of(sizes.requirements, [&](const graph::Requirement &each) {
                return each.condition == fits;
              }))
            sizes.requirements.push_back(
                {fits, fmt::format("the model was compiled with {}", bounds.flag)});
          if (bounds.typical)
            sizes.typical[symbol.name()] = *bounds.typical;
        }
      }
      if (namesakes.symbols.size() > 1)
        signature.namesakes.push_back(namesakes);
    }
    return replaced;
  }

private:
  using DeclaredShape = std::vector<InputDef::Dimension>;
  struct Entry {
    Expr symbol;
    std::vector<Bounds> bounds;
  };

  /// What exporters write for a dimension that has no name.
  static bool isPlaceholder(StringRef name) {
    return llvm::is_contained<StringRef>({"none", "null", "unk", "unknown"}, name.lower());
  }

  std::string freshName(std::string name) {
    while (!taken.insert(name).second)
      name += '_';
    return name;
  }

  Entry &add(const std::string *name, const std::string &place) {
    std::string symbol = name ? *name : freshName(place);
    std::vector<Entry> &all = entries[symbol];
    if (!all.empty())
      symbol = freshName(symbol + '@' + place);
    // Kernels keep the names that start with `$` for themselves.
    return all.emplace_back(
        Entry{Expr::symbol(symbol.starts_with('$') ? freshName('_' + symbol) : symbol)});
  }

  std::vector<std::string> quotedNames() const {
    std::vector<std::string> names;
    for (const auto &[name, entry] : entries)
      names.push_back(fmt::format("{:?}", name));
    return names;
  }

  std::map<std::string, std::vector<Entry>> entries;
  llvm::StringSet<> taken, doubted;
};

} // namespace

static const InputDef &findInput(const GraphDef &graph, const std::string &name, StringRef flag) {
  std::vector<std::string> names;
  for (const InputDef &input : graph.inputs) {
    if (input.name == name)
      return input;
    names.push_back(input.name);
  }
  fail("{}: the model has no input {:?}\n  note: its inputs are {}", flag.str(), name, names);
}

static TensorDef bind(const InputDef &input, const CompileOptions::Binding &binding,
                      Dimensions &dimensions) {
  auto bytes = std::make_shared<const std::vector<std::byte>>(binding.bytes);
  TensorDef tensor{input.name, static_cast<DataType>(binding.elementType), binding.shape, *bytes,
                   bytes};
  if (tensor.type != input.type)
    fail("--bind: input {:?} is of type {}, but is given {}", input.name, nameOf(input.type),
         nameOf(tensor.type));
  checkByteCount(tensor);
  std::vector<Bounds> exact;
  for (int64_t size : tensor.shape)
    exact.push_back({size, size, {}, fmt::format("--bind with the shape {}", tensor.shape)});
  dimensions.shapeOf(input, &exact);
  return tensor;
}

static mlir::Type elementTypeOf(const InputDef &input, mlir::MLIRContext *context) {
  if (input.type == DataType::Undefined)
    fail("input {:?} is no tensor, or sequence or optional of tensors", input.name);
  mlir::Type element = toElementType(input.type, context);
  if (!element)
    fail("input {:?} is of type {}, which is not supported", input.name, nameOf(input.type));
  return element;
}

Signature resolveSignature(const GraphDef &graph, const CompileOptions &options,
                           const sym::Substitution &equal, mlir::MLIRContext *context) {
  ShapeOptions flags = parseShapeOptions(options);
  for (const auto &[name, bounds] : flags.shapes)
    findInput(graph, name, "--shape");

  Signature signature;
  Dimensions dimensions(graph);
  llvm::StringSet<> constants;
  for (const CompileOptions::Binding &binding : options.bindings) {
    signature.bound.push_back(bind(findInput(graph, binding.input, "--bind"), binding, dimensions));
    constants.insert(binding.input);
  }
  for (const TensorDef &initializer : graph.initializers)
    constants.insert(initializer.name);

  std::vector<std::pair<graph::Shape, mlir::Type>> inputs;
  std::set<std::string_view> names;
  for (const InputDef &input : graph.inputs) {
    if (constants.contains(input.name))
      continue;
    if (!names.insert(input.name).second)
      fail("the model has two inputs named {:?}", input.name);
    mlir::Type element = elementTypeOf(input, context);
    auto given = flags.shapes.find(input.name);
    signature.names.push_back(input.name);
    signature.inputs.push_back(&input);
    inputs.emplace_back(
        input.isSequence || input.isOptional
            ? graph::Shape()
            : dimensions.shapeOf(input, given == flags.shapes.end() ? nullptr : &given->second),
        element);
  }
  dimensions.spreadByName();
  for (const auto &[name, bounds] : flags.dims)
    dimensions.constrain(name, bounds);

  sym::Substitution replaced = dimensions.settle(equal, signature);
  for (auto [name, input] : llvm::zip(signature.names, inputs)) {
    auto &[shape, element] = input;
    for (Expr &size : shape)
      size = size.substitute(replaced);
    if ((sym::product(shape) * graph::byteWidth(element)).kind() == Expr::Kind::Overflow)
      fail("input {:?} has the shape {}, whose size overflows 64 bits", name,
           graph::toString(shape));
    signature.types.push_back(graph::TensorType::get(shape, element));
  }
  return signature;
}

} // namespace onnxc::importer

std::optional<std::string> onnxc::checkShapeOptions(const CompileOptions &options) {
  try {
    importer::parseShapeOptions(options);
    return std::nullopt;
  } catch (const importer::ImportError &error) {
    return error.what();
  }
}
