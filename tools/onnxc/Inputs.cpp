#include "tools/onnxc/Inputs.h"

#include "compiler/Spellings.h"
#include "tools/onnxc/Terminal.h"
#include "tools/onnxc/tensors/Files.h"

#include <fmt/ranges.h>
#include <llvm/Support/FileSystem.h>
#include <random>

namespace onnxc::cli {
namespace {

namespace fs = std::filesystem;

/// Takes tensors by name or by position. Those by position fill the inputs that are left.
class Assignment {
public:
  explicit Assignment(InputInfos infos) : infos(infos), slots(infos.size()) {
    for (const onnxc_tensor_info &info : infos)
      names.emplace_back(info.name);
  }

  bool isInput(const std::string &name) const { return llvm::is_contained(names, name); }

  void addPositional(Tensor tensor, const std::string &source) {
    positional.push_back({std::move(tensor), source});
  }

  void addNamed(const std::string &name, Tensor tensor, const std::string &source) {
    auto &slot = slots[indexOf(name, source)];
    if (slot)
      throw Error("input {:?} is given twice, by {} and {}", name, slot->source, source);
    slot = {std::move(tensor), source};
  }

  void addArgument(const std::string &argument) {
    if (llvm::sys::fs::exists(argument) || argument.find('=') == std::string::npos)
      return addFile(argument);
    // Names and paths may both hold '=', so the longest name that the model knows decides.
    size_t split = argument.rfind('=');
    while (split > argument.find('=') && !isInput(argument.substr(0, split)))
      split = argument.rfind('=', split - 1);
    std::string name = argument.substr(0, split), file = argument.substr(split + 1);
    indexOf(name, argument); // A wrong name matters more than what is in its file.
    addNamed(name, readTensor(file), file);
  }

  std::vector<Tensor> finish() {
    placePositional();
    std::vector<Tensor> tensors;
    for (auto [info, name, slot] : llvm::zip_equal(infos, names, slots)) {
      const ElementType &type = ElementType::of(info.dtype);
      if (!slot)
        throw Error("input {:?}, {}[{}], is missing; {}", name, type.name,
                    fmt::join(std::span(info.dim_names, info.ndim), ", "), listInputs());
      try {
        std::string file = slot->tensor.file;
        tensors.emplace_back(convert(std::move(slot->tensor), type)).file = std::move(file);
      } catch (const Error &error) {
        throw Error("input {:?}, from {}: {}", name, slot->source, error.what());
      }
    }
    return tensors;
  }

private:
  struct Given {
    Tensor tensor;
    std::string source;
  };

  std::string listInputs() const {
    return fmt::format("the model takes {}{}{}", countOf(names.size(), "input"),
                       names.empty() ? "" : ": ", formatNames(names));
  }

  size_t indexOf(const std::string &name, const std::string &source) const {
    auto found = llvm::find(names, name);
    if (found == names.end())
      throw Error("{}: there is no input {:?}; {}{}", source, name, listInputs(),
                  suggest(name, names));
    return found - names.begin();
  }

  void addFile(const std::string &file) {
    std::vector<Tensor> tensors = readTensors(file);
    bool isArchive = tensors.size() > 1 || fs::path(file).extension() == ".npz";
    size_t unnamed = 0;
    for (Tensor &tensor : tensors) {
      std::string name = tensor.name;
      // numpy.savez calls the arrays that it is given without names arr_0, arr_1, ...
      if (isArchive && (isInput(name) || name != fmt::format("arr_{}", unnamed++)))
        addNamed(name, std::move(tensor), file);
      else
        addPositional(std::move(tensor), file);
    }
  }

  void placePositional() {
    std::vector<std::string> open, ownNames;
    for (auto [name, slot] : llvm::zip_equal(names, slots))
      if (!slot)
        open.push_back(name);
    if (positional.size() > open.size())
      throw Error("{} is one input too many; {}", positional[open.size()].source, listInputs());
    // A shell's input_*.pb puts 10 before 2, so files that name just these inputs are believed.
    for (const Given &given : positional)
      ownNames.push_back(given.tensor.name);
    if (ownNames != open && std::ranges::is_permutation(ownNames, open)) {
      message("note: the inputs are not in the model's order; going by the names in the files");
      open = ownNames;
    }
    for (auto [name, given] : llvm::zip(open, positional))
      addNamed(name, std::move(given.tensor), given.source);
  }

  InputInfos infos;
  std::vector<std::string> names;
  std::vector<std::optional<Given>> slots;
  std::vector<Given> positional;
};

/// Of the dimensions that vary, by name.
class Sizes {
public:
  explicit Sizes(InputInfos infos) : infos(infos) {
    for (const onnxc_tensor_info &info : infos)
      for (int axis = 0; axis < info.ndim; ++axis)
        if (info.shape[axis] < 0)
          sizes[info.dim_names[axis]] = info.typical_shape[axis];
  }

  void setDim(const std::string &text) {
    for (const auto &[name, given] : parse("--dim", text)) {
      if (!sizes.contains(name) || given.size() != 1)
        throw Error("--dim {}: expected one size for one of the dimensions that vary, which are {}",
                    text, llvm::to_vector(llvm::make_first_range(sizes)));
      sizes[name] = usualOf(given[0], sizes[name]);
    }
  }

  void setShape(const std::string &text) {
    for (const NamedSizes &given : parse("--shape", text)) {
      auto info = llvm::find_if(infos, [&](auto &each) { return each.name == given.name; });
      if (info == infos.end())
        throw Error("--shape {}: the model has no input {:?}", text, given.name);
      bool fits = std::ssize(given.sizes) == info->ndim;
      for (int axis = 0; fits && axis < info->ndim; ++axis) {
        int64_t size = usualOf(given.sizes[axis], shapeOf(*info)[axis]);
        if (info->shape[axis] < 0)
          sizes[info->dim_names[axis]] = size;
        fits = info->shape[axis] < 0 || info->shape[axis] == size;
      }
      if (!fits)
        throw Error("--shape {}: input {:?} was compiled with the shape [{}]", text, given.name,
                    fmt::join(std::span(info->dim_names, info->ndim), ", "));
    }
  }

  Shape shapeOf(const onnxc_tensor_info &info) const {
    Shape shape;
    for (int axis = 0; axis < info.ndim; ++axis)
      shape.push_back(info.shape[axis] < 0 ? sizes.at(info.dim_names[axis]) : info.shape[axis]);
    return shape;
  }

private:
  static std::vector<NamedSizes> parse(const char *flag, const std::string &text) {
    std::vector<NamedSizes> items = parseNamedSizes(text);
    if (items.empty())
      throw Error("{} {}: expected a name and sizes, such as batch=8 or x=1x3x224x224", flag, text);
    return items;
  }

  static int64_t usualOf(llvm::StringRef size, int64_t otherwise) {
    llvm::StringRef digits = size.contains(':') ? size.split(':').second : size;
    if (llvm::all_of(digits, llvm::isDigit) && !llvm::to_integer(digits, otherwise, 10))
      throw Error("{:?} is not a size", size.str());
    return otherwise;
  }

  InputInfos infos;
  std::map<std::string, int64_t> sizes;
};

} // namespace

std::vector<Tensor> readInputs(InputInfos infos, std::span<const std::string> arguments) {
  if (arguments.size() == 1 && llvm::sys::fs::is_directory(arguments.front()))
    return readTestInputs(infos, arguments.front());
  Assignment assignment(infos);
  for (const std::string &argument : arguments)
    assignment.addArgument(argument);
  return assignment.finish();
}

std::vector<Tensor> readTestInputs(InputInfos infos, const fs::path &dataSet) {
  Assignment assignment(infos);
  std::vector<Tensor> tensors = readNumbered(dataSet, "input");
  if (tensors.empty() && !infos.empty())
    throw Error("{} has no input_0.pb or input_0.npy", dataSet.string());
  bool hasBoundInputs = tensors.size() > infos.size();
  for (auto [index, tensor] : llvm::enumerate(tensors))
    if (!hasBoundInputs || tensor.name.empty() || assignment.isInput(tensor.name))
      assignment.addPositional(std::move(tensor),
                               (dataSet / fmt::format("input_{}", index)).string());
  return assignment.finish();
}

std::vector<Tensor> readNumbered(const fs::path &dataSet, std::string_view role) {
  std::vector<Tensor> tensors;
  while (true) {
    fs::path path = dataSet / fmt::format("{}_{}.pb", role, tensors.size());
    if (!fs::exists(path) && !fs::exists(path.replace_extension(".npy")))
      return tensors;
    tensors.push_back(readTensor(path));
  }
}

std::string describeInputs(InputInfos infos, std::span<const Tensor> tensors) {
  constexpr size_t kMaxShown = 6;
  std::vector<std::string> texts;
  for (auto [info, tensor] : llvm::zip(infos.first(std::min(infos.size(), kMaxShown)), tensors))
    texts.push_back(fmt::format("{:?} {}", info.name, tensor.describe()));
  if (infos.size() > kMaxShown)
    texts.push_back(fmt::format("and {} more", infos.size() - kMaxShown));
  return texts.empty() ? "none" : llvm::join(texts, ", ");
}

std::vector<Tensor> inventInputs(InputInfos infos, int64_t seed, std::span<const std::string> dims,
                                 std::span<const std::string> shapes) {
  constexpr size_t kPeriod = 100'003;
  Sizes sizes(infos);
  llvm::for_each(dims, std::bind_front(&Sizes::setDim, &sizes));
  llvm::for_each(shapes, std::bind_front(&Sizes::setShape, &sizes));
  std::minstd_rand random(seed + 1);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<Tensor> tensors;
  for (const onnxc_tensor_info &info : infos) {
    Tensor &tensor =
        tensors.emplace_back(Tensor::zeros(ElementType::of(info.dtype), sizes.shapeOf(info)));
    for (size_t i = 0; i < std::min(tensor.size(), kPeriod); ++i)
      tensor.set(i, tensor.type->isFloat() && tensor.type->bytes() > 1 ? uniform(random) : 1);
    for (size_t done = kPeriod * tensor.type->bytes(); done < tensor.bytes.size(); done *= 2)
      std::copy_n(tensor.bytes.data(), std::min(done, tensor.bytes.size() - done),
                  &tensor.bytes[done]);
  }
  return tensors;
}

} // namespace onnxc::cli
