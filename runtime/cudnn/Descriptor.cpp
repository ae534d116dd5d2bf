#include "runtime/cudnn/Descriptor.h"

#include "runtime/executor/Failure.h"

#include <algorithm>

namespace onnxc::cudnn {

const Api &api() {
  static const Api *loaded = new Api;
  return *loaded;
}

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS)
    runtime::fail(status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED
                      ? ONNXC_OUT_OF_MEMORY
                      : ONNXC_FAILED,
                  "{}", api().cudnnGetErrorString(status));
}

struct Descriptor::State {
  std::vector<Descriptor> related;
  std::unique_ptr<void, decltype(Api::cudnnBackendDestroyDescriptor)> raw;
};

static std::vector<cudnnBackendDescriptor_t> rawOf(const std::vector<Descriptor> &descriptors) {
  std::vector<cudnnBackendDescriptor_t> raws(descriptors.size());
  std::ranges::transform(descriptors, raws.begin(), &Descriptor::raw);
  return raws;
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t created = nullptr;
  check(api().cudnnBackendCreateDescriptor(type, &created));
  state = std::make_shared<State>(State{.raw = {created, api().cudnnBackendDestroyDescriptor}});
}

cudnnBackendDescriptor_t Descriptor::raw() const { return state->raw.get(); }

Descriptor &Descriptor::setRaw(Name name, cudnnBackendAttributeType_t type, size_t count,
                               const void *values) {
  check(api().cudnnBackendSetAttribute(raw(), name, type, static_cast<int64_t>(count), values));
  return *this;
}

Descriptor &Descriptor::set(Name name, const std::vector<Descriptor> &values) {
  state->related.insert(state->related.end(), values.begin(), values.end());
  return set(name, rawOf(values));
}

Descriptor &Descriptor::finalize() {
  check(api().cudnnBackendFinalize(raw()));
  return *this;
}

size_t Descriptor::getRaw(Name name, cudnnBackendAttributeType_t type, size_t most,
                          void *values) const {
  int64_t count = 0;
  check(api().cudnnBackendGetAttribute(raw(), name, type, static_cast<int64_t>(most), &count,
                                       values));
  return most == 0 ? count : std::min<size_t>(count, most);
}

std::vector<Descriptor> Descriptor::getDescriptors(Name name, cudnnBackendDescriptorType_t type,
                                                   size_t most) const {
  std::vector<Descriptor> values;
  while (values.size() < most)
    values.emplace_back(type).state->related.push_back(*this);
  size_t count =
      getRaw(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, static_cast<void *>(rawOf(values).data()));
  while (values.size() > count)
    values.pop_back();
  return values;
}

} // namespace onnxc::cudnn
