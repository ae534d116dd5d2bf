// Runs a model.bin of one float32 input and output on ones, and prints the result.
#include <onnxc/runtime.h>
#include <stdio.h>
#include <stdlib.h>

enum { kMaxRank = 32 };

static void check(onnxc_status status) {
  if (status != ONNXC_OK) {
    fprintf(stderr, "%s\n", onnxc_last_error());
    exit(1);
  }
}

static size_t count_of(const onnxc_tensor *tensor) {
  size_t count = 1;
  for (int32_t axis = 0; axis < tensor->ndim; ++axis)
    count *= (size_t)tensor->shape[axis];
  return count;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fputs("usage: run_model MODEL.bin\n", stderr);
    return 2;
  }
  onnxc_model *model = NULL;
  onnxc_context *context = NULL;
  check(onnxc_model_load(argv[1], ONNXC_DEFAULT_DEVICE, &model));
  check(onnxc_context_create(model, &context));
  const onnxc_model_info *info = onnxc_model_describe(model);

  // A model of other types, or with more tensors, is refused with the reason.
  const DLDataType f32 = {kDLFloat, 32, 1};
  int64_t input_shape[kMaxRank], output_shape[kMaxRank];
  onnxc_tensor input = {.device = info->device, .dtype = f32, .shape = input_shape};
  onnxc_tensor output = {.device = info->device, .dtype = f32, .shape = output_shape};
  for (; info->num_inputs > 0 && input.ndim < info->inputs[0].ndim; ++input.ndim)
    input_shape[input.ndim] = info->inputs[0].typical_shape[input.ndim];
  output.ndim = info->outputs[0].ndim;
  check(onnxc_output_shapes(model, &input, 1, &output.shape, 1));

  size_t inputs = count_of(&input), outputs = count_of(&output);
  float *values = calloc(inputs + outputs, sizeof *values);
  if (!values)
    return 1;
  for (size_t i = 0; i < inputs; ++i)
    values[i] = 1;
  check(onnxc_allocate(model, inputs * sizeof *values, &input.data));
  check(onnxc_allocate(model, outputs * sizeof *values, &output.data));
  check(onnxc_copy_to_device(model, input.data, values, inputs * sizeof *values));
  check(onnxc_run(context, &input, 1, &output, 1, /*stream=*/NULL));
  check(onnxc_copy_to_host(model, values, output.data, outputs * sizeof *values));
  for (size_t i = 0; i < outputs; ++i)
    printf("%g\n", values[i]);

  free(values);
  onnxc_free(model, input.data);
  onnxc_free(model, output.data);
  onnxc_context_destroy(context);
  onnxc_model_destroy(model);
  return 0;
}
