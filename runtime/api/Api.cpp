// The C API: null checks, and exceptions turned into statuses.
#include "runtime/api/Context.h"
#include "runtime/driver/Gpu.h"
#include "runtime/executor/Failure.h"

using namespace onnxc;
using namespace onnxc::runtime;

struct onnxc_model {
  std::shared_ptr<const LoadedModel> loaded;
};

struct onnxc_context : Context {
  using Context::Context;
};

namespace {

thread_local std::string lastError;

template <typename Body>
onnxc_status guarded(Body body) noexcept {
  auto report = [](onnxc_status status, const char *message) {
    lastError = message;
    return status;
  };
  try {
    body();
    return ONNXC_OK;
  } catch (const Failure &failure) {
    return report(failure.status, failure.what());
  } catch (const format::Error &error) {
    return report(ONNXC_BAD_FILE, error.what());
  } catch (const std::bad_alloc &) {
    return report(ONNXC_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception &error) {
    return report(ONNXC_FAILED, error.what());
  }
}

template <typename T>
T *notNull(T *pointer, const char *name) {
  if (!pointer)
    fail(ONNXC_INVALID_ARGUMENT, "`{}` is null", name);
  return pointer;
}

template <typename T>
std::span<T> array(T *first, size_t count, const char *name) {
  return {count == 0 ? first : notNull(first, name), count};
}

const Backend &backendOf(const onnxc_model *model) {
  return notNull(model, "model")->loaded->backend();
}

onnxc_status copy(const onnxc_model *model, void *to, const void *from, size_t bytes) {
  return guarded([&] {
    const Backend &backend = backendOf(model);
    if (bytes == 0)
      return;
    backend.copy(notNull(to, "to"), notNull(from, "from"), bytes);
    model->loaded->faultWatch().report(nullptr);
  });
}

void writeShapes(const std::vector<format::Shape> &shapes, std::span<int64_t *const> rooms) {
  if (rooms.size() != shapes.size())
    fail(ONNXC_INVALID_ARGUMENT, "the model has {} outputs, but got room for {}", shapes.size(),
         rooms.size());
  for (size_t i = 0; i < shapes.size(); ++i)
    std::ranges::copy(shapes[i], array(rooms[i], shapes[i].size(), "output_shapes[i]").begin());
}

} // namespace

uint32_t onnxc_api_version() { return ONNXC_API_VERSION; }

const char *onnxc_last_error() { return lastError.c_str(); }

onnxc_status onnxc_model_load(const char *path, int device, onnxc_model **model) {
  return guarded([&] {
    *notNull(model, "model") = nullptr;
    *model = new onnxc_model{std::make_shared<const LoadedModel>(notNull(path, "path"), device)};
  });
}

void onnxc_model_destroy(onnxc_model *model) { delete model; }

const onnxc_model_info *onnxc_model_describe(const onnxc_model *model) {
  return model ? &model->loaded->info() : nullptr;
}

onnxc_status onnxc_output_shapes(const onnxc_model *model, const onnxc_tensor *inputs,
                                 size_t num_inputs, int64_t *const *output_shapes,
                                 size_t num_outputs) {
  return guarded([&] {
    const LoadedModel &loaded = *notNull(model, "model")->loaded;
    Tensors given = array(inputs, num_inputs, "inputs");
    std::span shapes = array(output_shapes, num_outputs, "output_shapes");
    writeShapes(loaded.outputShapes(given), shapes);
  });
}

onnxc_status onnxc_model_refit(onnxc_model *model, const char *const *paths, size_t num_paths) {
  return guarded([&] {
    notNull(model, "model")->loaded->refit([&](refit::Refit &refit) {
      for (const char *path : array(paths, num_paths, "paths"))
        refit.addFile(notNull(path, "paths[i]"));
    });
  });
}

onnxc_status onnxc_model_refit_tensors(onnxc_model *model, const char *const *names,
                                       const onnxc_tensor *tensors, size_t num_tensors) {
  return guarded([&] {
    std::vector<refit::Tensor> given;
    for (const onnxc_tensor &tensor : array(tensors, num_tensors, "tensors"))
      given.push_back(
          refit::borrow(notNull(notNull(names, "names")[given.size()], "names[i]"), tensor));
    notNull(model, "model")->loaded->refit([&](refit::Refit &refit) { refit.add(given); });
  });
}

onnxc_status onnxc_context_create(const onnxc_model *model, onnxc_context **context) {
  return guarded([&] {
    *notNull(context, "context") = nullptr;
    *context = new onnxc_context(notNull(model, "model")->loaded);
  });
}

void onnxc_context_destroy(onnxc_context *context) { delete context; }

onnxc_status onnxc_context_set(onnxc_context *context, onnxc_option option, int64_t value) {
  return guarded([&] { notNull(context, "context")->set(option, value); });
}

onnxc_status onnxc_run(onnxc_context *context, const onnxc_tensor *inputs, size_t num_inputs,
                       const onnxc_tensor *outputs, size_t num_outputs, onnxc_stream stream) {
  return guarded([&] {
    notNull(context, "context")
        ->run(array(inputs, num_inputs, "inputs"), array(outputs, num_outputs, "outputs"), stream);
  });
}

onnxc_status onnxc_run_values(onnxc_context *context, const onnxc_value *inputs, size_t num_inputs,
                              const onnxc_value **outputs, onnxc_stream stream) {
  return guarded([&] {
    *notNull(outputs, "outputs") = nullptr;
    *outputs = notNull(context, "context")->run(array(inputs, num_inputs, "inputs"), stream);
  });
}

onnxc_status onnxc_output_bounds(onnxc_context *context, const onnxc_tensor *inputs,
                                 size_t num_inputs, int64_t *const *output_shapes,
                                 size_t num_outputs) {
  return guarded([&] {
    writeShapes(notNull(context, "context")->outputBounds(array(inputs, num_inputs, "inputs")),
                array(output_shapes, num_outputs, "output_shapes"));
  });
}

onnxc_status onnxc_run_bounded(onnxc_context *context, const onnxc_tensor *inputs,
                               size_t num_inputs, const onnxc_tensor *outputs, size_t num_outputs,
                               int64_t *shapes, onnxc_stream stream) {
  return guarded([&] {
    notNull(context, "context")
        ->runBounded(array(inputs, num_inputs, "inputs"), array(outputs, num_outputs, "outputs"),
                     shapes, stream);
  });
}

onnxc_status onnxc_warm(onnxc_context *context, const onnxc_tensor *inputs, size_t num_inputs) {
  return guarded([&] { notNull(context, "context")->warm(array(inputs, num_inputs, "inputs")); });
}

onnxc_status onnxc_context_check(onnxc_context *context) {
  return guarded([&] { notNull(context, "context")->check(); });
}

const char *onnxc_context_next_warning(onnxc_context *context) {
  return context ? context->nextWarning() : nullptr;
}

onnxc_status onnxc_allocate(const onnxc_model *model, size_t bytes, void **data) {
  return guarded([&] {
    *notNull(data, "data") = nullptr;
    const Backend &backend = backendOf(model);
    if (bytes > 0)
      *data = backend.allocate(bytes);
  });
}

void onnxc_free(const onnxc_model *model, void *data) {
  if (data)
    guarded([&] { backendOf(model).free(data); });
}

onnxc_status onnxc_copy_to_device(const onnxc_model *model, void *to, const void *from,
                                  size_t bytes) {
  return copy(model, to, from, bytes);
}

onnxc_status onnxc_copy_to_host(const onnxc_model *model, void *to, const void *from,
                                size_t bytes) {
  return copy(model, to, from, bytes);
}

onnxc_status onnxc_synchronize(const onnxc_model *model, onnxc_stream stream) {
  return guarded([&] {
    backendOf(model).synchronize(stream);
    model->loaded->faultWatch().report(stream);
  });
}

onnxc_status onnxc_gpu_describe(int device, onnxc_gpu_info *info) {
  return guarded([&] {
    notNull(info, "info");
    *info = cuda::Gpu::get(device).info;
  });
}

onnxc_status onnxc_context_statistics(const onnxc_context *context, onnxc_statistics *statistics) {
  return guarded(
      [&] { *notNull(statistics, "statistics") = notNull(context, "context")->statistics(); });
}

onnxc_status onnxc_time(onnxc_context *context, const onnxc_tensor *inputs, size_t num_inputs,
                        const onnxc_tensor *outputs, size_t num_outputs, size_t runs_per_sample,
                        double *sample_ms, size_t num_samples) {
  return guarded([&] {
    notNull(context, "context")
        ->time(array(inputs, num_inputs, "inputs"), array(outputs, num_outputs, "outputs"),
               runs_per_sample, array(sample_ms, num_samples, "sample_ms"));
  });
}

onnxc_status onnxc_profile(onnxc_context *context, const onnxc_tensor *inputs, size_t num_inputs,
                           const onnxc_tensor *outputs, size_t num_outputs,
                           onnxc_step_profile *steps, size_t num_steps) {
  return guarded([&] {
    notNull(context, "context")
        ->profile(array(inputs, num_inputs, "inputs"), array(outputs, num_outputs, "outputs"),
                  array(steps, num_steps, "steps"));
  });
}
