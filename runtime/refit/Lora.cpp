#include "runtime/refit/Lora.h"

#include "runtime/executor/Failure.h"
#include "runtime/numeric/Elements.h"
#include "runtime/refit/files/Json.h"

#include <cmath>
#include <cstring>
#include <fmt/ranges.h>
#include <regex>
#include <set>

namespace onnxc::refit {
namespace {

using format::ElementType;

Json readConfig(const std::filesystem::path &path) try {
  return Json(format::MappedFile(path).bytes);
} catch (const format::Error &error) {
  refuse("an adapter needs {} beside it: {}", path.filename().string(), error.what());
}

void refuseVariants(const flexbuffers::Map &config) {
  if (std::string kind = config["peft_type"].AsString().str(); kind != "LORA")
    refuse("it is an adapter of the type {:?}, and only \"LORA\" is merged", kind);
  for (const char *key : {"use_dora", "use_qalora", "lora_bias", "use_bdlora", "arrow_config",
                          "alora_invocation_tokens", "layer_replication", "target_parameters"})
    if (config[key].AsBool() || config[key].IsMap())
      refuse("its configuration has {}, which is not supported; merge it with PEFT", key);
  // The others take the adapter's start out of the base weights.
  static const std::set<std::string> kPlainStarts = {"", "gaussian", "eva", "orthogonal"};
  if (std::string start = config["init_lora_weights"].AsString().str();
      !kPlainStarts.contains(start))
    refuse("it was initialized with {:?}, which changes the base weights; convert it to a plain "
           "LoRA with PEFT",
           start);
}

double alphaOf(const std::string &layer, const flexbuffers::Map &config) {
  flexbuffers::Map patterns = config["alpha_pattern"].AsMap();
  std::set<double> found;
  for (size_t i = 0; i < patterns.size(); ++i) {
    const char *pattern = patterns.Keys()[i].AsKey();
    try {
      if (std::regex_match(layer, std::regex(fmt::format(R"((.*\.)?({}))", pattern))))
        found.insert(patterns.Values()[i].AsDouble());
    } catch (const std::regex_error &) {
      refuse("its alpha_pattern {:?} is no regular expression", pattern);
    }
  }
  if (found.size() > 1)
    refuse("its alpha_pattern gives layer {:?} several values", layer);
  if (found.empty() && !config["lora_alpha"].IsNumeric())
    refuse("its configuration has no lora_alpha");
  return found.empty() ? config["lora_alpha"].AsDouble() : *found.begin();
}

std::vector<float> floatsOf(const Tensor &tensor) {
  Tensor wide = converted(tensor, ElementType::F32);
  std::vector<float> values(wide.size());
  std::memcpy(values.data(), wide.bytes.data(), wide.bytes.size());
  return values;
}

} // namespace

bool isAdapter(const WeightsFile &file) {
  return !file.graphDigest && (file.paths.front().stem() == "adapter_model" ||
                               std::ranges::any_of(file.tensors, [](const Tensor &tensor) {
                                 return tensor.name.starts_with("base_model.model.") &&
                                        tensor.name.ends_with(".lora_A.weight");
                               }));
}

Adapter readAdapter(const WeightsFile &file) {
  Json json = readConfig(file.paths.front().parent_path() / "adapter_config.json");
  flexbuffers::Map config = json.root();
  refuseVariants(config);

  static const std::regex kWrapping(R"(^base_model\.model\.|\.base_layer(?=\.))");
  static const std::regex kFactor(R"((.*)\.lora_(?:([AB])\.weight|embedding_([AB])))");
  constexpr size_t kMaxName = 1024; // std::regex recurses for each character.
  Adapter adapter;
  std::map<std::string, Adapter::Layer> layers;
  for (Tensor tensor : file.tensors) {
    if (tensor.name.size() > kMaxName)
      refuse("a tensor's name has more than {} bytes", kMaxName);
    tensor.name = std::regex_replace(tensor.name, kWrapping, "");
    std::smatch parts;
    if (!std::regex_match(tensor.name, parts, kFactor)) {
      adapter.replacements.push_back(tensor);
      continue;
    }
    Adapter::Layer &layer = layers[parts[1]];
    layer.name = parts[1];
    layer.hasInputsFirst = parts[3].matched || config["fan_in_fan_out"].AsBool();
    (parts[2] == "A" || parts[3] == "A" ? layer.down : layer.up) = tensor;
  }
  for (auto &[name, layer] : layers) {
    const std::vector<int64_t> &down = layer.down.shape, &up = layer.up.shape;
    if (down.size() < 2 || up.size() < 2 || layer.down.bytes.empty() || layer.up.bytes.empty() ||
        layer.up.size() / up[0] != down[0])
      refuse(
          "layer {:?} needs a lora_A and a lora_B of one rank, but they have the shapes {} and {}",
          name, down, up);
    auto rank = static_cast<double>(down[0]);
    layer.scale = alphaOf(name, config) / (config["use_rslora"].AsBool() ? std::sqrt(rank) : rank);
    adapter.layers.push_back(std::move(layer));
  }
  return adapter;
}

Tensor merge(const Adapter::Layer &layer, const Tensor &base, bool isTransposed) {
  std::vector<int64_t> shape = layer.down.shape;
  int64_t rank = std::exchange(shape[0], layer.up.shape[0]);
  // A weight that an exporter has transposed is a Linear's, whatever the other layers are.
  bool hasInputsFirst = isTransposed || layer.hasInputsFirst;
  if (hasInputsFirst)
    std::ranges::reverse(shape);
  if (shape != base.shape || (hasInputsFirst && shape.size() != 2))
    runtime::fail(ONNXC_INVALID_ARGUMENT,
                  "the adapter's layer {:?} is for a weight of the shape {}, but {:?} has {}",
                  layer.name, shape, base.name, base.shape);

  Tensor up = layer.up;
  up.shape = {up.shape[0], rank};
  std::vector<float> left = floatsOf(hasInputsFirst ? transposed(layer.down) : up);
  std::vector<float> right = floatsOf(hasInputsFirst ? transposed(up) : layer.down);
  Tensor wide = converted(base, ElementType::F32);
  Tensor sum{base.name, ElementType::F32, shape};
  std::byte *to = sum.allocate();
  numeric::addProduct(wide.bytes.data(), left, right, rank, static_cast<float>(layer.scale), to);
  return converted(sum, base.type);
}

} // namespace onnxc::refit
