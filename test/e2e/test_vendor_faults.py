"""The smallest models on which NVRTC or a library, left to itself, may give a wrong result."""

import numpy as np
import pytest
from differential import Case
from support import Graph, normal, parse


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
