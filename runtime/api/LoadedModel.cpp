#include "runtime/api/LoadedModel.h"

#include "runtime/cuda/Compatibility.h"
#include "runtime/cuda/CudaBackend.h"
#include "runtime/executor/Failure.h"
#include "runtime/host/HostBackend.h"

#include <algorithm>
#include <fmt/ranges.h>

namespace onnxc::runtime {
namespace {

std::string describeTargets(const format::ModelT &model) {
  std::vector<std::string> targets;
  for (size_t i = 0; i < model.programs.size(); ++i)
    targets.push_back(cuda::nameOfProgram(model, i));
  return fmt::to_string(fmt::join(targets, ", "));
}

std::unique_ptr<Backend> loadOnGpu(const format::Reader &file, int device) {
  const cuda::Gpu &gpu = cuda::Gpu::get(device);
  return std::make_unique<cuda::CudaBackend>(file, cuda::bestProgram(file.model(), gpu), gpu);
}

std::unique_ptr<Backend> load(const format::Reader &file, const std::filesystem::path &path,
                              int device) {
  const auto &programs = file.model().programs;
  auto host = std::ranges::find(programs, "host", [](const auto &each) { return each->target; });
  bool mayUseHost = host != programs.end() && device == ONNXC_DEFAULT_DEVICE;
  try {
    if (!mayUseHost || programs.size() > 1)
      return loadOnGpu(file, device);
  } catch (const Failure &failure) {
    if (failure.status != ONNXC_NO_DEVICE)
      throw;
    if (!mayUseHost)
      fail(ONNXC_NO_DEVICE, "{} is compiled for {}, but {}", path.string(),
           describeTargets(file.model()), failure.what());
  }
  return host::createBackend(file, host - programs.begin());
}

bool fitsDimensionsOf(const format::ModelT &variant, Tensors inputs) {
  return std::ranges::equal(variant.inputs, inputs, [&](const auto &declared, const auto &given) {
    return std::cmp_equal(given.ndim, declared->dims.size()) && (given.shape || given.ndim == 0) &&
           std::ranges::equal(
               declared->dims, std::span(given.shape, given.ndim), [&](uint32_t size, int64_t dim) {
                 const format::SizeInstruction &own = variant.sizes[size];
                 if (own.op() == format::SizeOp::Constant)
                   return own.immediate() == dim;
                 return std::ranges::all_of(variant.symbols, [&](const auto &symbol) {
                   return symbol->size != size || (symbol->least <= dim && dim <= symbol->most);
                 });
               });
  });
}

std::vector<const char *> cStrings(const std::vector<std::string> &strings) {
  std::vector<const char *> pointers(strings.size());
  std::ranges::transform(strings, pointers.begin(), &std::string::c_str);
  return pointers;
}

} // namespace

LoadedModel::LoadedModel(const std::filesystem::path &path, int device)
    : file(path), loaded(load(file, path, device)) {
  describeTensors();
  for (const auto &segment : metadata().segments)
    segments.push_back(loaded->load(*segment));
  for (const Backend *part : parts())
    for (const auto &step : part->program.steps)
      stepNodes.push_back(cStrings(step->nodes));
  description = {.device = loaded->device(),
                 .target = loaded->program.target.c_str(),
                 .program = loaded->programIndex,
                 .num_inputs = metadata().inputs.size(),
                 .inputs = tensors.data(),
                 .num_outputs = metadata().outputs.size(),
                 .outputs = tensors.data() + metadata().inputs.size(),
                 .num_steps = stepNodes.size()};
}

void LoadedModel::describeTensors() {
  std::vector<int64_t> typical = format::typicalSizes(metadata());
  std::vector<bool> varies = format::varyingSizes(metadata());
  for (const auto *list : {&metadata().inputs, &metadata().outputs})
    for (const auto &tensor : *list) {
      Dimensions &dims = dimensions.emplace_back(Dimensions{.names = cStrings(tensor->dim_names)});
      for (uint32_t size : tensor->dims) {
        dims.shape.push_back(varies[size] ? -1 : typical[size]);
        dims.typicalShape.push_back(typical[size]);
      }
      tensors.push_back(
          {.name = tensor->name.c_str(),
           .dtype = dlpackType(tensor->type),
           .ndim = static_cast<int32_t>(dims.shape.size()),
           .shape = dims.shape.data(),
           .typical_shape = dims.typicalShape.data(),
           .dim_names = dims.names.data(),
           .shared_with = tensor->sharing ? static_cast<int32_t>(tensor->sharing->other) : -1,
           .shared_axis = tensor->sharing ? static_cast<int32_t>(tensor->sharing->axis) : -1,
           .is_sequence = tensor->is_sequence,
           .is_optional = tensor->is_optional,
           .depends_on_data = format::dependsOnData(metadata(), *tensor)});
    }
}

void LoadedModel::refit(const std::function<void(refit::Refit &)> &give) const {
  std::scoped_lock lock(refitting);
  refit::Refit plan(file, std::bind_front(&Backend::readWeights, loaded.get()));
  plan.proved = provedWeights;
  give(plan);
  refit::Patches patches = plan.pack();
  provedWeights = plan.proved;
  gate.whileIdle([&] {
    for (const auto &[offset, bytes] : patches.byOffset)
      loaded->writeWeights(offset, bytes);
  });
}

std::vector<const Backend *> LoadedModel::parts() const {
  std::vector<const Backend *> all;
  if (metadata().flow.empty())
    all.push_back(&backend());
  for (const auto &segment : segments)
    all.push_back(segment.get());
  return all;
}

size_t LoadedModel::partFor(Tensors inputs) const {
  for (size_t variant = 0; variant < segments.size(); ++variant)
    if (fitsDimensionsOf(segments[variant]->model, inputs))
      return variant + 1;
  return 0;
}

std::vector<format::Shape> LoadedModel::outputShapes(Tensors inputs) const {
  size_t number = metadata().flow.empty() ? partFor(inputs) : 0;
  const format::ModelT &part = number == 0 ? metadata() : segments[number - 1]->model;
  return outputShapesOf(part, bindForKnownOutputs(part, inputs).sizes);
}

Binding LoadedModel::bindForKnownOutputs(const format::ModelT &part, Tensors inputs) const {
  for (const onnxc_tensor_info &tensor : tensors)
    if (tensor.depends_on_data)
      fail(ONNXC_INVALID_ARGUMENT, "\"{}\" {}, so the model needs onnxc_run_values", tensor.name,
           tensor.is_sequence || tensor.is_optional ? "is a sequence or an optional"
                                                    : "has a shape that depends on data");
  checkSignature(part.inputs, inputs, "input");
  return bindSizes(part, inputs);
}

} // namespace onnxc::runtime
