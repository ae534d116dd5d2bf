#include "tools/ort/BoundInputs.h"

#include "runtime/refit/Digest.h"

#include <fmt/format.h>
#include <llvm/ADT/STLExtras.h>

namespace onnxc::ort {

static uint64_t digestOf(std::span<const int64_t> shape, std::span<const std::byte> bytes) {
  refit::Digest digest;
  digest.add(shape.size());
  digest.add(std::as_bytes(shape));
  digest.add(bytes);
  return digest.value();
}

BoundInputs findBoundInputs(const Options &options, const Ports &ports) {
  BoundInputs bound;
  for (const CompileOptions::Binding &binding : options.compiler.bindings)
    if (llvm::is_contained(ports.inputs, binding.input))
      bound.emplace(binding.input, digestOf(binding.shape, binding.bytes));
  return bound;
}

void checkBoundInputs(const BoundInputs &bound, const Ports &ports, Ort::KernelContext call,
                      Stream *stream) {
  for (auto [place, name] : llvm::enumerate(ports.inputs)) {
    auto expected = bound.find(name);
    if (expected == bound.end())
      continue;
    Ort::ConstValue value = call.GetInput(place);
    std::span bytes(static_cast<const std::byte *>(value.GetTensorRawData()),
                    value.GetTensorSizeInBytes());
    std::vector<std::byte> copy;
    if (gpuOf(value) >= 0) {
      copy.resize(bytes.size());
      stream->copy(copy.data(), bytes.data(), bytes.size(), /*toHost=*/true);
      bytes = copy;
    }
    if (digestOf(shapeOf(value), bytes) != expected->second)
      throw BadInput(fmt::format("input {:?} has another value than the one that onnxc's "
                                 "option bind compiled in; feed that one, or leave out bind",
                                 name));
  }
}

} // namespace onnxc::ort
