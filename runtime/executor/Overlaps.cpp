#include "runtime/executor/Overlaps.h"

#include "runtime/executor/Failure.h"

#include <algorithm>

namespace onnxc::runtime {
namespace {

/// The bytes of a tensor that is not empty. They are one row, unless it shares a longer buffer.
struct Footprint {
  const format::TensorT *tensor;
  bool isOutput;
  size_t position;
  uint64_t start, rows, rowBytes, pitch;

  uint64_t end() const { return start + (rows - 1) * pitch + rowBytes; }

  bool touches(uint64_t first, uint64_t bytes) const {
    uint64_t row = first < start + rowBytes ? 0 : (first - start - rowBytes) / pitch + 1;
    return row < rows && start + row * pitch < first + bytes;
  }

  bool overlaps(const Footprint &other) const {
    for (uint64_t row = 0; row < rows; ++row)
      if (other.touches(start + row * pitch, rowBytes))
        return true;
    return false;
  }

  bool sharesWith(const Footprint &other) const {
    return !other.isOutput && tensor->sharing && tensor->sharing->other == other.position;
  }
};

void addFootprints(const std::vector<std::unique_ptr<format::TensorT>> &tensors, bool areOutputs,
                   std::span<std::byte *const> starts, Sizes sizes, std::vector<Footprint> &all) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    const format::TensorT &tensor = *tensors[i];
    size_t axis = tensor.sharing ? tensor.sharing->axis : 0;
    uint64_t rows = 1, rowBits = format::bitsOf(tensor.type);
    for (size_t each = 0; each < tensor.dims.size(); ++each)
      (each < axis ? rows : rowBits) *= sizes[tensor.dims[each]];
    if (!starts[i] || rows == 0 || rowBits == 0)
      continue;
    uint64_t rowBytes = (rowBits + 7) / 8;
    uint64_t pitch = tensor.sharing
                         ? rowBytes / sizes[tensor.dims[axis]] * sizes[tensor.sharing->capacity]
                         : rowBytes;
    all.push_back({&tensor, areOutputs, i, reinterpret_cast<uintptr_t>(starts[i]), rows, rowBytes,
                   std::max(pitch, rowBytes)});
  }
}

void checkPair(const Footprint &output, const Footprint &other) {
  if (!output.sharesWith(other) && output.overlaps(other))
    fail(ONNXC_INVALID_ARGUMENT,
         "output \"{}\" overlaps {} \"{}\" in memory; give each output a buffer of its own",
         output.tensor->name, other.isOutput ? "output" : "input", other.tensor->name);
}

} // namespace

void checkOverlaps(const format::ModelT &model, Sizes sizes, const Pointers &pointers) {
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const format::SharingT *sharing = model.inputs[i]->sharing.get();
    std::byte *start = pointers.inputs[i];
    if (sharing && start && start != pointers.outputs[sharing->other])
      fail(
          ONNXC_INVALID_ARGUMENT,
          "output \"{}\" shares the buffer of input \"{}\", so they must start at the same address",
          model.outputs[sharing->other]->name, model.inputs[i]->name);
  }

  std::vector<Footprint> all;
  all.reserve(model.inputs.size() + model.outputs.size());
  addFootprints(model.inputs, /*areOutputs=*/false, pointers.inputs, sizes, all);
  addFootprints(model.outputs, /*areOutputs=*/true, pointers.outputs, sizes, all);
  std::ranges::sort(all, {}, &Footprint::start);
  for (auto first = all.begin(); first != all.end(); ++first)
    for (auto next = first + 1; next != all.end() && next->start < first->end(); ++next) {
      if (next->isOutput)
        checkPair(*next, *first);
      else if (first->isOutput)
        checkPair(*first, *next);
    }
}

} // namespace onnxc::runtime
