#include "runtime/executor/Frame.h"

#include "runtime/executor/Failure.h"

#include <algorithm>

namespace onnxc::runtime {

using format::ArgumentKind;
using format::Space;

int64_t offsetOf(const format::BufferT &buffer, Sizes sizes) {
  return buffer.space == Space::Input || buffer.space == Space::Output ? 0 : sizes[buffer.offset];
}

Scratch<uint64_t> scratchBytes(const format::KernelCallT &kernel, Sizes sizes) {
  Scratch<uint64_t> bytes;
  for (const format::Argument &argument : kernel.arguments) {
    if (argument.kind() == ArgumentKind::Workspace)
      bytes.workspace += alignUp(sizes[argument.index()]);
    if (argument.kind() == ArgumentKind::Counters)
      bytes.counters += alignUp(sizes[argument.index()]);
  }
  return bytes;
}

std::array<unsigned, 3> gridOf(const format::KernelCallT &kernel, Sizes sizes,
                               unsigned multiprocessors) {
  constexpr int64_t kLimits[] = {INT32_MAX, UINT16_MAX, UINT16_MAX};
  std::array<unsigned, 3> grid{};
  for (size_t i = 0; i < grid.size(); ++i) {
    int64_t blocks = sizes[kernel.grid[i]];
    if (blocks > kLimits[i])
      fail(ONNXC_INVALID_ARGUMENT, "the inputs are too large: kernel {} needs {} blocks along {}",
           kernel.name, blocks, "xyz"[i]);
    grid[i] = blocks;
  }
  for (const std::unique_ptr<format::TensorMapT> &map : kernel.tensor_maps)
    for (uint32_t extent : map->extents)
      if (sizes[extent] > INT32_MAX)
        fail(ONNXC_INVALID_ARGUMENT,
             "the inputs are too large: kernel {} has an operand of {} rows", kernel.name,
             sizes[extent]);
  if (kernel.persistent) {
    unsigned cluster = kernel.cluster.empty() ? 1 : kernel.cluster[0];
    grid[0] = std::min(grid[0], std::max(multiprocessors / cluster, 1U) * cluster);
  }
  return grid;
}

bool isEmpty(const format::CallUnion &call, Sizes sizes) {
  const std::vector<uint32_t> &extents = call.AsKernelCall()   ? call.AsKernelCall()->grid
                                         : call.AsConvCall()   ? call.AsConvCall()->y->dims
                                         : call.AsMatmulCall() ? call.AsMatmulCall()->y->dims
                                                               : call.AsAttentionCall()->y->dims;
  return std::ranges::any_of(extents, [&](uint32_t extent) { return sizes[extent] <= 0; });
}

std::byte *Frame::address(uint32_t index) const {
  const format::BufferT &buffer = *program.buffers[index];
  switch (buffer.space) {
  case Space::Input:
    return pointers.inputs[buffer.index];
  case Space::Output:
    return pointers.outputs[buffer.index];
  case Space::Weights:
    return const_cast<std::byte *>(weights) + sizes[buffer.offset];
  case Space::Faults:
    return pointers.faults + sizes[buffer.offset];
  default:
    return arena + sizes[buffer.offset];
  }
}

Addresses Frame::addresses(const format::CallUnion &libraryCall) const {
  auto at = [&](const std::unique_ptr<format::ViewT> &view) -> std::byte * {
    return view ? address(view->buffer) + sizes[view->offset] * format::bytesOf(view->type)
                : nullptr;
  };
  if (const auto *call = libraryCall.AsConvCall())
    return {{at(call->x), at(call->w)}, at(call->bias), at(call->residual), at(call->y)};
  if (const auto *call = libraryCall.AsMatmulCall())
    return {{at(call->a), at(call->b)}, at(call->bias), at(call->residual), at(call->y)};
  const format::AttentionCallT &call = *libraryCall.AsAttentionCall();
  return {{at(call.q), at(call.k), at(call.v)}, at(call.bias), nullptr, at(call.y)};
}

void Frame::appendArguments(const format::KernelCallT &kernel, Scratch<std::byte *> scratch,
                            std::vector<uint64_t> &values) const {
  for (const format::Argument &argument : kernel.arguments) {
    if (argument.kind() == ArgumentKind::Size) {
      values.push_back(sizes[argument.index()]);
    } else if (argument.kind() == ArgumentKind::Buffer) {
      values.push_back(reinterpret_cast<uint64_t>(address(argument.index())));
    } else {
      std::byte *&next =
          argument.kind() == ArgumentKind::Workspace ? scratch.workspace : scratch.counters;
      values.push_back(reinterpret_cast<uint64_t>(next));
      next += alignUp(sizes[argument.index()]);
    }
  }
}

std::vector<host::TensorMap> Frame::tensorMaps(const format::KernelCallT &kernel) const {
  std::vector<host::TensorMap> maps;
  for (const std::unique_ptr<format::TensorMapT> &described : kernel.tensor_maps) {
    int64_t width = described->element_bytes;
    host::TensorMap &map = maps.emplace_back();
    map.start = reinterpret_cast<const char *>(address(described->buffer)) +
                sizes[described->offset] * width;
    map.rank = described->extents.size();
    map.roundsToTf32 = described->rounds_to_tf32;
    map.isWeight = program.buffers[described->buffer]->space == format::Space::Weights;
    for (unsigned i = 0; i < map.rank; ++i)
      map.dimensions[i] = {sizes[described->extents[i]], sizes[described->strides[i]] * width,
                           described->box[i], described->steps[i]};
  }
  return maps;
}

std::vector<void *> pointersTo(std::span<uint64_t> values) {
  std::vector<void *> pointers;
  pointers.reserve(values.size());
  for (uint64_t &value : values)
    pointers.push_back(&value);
  return pointers;
}

} // namespace onnxc::runtime
