#include "tools/ort/EpContext.h"

#include "runtime/format/OutputFile.h"

#include <fmt/ranges.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/xxhash.h>
#include <onnxruntime_ep_device_ep_metadata_keys.h>

namespace onnxc::ort {
namespace {

namespace fs = std::filesystem;

constexpr const char *kOperator = "EPContext", *kDomain = "com.microsoft";
// The first two are ONNX Runtime's. The others are there only if the group reads inner values.
constexpr const char *kBinary = "ep_cache_context", *kEmbedded = "embed_mode";
constexpr const char *kSourceModel = "onnxc_model", *kSourceWeights = "onnxc_weights";
/// A digest for each of the node's inputs, or 0 unless it is bound.
constexpr const char *kBound = "onnxc_bound";

template <typename T>
std::optional<T> attributeOf(Ort::ConstNode node, const char *name) {
  Ort::ConstOpAttr attribute{nullptr};
  T value{};
  if (!node.GetAttributeByName(name, attribute).IsOK() || !attribute ||
      !attribute.GetValue(value).IsOK())
    return std::nullopt;
  return value;
}

} // namespace

bool isOurContext(Ort::ConstNode node) {
  return node.GetOperatorType() == kOperator && node.GetDomain() == kDomain &&
         attributeOf<std::string>(node, "source") == kName;
}

bool isContextModel(Ort::ConstGraph graph) {
  std::string key = std::string(kOrtModelMetadata_EpCompatibilityInfoPrefix) + kName;
  return graph.GetModelMetadata().LookupCustomMetadataMapAllocated(
             key.c_str(), Ort::AllocatorWithDefaultOptions()) ||
         std::ranges::any_of(graph.GetNodes(), isOurContext);
}

Ort::Node writeContext(const Compiled &compiled, const std::string &name, const Ports &ports,
                       Ort::ConstGraph graph, const Options &options) {
  fs::path beside =
      options.contextPath.empty() ? fs::path(graph.GetModelPath()) : options.contextPath;
  int64_t isEmbedded = options.embedsContext || beside.empty();
  std::vector<Ort::OpAttr> attributes;
  auto addText = [&](const char *key, const std::string &text) {
    if (text.size() > INT_MAX)
      throw std::runtime_error("an EPContext model cannot embed more than 2 GiB; write it to a "
                               "file, with ep.context_embed_mode 0");
    attributes.emplace_back(key, text.data(), static_cast<int>(text.size()), ORT_OP_ATTR_STRING);
  };
  auto addFile = [&](const char *key, const File &file, const char *extension) {
    std::string bytes = file.read();
    if (isEmbedded)
      return addText(key, bytes);
    // Named by its contents, it replaces no file that another model needs.
    std::string own =
        fmt::format("{}_{:016x}.{}", beside.stem().string(), llvm::xxh3_64bits(bytes), extension);
    format::writeWhole(beside.parent_path() / own, bytes);
    addText(key, own);
  };

  attributes.emplace_back(kEmbedded, &isEmbedded, 1, ORT_OP_ATTR_INT);
  addText("source", kName);
  addText("partition_name", name);
  addText("ep_sdk_version", ONNXC_VERSION);
  addText("hardware_architecture", fmt::to_string(fmt::join(options.compiler.targets, ",")));
  addFile(kBinary, compiled.binary, "bin");
  std::vector<int64_t> digests;
  digests.reserve(ports.inputs.size());
  for (const std::string &input : ports.inputs)
    digests.push_back(
        compiled.bound.contains(input) ? static_cast<int64_t>(compiled.bound.at(input)) : 0);
  if (!compiled.bound.empty())
    attributes.emplace_back(kBound, digests.data(), static_cast<int>(digests.size()),
                            ORT_OP_ATTR_INTS);
  if (compiled.source && compiled.source->readsInnerValues) {
    Source source = compiled.source->alone();
    addText(kSourceModel, source.model.SerializeAsString());
    if (source.model.graph().initializer_size() > 0)
      addFile(kSourceWeights, source.weights, "weights");
  }
  return {kOperator, kDomain, name, ports.inputs, ports.outputs, attributes};
}

Compiled readContext(Ort::ConstNode node, Ort::ConstGraph graph, const Options &options) {
  auto refuse = [&](std::string_view why) {
    throw std::runtime_error(fmt::format("node {:?} (EPContext): {}", node.GetName(), why));
  };
  auto fileFor = [&](const std::string &value) -> File {
    if (attributeOf<int64_t>(node, kEmbedded).value_or(1) != 0)
      return File::holding(value);
    fs::path model = graph.GetModelPath(), relative = fs::path(value).lexically_normal();
    if (model.empty())
      model = options.contextPath;
    if (model.empty())
      refuse(fmt::format("it needs the file {:?}, but the model came without a path; give that as "
                         "ep.context_file_path",
                         value));
    if (relative.empty() || relative.is_absolute() || *relative.begin() == "..")
      refuse(fmt::format("the file {:?} is outside the model's folder", value));
    return {fs::absolute(model).parent_path() / relative};
  };

  Compiled compiled{fileFor(attributeOf<std::string>(node, kBinary).value_or(""))};
  std::vector<int64_t> digests;
  if (Ort::ConstOpAttr bound{nullptr}; node.GetAttributeByName(kBound, bound).IsOK() && bound)
    Ort::ThrowOnError(bound.GetValueArray(digests));
  for (auto [input, digest] : llvm::zip(node.GetInputs(), digests))
    if (digest != 0)
      compiled.bound[input.GetName()] = digest;
  if (std::optional<std::string> bytes = attributeOf<std::string>(node, kSourceModel)) {
    Source &source = compiled.source.emplace(Source{.readsInnerValues = true});
    if (!source.model.ParseFromString(*bytes))
      refuse("its model is damaged");
    if (std::optional<std::string> weights = attributeOf<std::string>(node, kSourceWeights))
      source.moveWeightsTo(fileFor(*weights));
  }
  return compiled;
}

} // namespace onnxc::ort
