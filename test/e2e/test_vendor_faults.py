"""The smallest models on which NVRTC or a library, left to itself, may give a wrong result."""

import numpy as np
import onnx
import onnxc
import pytest
from capi import Context, Model, library
from differential import Case
from standin import count, on_stand_in
from support import Graph, compile_model, normal, parse


def target_name(target):
    return "host" if target else None


def test_an_address_that_nvrtc_leaves_undefined(target):
    model = parse(
        """product (float[24, m, m] x, int32[m] signs, float[m, 16] w) => (y)
           <int32 zero = {0}, float quarter = {0.25}> {
          smooth = Gelu (x)
          positive = Greater (signs, zero)
          left = Where (positive, smooth, smooth)
          right = Mul (w, quarter)
          y = MatMul (left, right)
        }"""
    )
    data = [[normal(24, m, m), np.ones(m, np.int32), normal(m, 16)] for m in (16, 40, 72)]
    options = {"precision": "f16", "disable": "all", "target": target_name(target)}
    assert Case(model, data).fault(**options) is None


@pytest.mark.parametrize("precision", [None, "tf32", "f16"])
@pytest.mark.parametrize(
    ("channels", "size", "taps", "group"),
    [(3, 7, 3, 1), (8, 9, 3, 1), (16, 5, 1, 16), (64, 14, 3, 1), (128, 7, 1, 1)],
)
def test_a_convolution_keeps_nan_and_infinity(channels, size, taps, group, precision, target):
    graph, image = Graph(), normal(2, channels, size, size)
    image[0, 0, 2, 2], image[1, 1, 1, 3] = np.inf, np.nan
    x, finite = (graph.input(np.float32, image.shape) for _ in range(2))

    def convolved(seed, *bias, x=x):
        weight = normal(channels, channels // group, taps, taps, seed=seed)
        return graph.node("Conv", x, weight, *bias, group=group, pads=[taps // 2] * 4)

    residual = convolved(0, x=finite)
    outputs = [
        convolved(1),
        convolved(2, normal(channels)),
        graph.node("Relu", convolved(3, normal(channels))),
        graph.node("Relu", graph.node("Add", convolved(4, normal(channels)), residual)),
    ]
    case = Case(graph.model(outputs), [[image, normal(*image.shape, seed=1)]])
    options = {"precision": precision, "prefer_libraries": True, "target": target_name(target)}
    assert case.fault(**options) is None


@pytest.mark.parametrize("precision", [None, "tf32", "f16"])
@pytest.mark.parametrize("size", [24, 512])
def test_a_product_keeps_nan_and_infinity(size, precision, target):
    graph, rows = Graph(), normal(size, size)
    rows[2, 2], rows[5, 3] = np.inf, np.nan
    plain, rectified = (
        graph.node("Gemm", graph.input(np.float32, rows.shape), normal(size, size), normal(size))
        for _ in range(2)
    )
    case = Case(graph.model([plain, graph.node("Relu", rectified)]), [[rows, rows]])
    options = {"precision": precision, "prefer_libraries": True, "target": target_name(target)}
    assert case.fault(**options) is None


def layer(dtype, width, activation="Relu"):
    graph = Graph()
    weights = (normal(512, width, scale=0.05).astype(dtype), normal(width).astype(dtype))
    y = graph.node("Gemm", graph.input(dtype, ["n", 512]), *weights)
    attributes = {"approximate": "tanh"} if activation == "Gelu" else {}
    return graph.model([graph.node(activation, y, **attributes) if activation else y]), *weights


@pytest.mark.filterwarnings("error:.*fallback")
@pytest.mark.parametrize("activation", [None, "Relu", "Gelu"])
@pytest.mark.parametrize("width", [250, 251, 256])
def test_an_epilogue_keeps_nan_at_any_alignment(width, activation, target):
    model, weight, bias = layer(np.float16, width, activation)
    compiled = onnxc.compile(model, target=target_name(target), prefer_libraries=True)
    for rows in (33, 256, 33, 7):
        x = normal(rows, 512).astype(np.float16)
        x[3, 5] = np.nan
        y = x.astype(float) @ weight.astype(float) + bias
        if activation == "Relu":
            y = np.maximum(y, 0)
        elif activation:
            y = y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3)))
        np.testing.assert_allclose(compiled(x), y, rtol=2e-3, atol=2e-3)


def run_on_nan(binary, dtype):
    """Gives the last result, its launches, the products of all runs, and whether it warned."""
    model = Model(binary)
    context = Context(model)
    for rows in (33, 34, 35, 35, 35):
        x, y = normal(rows, 512).astype(dtype), model.empty((rows, 250), dtype)
        x[3, 5] = np.nan
        context.run([model.upload(x)], [y])
    warned = library.onnxc_context_next_warning(context.handle) != 0
    return y.read(), context.statistics().launches, count("Products"), warned


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("activation", "flaws", "launches", "trial_products"),
    [
        ("Relu", {}, 1, 2),
        ("Relu", {"flawed_relu": True}, 2, 1 + 2),
        ("Relu", {"flawed_relu": True, "flawed_bias": True}, 2, 1 + 1),
        (None, {"flawed_bias": True}, 2, 1),
    ],
)
def test_a_product_stays_with_cublas_when_an_epilogue_hides_nan(
    activation, flaws, launches, trial_products, dtype, tmp_path
):
    onnx.save(layer(dtype, 250, activation)[0], tmp_path / "m.onnx")
    flags = "--target", "sm_90", "--prefer-libraries"
    binary = compile_model(tmp_path / "m.onnx", tmp_path / "m.bin", *flags)
    y, *counts = on_stand_in(run_on_nan, binary, dtype, **flaws)
    assert np.isnan(y).all(1).nonzero()[0].tolist() == [3]
    assert counts == [launches, trial_products + 5, False]
