"""What a case is, and the arrays and references that cases share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]
Rng = np.random.Generator

INT64_MAX = 2**63 - 1
INT64_MIN = -(2**63)


@dataclass
class Case:
    """A graph in ONNX text syntax, its initializers, and one list of inputs per data set."""

    graph: str
    data_sets: list[list[Array]]
    weights: Tensors = field(default_factory=dict)
    opset: int = 17
    by_spec: Callable[[Tensors], list[Array]] | None = None  # gets inputs and weights by name


Builder = Callable[[Rng], Case]
CASES: list[Builder] = []


def case(builder: Builder) -> Builder:
    CASES.append(builder)
    return builder


def rand(rng: Rng, *shape: int, dtype: DTypeLike = np.float32) -> Array:
    """Random values of either sign whose magnitude is between 0.25 and 1.5."""
    return np.asarray(rng.uniform(0.25, 1.5, shape) * rng.choice([-1, 1], shape), dtype=dtype)


def i64(*values: int) -> Array:
    return np.array(values, dtype=np.int64)


def f32(value: float) -> Array:
    return np.array(value, dtype=np.float32)


def batch_norm_weights(rng: Rng, prefix: str, channels: int) -> Tensors:
    weights = {f"{prefix}_{part}": rand(rng, channels) for part in ("scale", "bias", "mean")}
    return weights | {f"{prefix}_var": np.abs(rand(rng, channels))}


def softmax_rows(x: Array, axis: int) -> Array:
    """Softmax before opset 13: every dimension from `axis` on belongs to one row."""
    rows = x.astype(np.float64).reshape(int(np.prod(x.shape[:axis])), -1)
    e = np.exp(rows - rows.max(axis=1, keepdims=True))
    return (e / e.sum(axis=1, keepdims=True)).reshape(x.shape).astype(x.dtype)


def conv2d(x: Array, w: Array, pads: Sequence[int], stride: int = 1) -> Array:
    """Conv without bias; `pads` is top, left, bottom, right."""
    padded = np.pad(x, [(0, 0), (0, 0), (pads[0], pads[2]), (pads[1], pads[3])])
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], axis=(2, 3))
    return np.asarray(np.einsum("nchwij,mcij->nmhw", windows[:, :, ::stride, ::stride], w))


def conv_transpose2d(
    x: Array,
    w: Array,
    strides: Sequence[int],
    pads: Sequence[int],
    extra: Sequence[int],
    group: int,
) -> Array:
    """ConvTranspose without bias; `extra` is output_padding."""
    n, channels, height, width = x.shape
    _, per_group, kh, kw = w.shape
    full_h = strides[0] * (height - 1) + kh + extra[0]
    full_w = strides[1] * (width - 1) + kw + extra[1]
    y = np.zeros((n, per_group * group, full_h, full_w))
    for b, c, i, j in np.ndindex(*x.shape):
        first = c // (channels // group) * per_group
        top, left = i * strides[0], j * strides[1]
        y[b, first : first + per_group, top : top + kh, left : left + kw] += x[b, c, i, j] * w[c]
    return y[:, :, pads[0] : full_h - pads[2], pads[1] : full_w - pads[3]].astype(x.dtype)
