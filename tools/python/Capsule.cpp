#include "tools/python/Capsule.h"

#include <vector>

namespace nb = nanobind;

namespace {

template <typename Managed>
constexpr const char *kName =
    std::is_same_v<Managed, DLManagedTensor> ? "dltensor" : "dltensor_versioned";

template <typename Managed>
nb::object wrap(Managed header, const DLTensor &tensor, std::shared_ptr<void> owner) {
  struct Held {
    Managed managed;
    std::shared_ptr<void> owner;
    std::vector<int64_t> shape, strides;
  };
  auto held = std::make_unique<Held>(header, std::move(owner),
                                     std::vector(tensor.shape, tensor.shape + tensor.ndim),
                                     std::vector<int64_t>(tensor.ndim));
  // Since DLPack 1.2, a dense tensor has strides too.
  for (int64_t axis = tensor.ndim - 1, step = 1; axis >= 0; step *= tensor.shape[axis--])
    held->strides[axis] = tensor.strides ? tensor.strides[axis] : step;

  Managed &managed = held->managed;
  managed.dl_tensor = tensor;
  managed.dl_tensor.shape = held->shape.data();
  managed.dl_tensor.strides = held->strides.data();
  managed.manager_ctx = held.get();
  managed.deleter = [](Managed *self) { delete static_cast<Held *>(self->manager_ctx); };
  PyObject *capsule = PyCapsule_New(&managed, kName<Managed>, [](PyObject *self) {
    // Whoever takes the tensor renames the capsule.
    if (PyCapsule_IsValid(self, kName<Managed>)) {
      auto *untaken = static_cast<Managed *>(PyCapsule_GetPointer(self, kName<Managed>));
      untaken->deleter(untaken);
    }
  });
  if (!capsule)
    throw nb::python_error();
  std::ignore = held.release();
  return nb::steal(capsule);
}

} // namespace

nb::object toCapsule(const DLTensor &tensor, std::shared_ptr<void> owner, bool isVersioned,
                     uint64_t flags) {
  if (!isVersioned)
    return wrap(DLManagedTensor{}, tensor, std::move(owner));
  return wrap(DLManagedTensorVersioned{.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                                       .flags = flags},
              tensor, std::move(owner));
}
