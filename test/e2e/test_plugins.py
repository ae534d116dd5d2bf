"""Operators of the user's own, from --plugin."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper
from support import (
    F16,
    HOST,
    ROOT,
    blocks,
    calls,
    compile_model,
    normal,
    onnxc,
    parse,
    reference,
    results,
)

TARGETS = [pytest.param(HOST, id="host"), pytest.param([], id="gpu", marks=pytest.mark.gpu)]
SWISH, RMS_NORM = blocks("plugins.md", "yaml")

DOUBLE = """operator: my.Double
inputs:
  x: float32[all...]
outputs:
  y: float32[all...]
kernel: twice(x, y, all)
grid: [ceildiv(all, 64)]
block: [64]
source: |
  #include <cuda_runtime.h>
  extern "C" __global__ void __launch_bounds__(64)
  twice(const float *__restrict__ x, float *__restrict__ y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
  }
"""

# Two launches that meet in zeroed workspace, with both kinds of shared memory.
HISTOGRAM = """operator: my::Histogram
attributes:
  bins: int
  range: floats = [-2, 2]
  note: ignored
inputs:
  x: float32[all...]
outputs:
  shares: float32[bins]
  largest: int64[]
workspace:
  counts: zeroed int32[bins]
requires: bins <= 32
source: histogram.cu
launches:
  - kernel: count(x, counts, all, bins, range[0], range[1])
    grid: ceildiv(all, 128)
    block: 128
    shared: 4 * bins
  - kernel: finish<bins>(counts, shares, largest, all)
    grid: 1
    block: 32
"""
HISTOGRAM_SOURCE = """#include "clamp.cuh"
#include "clamp.cuh"
__global__ void count(const float *x, int *counts, int n, int bins, float low, float high) {
  extern __shared__ int own[];
  if (threadIdx.x < bins) own[threadIdx.x] = 0;
  __syncthreads();
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) atomicAdd(own + clamp(floorf((x[i] - low) / (high - low) * bins), bins), 1);
  __syncthreads();
  if (threadIdx.x < bins) atomicAdd(counts + threadIdx.x, own[threadIdx.x]);
}
template <int Bins>
__global__ void finish(const int *counts, float *shares, int64_t *largest, float n) {
  __shared__ int most;
  int own = threadIdx.x < Bins ? counts[threadIdx.x] : 0, best = own;
  for (int step = 16; step; step /= 2) best = max(best, __shfl_down_sync(~0u, best, step));
  if (threadIdx.x == 0) most = best;
  __syncthreads();
  *largest = __ffs(__ballot_sync(~0u, own == most)) - 1;
  if (threadIdx.x < Bins) shares[threadIdx.x] = own / n;
}
"""


def model_of(text, **weights):
    model = parse(text, **weights)
    model.opset_import.extend(helper.make_opsetid(name, 1) for name in ["my", "com.example"])
    return model


def plugin(folder, text, name="plugin.yaml"):
    (folder / name).write_text(text)
    return ["--plugin", folder / name]


def histogram(folder):
    (folder / "histogram.cu").write_text(HISTOGRAM_SOURCE)
    (folder / "clamp.cuh").write_text(
        "__device__ int clamp(int i, int n) { return min(max(i, 0), n - 1); }"
    )
    return plugin(folder, HISTOGRAM, "histogram.yaml")


def counts_of(x, bins):
    return np.bincount(
        np.floor((x.ravel() + 2) / 4 * bins).clip(0, bins - 1).astype(int), None, bins
    )


@pytest.mark.parametrize("target", [["host"], pytest.param([], marks=pytest.mark.gpu)])
def test_the_example(target):
    files = [path for path in (ROOT / "examples/plugin").iterdir() if path.is_file()]
    assert sum(len(path.read_text().splitlines()) for path in files) < 40
    subprocess.run([sys.executable, ROOT / "examples/plugin/snake.py", *target], check=True)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("element", "dtype"), [("float", "float32"), ("float16", "float16")])
def test_the_manuals_kernel(tmp_path, target, element, dtype):
    model = model_of(f"""g ({element}[a, 3, n] x, {element}[n] s) => (y, z) {{
      y = com.example.RmsNorm <epsilon = 0.5> (x, s)  z = com.example.RmsNorm (s) }}""")
    x, s = normal(2, 3, 70).astype(dtype), normal(70).astype(dtype)
    y, z = results(model, [x, s], tmp_path, *target, *plugin(tmp_path, RMS_NORM))
    x, s, limit = x.astype(float), s.astype(float), 4 * np.finfo(dtype).eps
    assert y.dtype == dtype
    np.testing.assert_allclose(y, x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.5) * s, limit)
    np.testing.assert_allclose(z, s / np.sqrt((s * s).mean() + 1e-6), limit)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("precision", [[], F16], ids=["f32", "f16"])
def test_a_kernel_among_layouts_views_and_shared_buffers(tmp_path, target, precision):
    text = """g (float[n, 8, 6, 6] x) => (joined, late, same, tail, fixed) {
      c = Conv <pads = [1, 1, 1, 1]> (x, w)  d = my.Double (c)
      e = Conv <pads = [1, 1, 1, 1]> (d, w)
      f = my.Double (e)  joined = Concat <axis = 1> (e, f, c)
      s = Sin (x)  t = my.Double (s)  late = Add (s, t)  same = my.Double (s)
      part = Slice (s, one, end, one)  turned = Transpose (part)  tail = my.Double (turned)
      fixed = my.Double (w) }"""
    weights = {"w": normal(8, 8, 3, 3, scale=0.1), "one": np.array([1]), "end": np.array([8])}
    plain = parse(text.replace("my.Double (", "Mul (two, "), two=np.float32(2), **weights)
    x = [normal(3, 8, 6, 6)]
    flags = [*target, *precision, *plugin(tmp_path, DOUBLE)]
    got = results(model_of(text, **weights), x, tmp_path, *flags)
    for ours, expected in zip(got, reference(plain, x), strict=True):
        np.testing.assert_allclose(ours, expected, atol=2e-2 if precision else 2e-5)


@pytest.mark.parametrize("target", TARGETS)
def test_several_launches_and_outputs(tmp_path, target):
    model = model_of("""g (float[n] x) => (shares, largest, other) {
      shares, largest = my.Histogram <bins = 8, note = "x", plugin_version = "1"> (x)
      negated = Neg (x)  unused, other = my.Histogram <bins = 5> (negated) }""")
    x = normal(1000) + 1
    shares, largest, other = results(model, [x], tmp_path, *target, *histogram(tmp_path))
    np.testing.assert_allclose(shares, counts_of(x, 8) / 1000, 1e-6)
    assert (largest, other) == (counts_of(x, 8).argmax(), counts_of(-x, 5).argmax())


def test_outputs_on_both_sides_of_a_wait_and_a_kernel_in_a_loop(tmp_path):
    model = model_of("""g (float[n] x, int64 rounds) => (where, y) {
      shares, largest = my.Histogram <bins = 8> (x)  where = NonZero (shares)
      start = Cast <to = 1> (largest)
      y = Loop (rounds, , start) <body = b (int64 i, bool go, float v) => (bool on, float w) {
        on = Identity (go)  w = my.Double (v) }> }""")
    x = np.float32([-1.9, 0.7, 0.8, 1.9])
    flags = [*HOST, *histogram(tmp_path), *plugin(tmp_path, DOUBLE)]
    where, y = results(model, [x, np.int64(6)], tmp_path, *flags)
    assert (where.tolist(), y) == ([[0, 5, 7]], 5 * 2**6)


def test_a_kernel_beside_large_and_quantized_weights_and_a_cache(tmp_path):
    text = """g (float[1, 1024] x, float[t, 1024] past) => (present, y, table) {
      a = MatMul (x, u)  b = my.Double (a)  c = MatMul (b, v)  d = my.Double (c)
      present = Concat <axis = 0> (past, d)  y = my.Double (present)
      w = DequantizeLinear (codes, step)  e = MatMul (d, w)
      f = my.Double (w)  table = Add (e, f) }"""
    weights = {
        "u": normal(1024, 1100, scale=0.03),
        "v": normal(1100, 1024, scale=0.03),
        "codes": normal(1024, 64, scale=20).astype(np.int8),
        "step": np.float32(0.002),
    }
    plain = parse(text.replace("my.Double (", "Mul (two, "), two=np.float32(2), **weights)
    x = [normal(1, 1024), normal(3, 1024)]
    flags = [*HOST, "--alias", "present=past", *plugin(tmp_path, DOUBLE)]
    got = results(model_of(text, **weights), x, tmp_path, *flags)
    for ours, expected in zip(got, reference(plain, x), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_quantizing_runs_the_kernel_on_the_samples(tmp_path):
    weights = {"w": normal(64, 64)}
    model = model_of(
        "g (float[8, 64] x) => (y) { d = my.Double (x)  y = MatMul (d, w) }", **weights
    )
    x, flags = normal(8, 64), [*HOST, *plugin(tmp_path, DOUBLE)]
    (exact,) = results(model, [x], tmp_path, *flags)
    sources = tmp_path / "model.onnx", tmp_path / "test_data_set_0"
    onnxc("quantize", *sources, "--to", "int8", "-o", tmp_path / "int8.onnx", *flags)
    (y,) = results(onnx.load(tmp_path / "int8.onnx"), [x], tmp_path, *flags)
    assert 0 < np.linalg.norm(y - exact) / np.linalg.norm(exact) < 0.03


def test_empty_tensors(tmp_path):
    model = model_of(
        "g (float[n] x, float[0, 2] e) => (y, z) { y = my.Double (x) z = my.Double (e) }"
    )
    inputs = [normal(0), normal(0, 2)]
    y, z = results(model, inputs, tmp_path, *HOST, *plugin(tmp_path, DOUBLE))
    assert (y.shape, z.shape) == ((0,), (0, 2))


def test_a_grid_without_blocks_must_leave_nothing_unwritten(tmp_path):
    rounds_down = plugin(tmp_path, DOUBLE.replace("ceildiv(all, 64)", "all / 64"))
    onnx.save(model_of("g (float[n] x) => (y) { y = my.Double (x) }"), tmp_path / "model.onnx")
    flags = ["model.onnx", "-o", "model.bin", *HOST, *rounds_down]
    message = "plugin.yaml:7 must have a block, since y is not empty"
    assert message in onnxc(*flags, "--dim", "n=5", status=1, cwd=tmp_path).stderr
    onnxc(*flags, cwd=tmp_path)
    for length, status in (0, 0), (64, 0), (5, 1):
        np.save(tmp_path / "x.npy", normal(length))
        result = onnxc("run", "model.bin", "x.npy", "-o", ".", status=status, cwd=tmp_path)
        assert (message in result.stderr) == bool(status)


def test_only_an_empty_input_may_leave_a_workspace_unwritten(tmp_path):
    model, flags = model_of("g (float[n] x) => (y, z) { y, z = my.Histogram <bins = 8> (x) }"), HOST
    _, largest = results(model, [normal(0)], tmp_path, *flags, *histogram(tmp_path))
    assert largest == 0
    rounds_down = plugin(tmp_path, HISTOGRAM.replace("ceildiv(all, 128)", "all / 128"))
    flags = [tmp_path / "model.onnx", "-o", tmp_path / "m.bin", *HOST, *rounds_down, "--dim", "n=5"]
    assert "since counts is not empty" in onnxc(*flags, status=1).stderr


def test_gpu_code_is_in_the_file(tmp_path):
    model = model_of("""g (float16[n, 64] x) => (y) { r = Relu (x)  s = com.example.RmsNorm (r)
      f = Cast <to = 1> (s)  y = my.Histogram <bins = 8> (f) }""")
    onnx.save(model, tmp_path / "model.onnx")
    flags = [*plugin(tmp_path, RMS_NORM), *histogram(tmp_path), "--target", "sm_75,sm_90", "--ptx"]
    listed = json.dumps(calls(tmp_path / "model.onnx", tmp_path, *flags))
    assert listed.count('"plugin"') == 4
    assert "by the rule plugin" in onnxc("explain", tmp_path / "model.onnx", *flags).stdout


FEATURES = r"""operator: my.Features
attributes:
  text: string
  pads: ints
inputs:
  x: T[32]
  flags: bool[32]
outputs:
  y: zeroed float32[32, 10 + pads[1]]
kernel: features(x, flags, y, text, pads, pads_size)
grid: 1
block: 8, 4
source: |
  #include <cfloat>
  #include <cstdint>
  #include <cuda_bf16.h>
  #include <cuda_fp16.h>
  #include <math.h>
  #define in0 macros must not reach the generated code
  __constant__ float table[2] = {3, 4};
  __device__ __forceinline__ float sum(float4 v) { return v.x + v.y + v.z + v.w; }
  __global__ void features(const T *x, const bool *flags, float *y, const char *text,
                           const std::int64_t *pads, size_t count) {
    static __shared__ __align__(16) float all[32];
    const unsigned lane = threadIdx.y * blockDim.x + threadIdx.x;
    float own = all[lane] = __ldg(x + lane), *row = y + lane * 12;
    __syncthreads();
    row[0] = sum(reinterpret_cast<float4 *>(all)[lane / 4]);
    row[1] = __shfl_up_sync(~0u, own, 1, 16);
    row[2] = __shfl_sync(~0u, own, 3, 8);
    row[3] = __popc(__ballot_sync(~0u, flags[lane])) + __all_sync(~0u, own < 31);
    row[4] = __expf(-own) + exp(-own) + __fdividef(own, 2) + sqrt(own) + abs(-own);
    row[5] = __half2float(__hadd(__float2half(own), __half(1))) + __bfloat162float(own);
    row[6] = fmaxf(-INFINITY, min(own, FLT_MAX)) + isnan(NAN) + max(lane, 7u);
    row[7] = text[lane % 8];
    row[8] = pads[lane % count] + table[lane % 2];
    atomicAdd(y + 9, own);
    if (lane >= 20) return;
    row[10] = __popc(__ballot_sync(0xfffff, 1));
  }
"""


@pytest.mark.parametrize("target", TARGETS)
def test_what_kernels_use_of_cuda(tmp_path, target):
    model = model_of("""g (float[32] x, bool[32] flags) => (y) {
      narrow = Cast <to = 16> (x)  y = my.Features <pads = [5, 2, -1]> (narrow, flags) }""")
    text = b'"\\\n*/??/'
    model.graph.node[1].attribute.append(helper.make_attribute("text", text))
    lane, flags = np.arange(32), plugin(tmp_path, FEATURES)
    (y,) = results(model, [lane.astype("f"), lane % 3 == 0], tmp_path, *target, *flags)
    columns = [
        lane // 4 * 16 + 6,
        lane - (lane % 16 > 0),
        lane // 8 * 8 + 3,
        np.full(32, 11),
        2 * np.exp(-lane) + 1.5 * lane + np.sqrt(lane),
        2 * lane + 1,
        lane + 1 + np.maximum(lane, 7),
        np.resize(list(text), 32),
        np.resize([5, 2, -1], 32) + np.resize([3, 4], 32),
        (lane == 0) * lane.sum(),
        (lane < 20) * 20,
        0 * lane,
    ]
    np.testing.assert_allclose(y, np.stack(columns, 1), 1e-5)
    compile_model(tmp_path / "model.onnx", tmp_path / "gpu.bin", "--target", "sm_80", *flags)


def test_functions(tmp_path):
    inner = onnx.parser.parse_function(
        '<domain: "my", opset_import: ["" : 20]> Helper (a) => (b) { b = Neg (a) }'
    )
    exported = model_of("g (float[1] x) => (y) { h = my.Helper (x)  y = Add (h, w) }", w=normal(5))
    exported.functions.append(inner)
    onnx.save(exported, tmp_path / "shift.onnx")
    text = SWISH + "---\noperator: my.Shift\nfunction: shift.onnx\n"
    model = model_of("""g (float[n, 5] x) => (y) {
      s = com.example.ScaledSwish <beta = 3.0> (x)  t = my.Shift (s)  y = my.Helper (t) }""")
    inner.node[0].op_type = "Abs"
    model.functions.append(inner)
    x, flags = normal(4, 5), [*HOST, *plugin(tmp_path, text)]
    (y,) = results(model, [x], tmp_path, *flags)
    np.testing.assert_allclose(y, abs(normal(5) - x / (1 + np.exp(-3 * x))), atol=1e-6)
    assert len(calls(tmp_path / "model.onnx", tmp_path, *flags)) == 1


def test_a_file_saved_on_windows_replaces_a_standard_operator(tmp_path):
    path = tmp_path / 'a "b" \\ é.yaml'
    path.write_text(DOUBLE.replace("my.Double", "Relu"), encoding="utf-8-sig", newline="\r\n")
    x = normal(5)
    model = parse("g (float[5] x) => (y) { y = Relu (x) }")
    assert (results(model, [x], tmp_path, *HOST, "--plugin", path)[0] == 2 * x).all()


@pytest.fixture
def doubling(tmp_path):
    onnx.save(model_of("g (float[n, 3] x) => (y) { y = my.Double (x) }"), tmp_path / "model.onnx")
    return [tmp_path / "model.onnx", "-o", tmp_path / "model.bin"]


def test_the_unsupported_operator_error_says_how(doubling):
    error = onnxc(*doubling, *HOST, status=1).stderr
    assert "--plugin FILE" in error and "operator: my.Double" in error


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("block: [64]", "blocks: [64]", 8, 'unknown key "blocks"'),
        ("block: [64]", "block: 64\nblock: 32", 9, "given twice"),
        ("block: [64]", "block:", 8, "has no value"),
        ("block: [64]\n", "", 1, "`block:` is missing"),
        ("x: float32", "x: y: float32", 3, "not valid YAML"),
        ("x: float32", "x: flaot32", 3, 'unknown type "flaot32"'),
        ("x: float32[all...]", "x: float32", 3, "a type and a shape"),
        ("y: float32", "y: T", 5, "settled the type T"),
        ("y: float32[all...]", "y: float32[m]", 5, '"m" is neither'),
        ("y: float32[all...]", "x: float32[3]", 5, "two things"),
        ("(all, 64)", "(all 64)", 7, "expected ')'"),
        ("twice(x, y, all)", "twice", 6, "expected a call"),
        ("x: float32", "x: float16", 3, "is float32[n, 3], and must be float16[all...]"),
        ("x: float32[all...]", "x: float32[all..., 4]", 3, "must be float32[all..., 4]"),
        ("y: float32[all...]", "y: float32[-1]", 5, "no negative size"),
        ("block: [64]", "block: [64, 32]", 8, "1 to 1024 threads"),
        ("block: [64]", "block: all", 8, "must be known when compiling"),
        ("block: [64]", "block: 64\nshared: all", 9, "must be bounded"),
        ("block: [64]", "block: 64\nrequires: all % 3 == 1", 9, "requires all % 3 == 1"),
        (DOUBLE[DOUBLE.index("source") :], "source: gone.cu", 9, "cannot read"),
        (DOUBLE[DOUBLE.index("inputs") :], "function: |\n  F (x) => (y) {\n  y + 1 }", 4, "ONNX"),
        ("operator", "operator: my.Double\nfunction: model.onnx\n---\noperator", 4, "already"),
    ],
)
def test_a_wrong_file_is_named_with_its_line(tmp_path, doubling, old, new, line, message):
    flags = plugin(tmp_path, DOUBLE.replace(old, new))
    error = onnxc(*doubling, *HOST, *flags, status=1).stderr
    assert f"plugin.yaml:{line}" in error and message in error


@pytest.mark.parametrize("target", ["host", "sm_90"])
@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("2 * x[i]", "2 * typo[i]", 14, "typo"),
        ("twice(x, y, all)", "twice(x, y)", 6, "twice"),
        ("<cuda_runtime.h>", "<cub/cub.cuh>", 10, "cub/cub.cuh is neither"),
    ],
)
def test_a_kernel_that_does_not_compile(tmp_path, doubling, target, old, new, line, message):
    flags = plugin(tmp_path, DOUBLE.replace(old, new))
    error = onnxc(*doubling, "--target", target, *flags, status=1).stderr
    assert 'the plugin for "my.Double" does not compile' in error and message in error
    assert f"plugin.yaml:{line}:" in error or f"plugin.yaml({line})" in error
    assert not (tmp_path / "model.bin").exists()


def test_limits_of_the_target_and_of_a_run(tmp_path, doubling):
    greedy = plugin(tmp_path, DOUBLE + "shared: 100000\n")
    error = onnxc(*doubling, "--target", "sm_75", *greedy, status=1).stderr
    assert "needs 100000 bytes of shared memory, and sm_75 has" in error
    even = plugin(tmp_path, DOUBLE + "requires: all % 2 == 0\n")
    binary = compile_model(tmp_path / "model.onnx", tmp_path / "model.bin", *HOST, *even)
    np.save(tmp_path / "x.npy", normal(5, 3))
    error = onnxc("run", binary, tmp_path / "x.npy", "-o", tmp_path / "out", status=1).stderr
    assert "requires all % 2 == 0" in error


def test_the_output_never_replaces_a_plugins_source(tmp_path, doubling):
    flags = [*plugin(tmp_path, DOUBLE), *histogram(tmp_path), *HOST]
    error = onnxc(doubling[0], "-o", tmp_path / "histogram.cu", *flags, status=1).stderr
    assert "part of a plugin" in error
    assert (tmp_path / "histogram.cu").read_text() == HISTOGRAM_SOURCE


def test_a_plugin_that_matches_no_node_gets_a_warning(tmp_path):
    onnx.save(model_of("g (float[4] x) => (y) { y = Relu (x) }"), tmp_path / "m.onnx")
    done = onnxc(tmp_path / "m.onnx", "--emit", "calls", *HOST, *plugin(tmp_path, DOUBLE))
    assert 'plugin.yaml:1: no node of the model is a "my.Double"' in done.stderr
