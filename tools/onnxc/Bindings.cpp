#include "tools/onnxc/Bindings.h"

#include "compiler/onnx/model/Error.h"
#include "compiler/onnx/model/Model.h"
#include "tools/onnxc/tensors/Tensor.h"

namespace onnxc::cli {

void convertBindings(const ModelSource &model, CompileOptions &options) {
  if (options.bindings.empty())
    return;
  std::vector<importer::InputDef> inputs;
  try {
    inputs = importer::readModel(model.path, model.bytes).graph.inputs;
  } catch (const importer::ImportError &) {
    return;
  }
  for (CompileOptions::Binding &binding : options.bindings) {
    auto input = std::ranges::find(inputs, binding.input, &importer::InputDef::name);
    const ElementType *given = ElementType::ofOnnx(binding.elementType);
    const ElementType *wanted =
        input == inputs.end() ? nullptr : ElementType::ofOnnx(static_cast<int32_t>(input->type));
    if (!given || !wanted || given == wanted)
      continue;
    try {
      binding.bytes =
          convert(Tensor::unpack(*given, binding.shape, binding.bytes), *wanted).packed();
      binding.elementType = wanted->onnx;
    } catch (const Error &error) {
      throw Error("--bind: input {:?}: {}", binding.input, error.what());
    }
  }
}

} // namespace onnxc::cli
