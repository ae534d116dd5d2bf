// cuDNN's backend API, in which every object is a descriptor with typed attributes.
#pragma once

#include "runtime/executor/SharedLibrary.h"

#include <cudnn_graph.h>
#include <vector>

namespace onnxc::cudnn {

struct Api {
  runtime::SharedLibrary library{"libcudnn.so.9", runtime::SharedLibrary::Lifetime::Process};
  ONNXC_IMPORT(cudnnBackendCreateDescriptor);
  ONNXC_IMPORT(cudnnBackendDestroyDescriptor);
  ONNXC_IMPORT(cudnnBackendExecute);
  ONNXC_IMPORT(cudnnBackendFinalize);
  ONNXC_IMPORT(cudnnBackendGetAttribute);
  ONNXC_IMPORT(cudnnBackendSetAttribute);
  ONNXC_IMPORT(cudnnCreate);
  ONNXC_IMPORT(cudnnDestroy);
  ONNXC_IMPORT(cudnnGetErrorString);
  ONNXC_IMPORT(cudnnGetVersion);
  ONNXC_IMPORT(cudnnSetStream);
};

/// Both throw Failure.
const Api &api();
void check(cudnnStatus_t status);

template <typename T>
constexpr cudnnBackendAttributeType_t kAttributeType = T::isNoAttributeType;
#define ONNXC_ATTRIBUTE_TYPE(Type, name)                                                           \
  template <>                                                                                      \
  inline constexpr cudnnBackendAttributeType_t kAttributeType<Type> = CUDNN_TYPE_##name
ONNXC_ATTRIBUTE_TYPE(bool, BOOLEAN);
ONNXC_ATTRIBUTE_TYPE(int64_t, INT64);
ONNXC_ATTRIBUTE_TYPE(float, FLOAT);
ONNXC_ATTRIBUTE_TYPE(double, DOUBLE);
ONNXC_ATTRIBUTE_TYPE(const void *, VOID_PTR);
ONNXC_ATTRIBUTE_TYPE(cudnnBackendBehaviorNote_t, BEHAVIOR_NOTE);
ONNXC_ATTRIBUTE_TYPE(cudnnBackendDescriptor_t, BACKEND_DESCRIPTOR);
ONNXC_ATTRIBUTE_TYPE(cudnnBackendHeurMode_t, HEUR_MODE);
ONNXC_ATTRIBUTE_TYPE(cudnnBackendKnobType_t, KNOB_TYPE);
ONNXC_ATTRIBUTE_TYPE(cudnnBackendNumericalNote_t, NUMERICAL_NOTE);
ONNXC_ATTRIBUTE_TYPE(cudnnConvolutionMode_t, CONVOLUTION_MODE);
ONNXC_ATTRIBUTE_TYPE(cudnnDataType_t, DATA_TYPE);
ONNXC_ATTRIBUTE_TYPE(cudnnHandle_t, HANDLE);
ONNXC_ATTRIBUTE_TYPE(cudnnPointwiseMode_t, POINTWISE_MODE);
#undef ONNXC_ATTRIBUTE_TYPE

/// Copies share the descriptor, which keeps alive those that are its attributes.
class Descriptor {
public:
  using Name = cudnnBackendAttributeName_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type);

  Descriptor &setRaw(Name name, cudnnBackendAttributeType_t type, size_t count, const void *values);
  Descriptor &set(Name name, const Descriptor &value) { return set(name, std::vector{value}); }
  Descriptor &set(Name name, const std::vector<Descriptor> &values);
  template <typename T>
  Descriptor &set(Name name, const T &value) {
    return setRaw(name, kAttributeType<T>, 1, static_cast<const void *>(&value));
  }
  template <typename T>
  Descriptor &set(Name name, const std::vector<T> &values) {
    return setRaw(name, kAttributeType<T>, values.size(), static_cast<const void *>(values.data()));
  }
  Descriptor &finalize();

  template <typename T>
  std::vector<T> getAll(Name name, size_t most) const {
    std::vector<T> values(most);
    values.resize(getRaw(name, kAttributeType<T>, most, values.data()));
    return values;
  }
  template <typename T>
  T get(Name name) const {
    return getAll<T>(name, 1).at(0);
  }
  std::vector<Descriptor> getDescriptors(Name name, cudnnBackendDescriptorType_t type,
                                         size_t most) const;
  size_t countDescriptors(Name name) const {
    return getRaw(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  }

  cudnnBackendDescriptor_t raw() const;

private:
  size_t getRaw(Name name, cudnnBackendAttributeType_t type, size_t most, void *values) const;

  struct State;
  std::shared_ptr<State> state;
};

} // namespace onnxc::cudnn
