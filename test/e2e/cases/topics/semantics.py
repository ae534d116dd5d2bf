"""Operator semantics that are easy to get wrong."""

from __future__ import annotations

import numpy as np

from .common import (
    INT64_MAX,
    INT64_MIN,
    Array,
    Case,
    Rng,
    Tensors,
    case,
    conv_transpose2d,
    f32,
    i64,
    rand,
    softmax_rows,
)


@case
def softmax_opset11_flattened(rng: Rng) -> Case:
    """At opset 11 Softmax and LogSoftmax normalise over all dimensions from the axis on, and the
    axis defaults to 1."""
    return Case(
        """(float[2,3,2,5] x) => (float[2,3,2,5] by_default, float[2,3,2,5] log_from_two) {
            by_default = Softmax(x)
            log_from_two = LogSoftmax<axis=2>(x)
        }""",
        [[rand(rng, 2, 3, 2, 5)]],
        opset=11,
        by_spec=lambda t: [softmax_rows(t["x"], 1), np.log(softmax_rows(t["x"], 2))],
    )


@case
def slice_negative_steps(rng: Rng) -> Case:
    """A backward Slice begins exactly at its start, stops before its end, clamps extreme bounds,
    and is empty when the end lies ahead of the start."""
    return Case(
        """(float[4,11] x) => (float[4,3] inner, float[2,11] flipped, float[4,0] none) {
            inner = Slice(x, eight, one, last_axis, back_three)
            flipped = Slice(x, highest, lowest, both_axes, back_both)
            none = Slice(x, one, eight, last_axis, back_three)
        }""",
        [[rand(rng, 4, 11)]],
        {
            "eight": i64(8),
            "one": i64(1),
            "last_axis": i64(-1),
            "back_three": i64(-3),
            "highest": i64(INT64_MAX, -1),
            "lowest": i64(INT64_MIN, INT64_MIN),
            "both_axes": i64(0, 1),
            "back_both": i64(-2, -1),
        },
    )


@case
def gather_negative_indices(rng: Rng) -> Case:
    """Negative Gather indices count back from the end of a dynamic axis, both when they arrive
    at run time and when they are a constant scalar."""
    return Case(
        """(float[2,N,3] x, int32[2,2] picks) => (float[2,2,2,3] picked, float[2,3] last) {
            picked = Gather<axis=1>(x, picks)
            last = Gather<axis=-2>(x, minus_one)
        }""",
        [
            [rand(rng, 2, 5, 3), np.array([[-1, 2], [-5, -3]], np.int32)],
            [rand(rng, 2, 8, 3), np.array([[-8, -2], [7, -5]], np.int32)],
        ],
        {"minus_one": np.array(-1, np.int64)},
    )


@case
def integer_div_mod_signs(rng: Rng) -> Case:
    """Integer Div rounds toward zero, even by a constant power of two, while Mod takes the
    divisor's sign and with fmod the dividend's."""
    a = rng.integers(10, 99, 16, np.int32) * np.tile(np.array([1, 1, -1, -1], np.int32), 4)
    b = rng.integers(3, 9, 16, np.int32) * np.tile(np.array([1, -1, 1, -1], np.int32), 4)
    return Case(
        """(int32[16] a, int32[16] b)
        => (int32[16] quotient, int32[16] quarter, int32[16] modulo, int32[16] remainder) {
            quotient = Div(a, b)
            quarter = Div(a, four)
            modulo = Mod(a, b)
            remainder = Mod<fmod=1>(a, b)
        }""",
        [[a, b]],
        {"four": np.array(4, np.int32)},
    )


@case
def avgpool_ceil_mode_overhang(rng: Rng) -> Case:
    """With ceil_mode and count_include_pad the divisor counts the declared padding but not the
    part of the last window that hangs beyond it."""

    def by_spec(t: Tensors) -> list[Array]:
        padded = np.pad(t["x"], [(0, 0), (0, 0), (1, 1), (1, 1)])
        y = np.zeros((1, 2, 4, 5), np.float32)
        for i, j in np.ndindex(4, 5):
            y[:, :, i, j] = padded[:, :, 2 * i : 2 * i + 3, 2 * j : 2 * j + 3].mean(axis=(2, 3))
        return [y]

    return Case(
        """(float[1,2,6,8] x) => (float[1,2,4,5] y) {
            y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1],
                            ceil_mode=1, count_include_pad=1>(x)
        }""",
        [[rand(rng, 1, 2, 6, 8)]],
        opset=19,
        by_spec=by_spec,
    )


@case
def resize_nearest_rounding(rng: Rng) -> Case:
    """Nearest Resize with half_pixel clamps a floored coordinate of -1 to the edge and breaks
    exact ties the way nearest_mode says."""
    return Case(
        """(float[1,2,4,6] x)
        => (float[1,2,8,24] floored, float[1,2,2,3] ties_down, float[1,2,2,3] ties_up) {
            floored = Resize<mode="nearest", nearest_mode="floor">(x, , larger)
            ties_down = Resize<mode="nearest">(x, , smaller)
            ties_up = Resize<mode="nearest", nearest_mode="round_prefer_ceil">(x, , smaller)
        }""",
        [[rand(rng, 1, 2, 4, 6)]],
        {
            "larger": np.array([1, 1, 2, 4], np.float32),
            "smaller": np.array([1, 1, 0.5, 0.5], np.float32),
        },
    )


@case
def matmul_one_dimensional(rng: Rng) -> Case:
    """A 1-D MatMul operand on either side adds no dimension to the result, and two of them give
    a scalar."""
    return Case(
        """(float[5] v, float[2,3,5] stack)
        => (float[4] dense, float[2,3] right, float[2,4] left, float dot) {
            product = MatMul(v, w)
            dense = Add(product, b)
            right = MatMul(stack, v)
            left = MatMul(v, w_stack)
            dot = MatMul(v, u)
        }""",
        [[rand(rng, 5), rand(rng, 2, 3, 5)]],
        {"w": rand(rng, 5, 4), "b": rand(rng, 4), "w_stack": rand(rng, 2, 5, 4), "u": rand(rng, 5)},
    )


@case
def convtranspose_groups_output_padding(rng: Rng) -> Case:
    """A grouped ConvTranspose has group times as many channels as its weight's second dimension,
    and output_padding extends only the far edges."""
    return Case(
        """(float[1,4,3,4] x) => (float[1,6,6,13] y) {
            y = ConvTranspose<group=2, strides=[2,3], pads=[1,0,1,1], output_padding=[1,2]>(x, w, b)
        }""",
        [[rand(rng, 1, 4, 3, 4)]],
        {"w": rand(rng, 4, 3, 3, 3), "b": rand(rng, 6)},
        by_spec=lambda t: [
            conv_transpose2d(t["x"], t["w"], (2, 3), (1, 0, 1, 1), (1, 2), 2)
            + t["b"][:, None, None]
        ],
    )


@case
def nan_and_infinity_propagate(rng: Rng) -> Case:
    """NaN in either operand survives Max, Min, Relu and Clip as it does in numpy, and infinities
    are ordered like other numbers."""
    a, b = rand(rng, 12), rand(rng, 12)
    a[[0, 3, 5, 8]] = np.nan, np.inf, -np.inf, np.nan
    b[[1, 4, 5, 8]] = np.nan, -np.inf, np.inf, np.nan
    return Case(
        """(float[12] a, float[12] b)
        => (float[12] larger, float[12] smaller, float[12] rectified, float[12] clipped) {
            larger = Max(a, b)
            smaller = Min(a, b)
            rectified = Relu(a)
            clipped = Clip(b, low, high)
        }""",
        [[a, b]],
        {"low": f32(-0.75), "high": f32(1)},
    )


@case
def layernorm_float16_large_values(rng: Rng) -> Case:
    """LayerNormalization takes its statistics in float32, so float16 inputs in the thousands,
    whose squares overflow float16, give ordinary finite results."""

    def by_spec(t: Tensors) -> list[Array]:
        x = t["x"].astype(np.float32)
        normal = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return [normal.astype(np.float16) * t["scale"]]

    return Case(
        "(float16[3,32] x) => (float16[3,32] y) { y = LayerNormalization(x, scale) }",
        [[rand(rng, 3, 32, dtype=np.float16) * 4000]],
        # Powers of two, so the result does not depend on where it is rounded to float16.
        {"scale": rng.choice([-2, -1, 0.5, 1, 2], 32).astype(np.float16)},
        by_spec=by_spec,
    )
