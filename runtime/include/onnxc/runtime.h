/// Runs a model.bin.
///
/// Any number of threads may share a model, which only a refit changes. A context holds the memory
/// and caches for running it, and serves one thread and one stream at a time. No call prints, exits
/// or throws, and a context still works after a call on it has been refused.
#ifndef ONNXC_RUNTIME_H
#define ONNXC_RUNTIME_H

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Grows when functions are added. Existing functions and structs never change.
#define ONNXC_API_VERSION 2

typedef enum onnxc_status {
  ONNXC_OK = 0,
  /// A wrong count, type, shape or pointer.
  ONNXC_INVALID_ARGUMENT = 1,
  /// The file is unreadable, damaged or of another format version.
  ONNXC_BAD_FILE = 2,
  /// There is no driver, no such GPU, or no code for it in the file.
  ONNXC_NO_DEVICE = 3,
  ONNXC_OUT_OF_MEMORY = 4,
  /// The stream is being captured, and the context has not been warmed for these shapes.
  ONNXC_COLD_SHAPE = 5,
  /// The driver, a library or the system reported a failure.
  ONNXC_FAILED = 6,
  /// A node met a value that it cannot take, such as an index out of range or an integer divisor of
  /// 0. That run's outputs mean nothing, and the context goes on working. See onnxc_context_check.
  ONNXC_FAULT = 7,
} onnxc_status;

typedef struct onnxc_model onnxc_model;
typedef struct onnxc_context onnxc_context;

/// A CUstream or cudaStream_t of the device's primary context. The host target ignores it.
typedef void *onnxc_stream;

/// Dense and row-major (`strides` may be null), starting at a multiple of 16 bytes.
///
/// An input and an output joined by --alias start at the same address instead, and both have the
/// strides of a row-major buffer that is at least as long as the output along `shared_axis`.
typedef DLTensor onnxc_tensor;

/// The ONNXC_API_VERSION that the library was built with.
uint32_t onnxc_api_version(void);

/// Why this thread's last failed call failed. Valid until another call fails on this thread.
const char *onnxc_last_error(void);

// Models

/// The calling thread's current GPU, or else the first. A file with a host program runs on the CPU
/// if it cannot run there.
#define ONNXC_DEFAULT_DEVICE (-1)

/// Checks the file, picks its best program for the GPU numbered `device`, and uploads the weights.
/// The file holds code: trust it as you would a program.
onnxc_status onnxc_model_load(const char *path, int device, onnxc_model **model);

/// The model lives on until its last context is destroyed. Null is ignored.
void onnxc_model_destroy(onnxc_model *model);

/// Its pointers belong to the model.
typedef struct onnxc_tensor_info {
  const char *name;
  DLDataType dtype;
  int32_t ndim;
  /// -1 where a dimension varies between runs.
  const int64_t *shape;
  /// With each varying dimension at the typical size that the model was compiled for.
  const int64_t *typical_shape;
  /// Each dimension as text, such as "3", "batch" or "past + 1".
  const char *const *dim_names;
  /// For an input, the output that replaces it or appends to it along `shared_axis`, and the
  /// reverse. Else -1.
  int32_t shared_with, shared_axis;
  /// Either has an `ndim` of 0, and `dtype` is that of its tensors.
  int32_t is_sequence, is_optional;
  /// It is one of those, or its shape is known only after a run. Use onnxc_run_values,
  /// or onnxc_run_bounded.
  int32_t depends_on_data;
} onnxc_tensor_info;

/// Its pointers belong to the model.
typedef struct onnxc_model_info {
  /// Where inputs and outputs must be: kDLCUDA, or kDLCPU for the host target.
  DLDevice device;
  /// The program in use, such as "sm_90" or "host", and its place among the file's programs.
  const char *target;
  size_t program;
  size_t num_inputs;
  const onnxc_tensor_info *inputs;
  size_t num_outputs;
  const onnxc_tensor_info *outputs;
  size_t num_steps;
} onnxc_model_info;

/// Null for a null model.
const onnxc_model_info *onnxc_model_describe(const onnxc_model *model);

/// Writes the shape of output `i` to `output_shapes[i]`, which has room for its `ndim` numbers.
/// Checks the inputs' count, types and shapes as onnxc_run does, and ignores their data and device.
onnxc_status onnxc_output_shapes(const onnxc_model *model, const onnxc_tensor *inputs,
                                 size_t num_inputs, int64_t *const *output_shapes,
                                 size_t num_outputs);

/// Gives the model and all its contexts new weights, from files that apply in this order: each an
/// .onnx, .safetensors or .npz file, or a PEFT LoRA adapter's folder, which is added to the weights
/// as they then are. Weights that no file has keep their values. The model.bin is not changed.
///
/// Any thread may call it while others run the model. Runs that have begun finish on the old
/// weights, and later ones wait while the new ones are copied in. Graphs of yours that captured a
/// run see the new weights, and must not be running meanwhile.
///
/// Nothing changes if it fails. It returns ONNXC_BAD_FILE for a file that cannot be read, and
/// ONNXC_INVALID_ARGUMENT for a wrong name, type or shape, or for values that the compiled kernels
/// do not suit; onnxc_last_error() names the weight.
onnxc_status onnxc_model_refit(onnxc_model *model, const char *const *paths, size_t num_paths);

/// Likewise, from dense tensors in the CPU's memory, which are read only during the call.
onnxc_status onnxc_model_refit_tensors(onnxc_model *model, const char *const *names,
                                       const onnxc_tensor *tensors, size_t num_tensors);

// Contexts

onnxc_status onnxc_context_create(const onnxc_model *model, onnxc_context **context);

/// Waits for its runs, then frees its memory. Graphs of yours that captured a run of it must not be
/// launched afterwards. Null is ignored.
void onnxc_context_destroy(onnxc_context *context);

typedef enum onnxc_option {
  /// The most CUDA graphs kept, at least 1. Default: 64.
  ONNXC_MAX_GRAPHS = 0,
  /// The most library plans kept, beyond those that kept graphs use. Default: 1024.
  ONNXC_MAX_PLANS = 1,
  /// 0 launches each call by itself, inside an NVTX range with its ONNX nodes. Default: 1, unless
  /// the environment has ONNXC_GRAPHS=0.
  ONNXC_USE_GRAPHS = 2,
  /// 0 turns programmatic dependent launch off. Default: 1, unless ONNXC_DEPENDENT_LAUNCH=0.
  ONNXC_DEPENDENT_LAUNCH = 3,
  /// 0 runs independent branches one after another. Default: 1, unless ONNXC_BRANCHES=0.
  ONNXC_BRANCHES = 4,
  /// Random operators start their sequences anew, from this number and their own seeds. Default: 0.
  ONNXC_SEED = 5,
} onnxc_option;

onnxc_status onnxc_context_set(onnxc_context *context, onnxc_option option, int64_t value);

/// Enqueues one inference on `stream` and returns without waiting for it. The host target returns
/// when it is done.
///
/// `inputs` and `outputs` describe memory on the model's device, in the model's order. The arrays
/// are read only during the call; the memory stays yours and must remain valid until the run has
/// finished. An output that overlaps any other tensor is refused, --alias aside. A context owns one
/// arena, so its runs must not overlap: use one context per stream.
///
/// While `stream` is being captured, the run joins your graph if its shapes are warm. Otherwise it
/// returns ONNXC_COLD_SHAPE and leaves the capture valid.
///
/// Returns ONNXC_INVALID_ARGUMENT, with nothing enqueued, if a count, type, shape or pointer is
/// wrong; onnxc_last_error() names the tensor. Returns ONNXC_FAULT, with nothing enqueued, if an
/// earlier run is known to have met one. Failures of the device surface when you synchronize
/// `stream`.
onnxc_status onnxc_run(onnxc_context *context, const onnxc_tensor *inputs, size_t num_inputs,
                       const onnxc_tensor *outputs, size_t num_outputs, onnxc_stream stream);

/// A tensor, a sequence of any number of them, or an optional without a value.
typedef struct onnxc_value {
  const onnxc_tensor *tensors;
  size_t count;
  int32_t is_absent;
} onnxc_value;

/// Like onnxc_run, but for any model: `*outputs` is set to an array of the model's `num_outputs`
/// values. They and their memory belong to the context. They last until its next run, whose inputs
/// they may be.
///
/// It waits at its end if only the device knows an output's shape. A model for which `onnxc
/// inspect` counts waits needs the CPU between its calls too, here and in onnxc_run. It cannot be
/// captured, and may be refused for its data after some of it has been enqueued.
onnxc_status onnxc_run_values(onnxc_context *context, const onnxc_value *inputs, size_t num_inputs,
                              const onnxc_value **outputs, onnxc_stream stream);

/// Like onnxc_output_shapes, but a dimension that depends on data gets the most that it can be. It
/// also warms the context. Returns ONNXC_INVALID_ARGUMENT for a model that waits.
onnxc_status onnxc_output_bounds(onnxc_context *context, const onnxc_tensor *inputs,
                                 size_t num_inputs, int64_t *const *output_shapes,
                                 size_t num_outputs);

/// Like onnxc_run, and it can be captured likewise, for outputs that have those bounds as their
/// shapes. Each result lies at the start of its output, dense and row-major at its real shape.
///
/// `shapes` is memory on the model's device, and gets the real dimensions of all the outputs, one
/// after another. If none of them depends on data it is left alone, and may be null.
onnxc_status onnxc_run_bounded(onnxc_context *context, const onnxc_tensor *inputs,
                               size_t num_inputs, const onnxc_tensor *outputs, size_t num_outputs,
                               int64_t *shapes, onnxc_stream stream);

/// Builds the plans, memory and graph for inputs of these shapes. Their data and device are
/// ignored.
onnxc_status onnxc_warm(onnxc_context *context, const onnxc_tensor *inputs, size_t num_inputs);

/// Returns ONNXC_FAULT if a run has met one, and onnxc_last_error() names the node and the value.
/// It does not wait, so call it once you have waited for the run or for your graph that captured
/// it.
///
/// The first call that sees a fault takes it: this one, the context's next run, or a call that
/// waits. onnxc_synchronize and the two copies answer for the contexts whose last run this thread
/// put on their stream. A run that is still going on may report its fault again.
onnxc_status onnxc_context_check(onnxc_context *context);

/// The oldest warning not yet taken, such as a library call that gave way to its fallback, or null.
/// Valid until the next call with this context.
const char *onnxc_context_next_warning(onnxc_context *context);

// Memory, for programs that do not use CUDA themselves

/// `bytes` on the model's device, suitably aligned. Zero bytes give null.
onnxc_status onnxc_allocate(const onnxc_model *model, size_t bytes, void **data);
void onnxc_free(const onnxc_model *model, void *data);

/// Both copy in order with the null stream, and return when the copy is done. It is done also if
/// they return ONNXC_FAULT.
onnxc_status onnxc_copy_to_device(const onnxc_model *model, void *to, const void *from,
                                  size_t bytes);
onnxc_status onnxc_copy_to_host(const onnxc_model *model, void *to, const void *from, size_t bytes);

onnxc_status onnxc_synchronize(const onnxc_model *model, onnxc_stream stream);

// Measurement

typedef struct onnxc_gpu_info {
  char name[256];
  /// 90 for compute capability 9.0.
  int32_t sm;
  int32_t multiprocessors;
  uint64_t memory_bytes;
  /// From the memory's clock and bus width.
  double peak_bytes_per_second;
} onnxc_gpu_info;

/// Returns ONNXC_NO_DEVICE if there is no driver or no such GPU.
onnxc_status onnxc_gpu_describe(int device, onnxc_gpu_info *info);

typedef struct onnxc_statistics {
  /// The kernels, copies and fills of the last run, those inside library calls included.
  uint64_t launches;
  /// Memory on the model's device. Contexts share the weights.
  uint64_t weight_bytes, arena_bytes, workspace_bytes;
  /// Now in the caches.
  uint64_t graphs, plans;
  /// Since the context was created.
  uint64_t graphs_built, graphs_updated, plans_built;
  /// How often this process has asked the driver for a device's properties.
  uint64_t property_queries;
} onnxc_statistics;

onnxc_status onnxc_context_statistics(const onnxc_context *context, onnxc_statistics *statistics);

/// Warms up, then runs `num_samples * runs_per_sample` times back to back, and waits. Each of
/// `sample_ms` is the mean time of a run in that sample, by the device's clock. A model with
/// several segments is timed by the CPU's, and `outputs` is ignored. ONNXC_FAULT
/// comes after the samples have been written, unless the CPU needed the faulty value.
onnxc_status onnxc_time(onnxc_context *context, const onnxc_tensor *inputs, size_t num_inputs,
                        const onnxc_tensor *outputs, size_t num_outputs, size_t runs_per_sample,
                        double *sample_ms, size_t num_samples);

/// Its pointers belong to the model.
typedef struct onnxc_step_profile {
  /// Which of the step's alternatives ran.
  size_t alternative;
  /// "kernel", "cudnn.conv", "cudnn.attention" or "cublas.matmul".
  const char *kind;
  /// A kernel's name and schedule rule; empty for a library call.
  const char *name, *rule;
  size_t num_nodes;
  const char *const *nodes;
  uint64_t launches;
  /// The work, and the least memory traffic, at these sizes.
  int64_t flops, bytes;
  /// Between timers, in the model's order: with the caches of a real run, but no overlap.
  double ms;
  /// Repeated back to back: with warm caches, and overlapping its neighbours as in a real run.
  double repeated_ms;
} onnxc_step_profile;

/// Times each of the model's `num_steps` steps, and waits. The outputs' contents are unspecified.
onnxc_status onnxc_profile(onnxc_context *context, const onnxc_tensor *inputs, size_t num_inputs,
                           const onnxc_tensor *outputs, size_t num_outputs,
                           onnxc_step_profile *steps, size_t num_steps);

#ifdef __cplusplus
}
#endif

#endif
