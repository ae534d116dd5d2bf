"""Rewrites that look safe and are not."""

from __future__ import annotations

import numpy as np

from .common import (
    Array,
    Case,
    Rng,
    Tensors,
    batch_norm_weights,
    case,
    conv2d,
    f32,
    i64,
    rand,
)


@case
def pad_zero_maxpool_negative_data(rng: Rng) -> Case:
    """Zeros added by Pad win the maximum over negative data, so border windows give 0, which
    MaxPool's own padding would not."""
    return Case(
        """(float[1,2,6,7] x) => (float[1,2,3,4] y) {
            padded = Pad(x, pads)
            y = MaxPool<kernel_shape=[3,3], strides=[2,2]>(padded)
        }""",
        [[-np.abs(rand(rng, 1, 2, 6, 7))]],
        {"pads": i64(0, 0, 1, 1, 0, 0, 1, 1)},
    )


@case
def pad_nonzero_fill_conv(rng: Rng) -> Case:
    """A border filled with 2.5, or by reflection, reaches the Conv as it is and does not become
    zero padding."""
    return Case(
        """(float[1,2,5,6] x) => (float[1,3,5,6] filled, float[1,3,5,6] mirrored) {
            with_fill = Pad(x, pads, fill)
            filled = Conv(with_fill, w)
            with_mirror = Pad<mode="reflect">(x, pads)
            mirrored = Conv(with_mirror, w)
        }""",
        [[rand(rng, 1, 2, 5, 6)]],
        {"pads": i64(0, 0, 1, 1, 0, 0, 1, 1), "fill": f32(2.5), "w": rand(rng, 3, 2, 3, 3)},
    )


@case
def pad_negative_crop_conv(rng: Rng) -> Case:
    """Negative Pad amounts remove rows and columns before the Conv pads with zeros, so the two
    amounts do not cancel."""

    def by_spec(t: Tensors) -> list[Array]:
        cropped = np.pad(t["x"][:, :, 1:, :-2], [(0, 0), (0, 0), (0, 1), (1, 0)])
        return [conv2d(cropped, t["w"], (1, 1, 1, 1))]

    return Case(
        """(float[1,2,6,8] x) => (float[1,3,6,7] y) {
            cropped = Pad(x, pads)
            y = Conv<pads=[1,1,1,1]>(cropped, w)
        }""",
        [[rand(rng, 1, 2, 6, 8)]],
        {"pads": i64(0, 0, -1, 1, 0, 0, 1, -2), "w": rand(rng, 3, 2, 3, 3)},
        by_spec=by_spec,
    )


@case
def conv_batchnorm_shared_weights(rng: Rng) -> Case:
    """Three Convs share one weight and bias, so folding either BatchNormalization must leave the
    other two branches unchanged."""
    return Case(
        """(float[1,3,5,5] a, float[1,3,4,6] b, float[1,3,3,3] c)
        => (float[1,4,3,3] ya, float[1,4,2,4] yb, float[1,4,1,1] yc) {
            conv_a = Conv(a, w, bias)
            ya = BatchNormalization(conv_a, p_scale, p_bias, p_mean, p_var)
            conv_b = Conv(b, w, bias)
            yb = BatchNormalization<epsilon=0.25>(conv_b, q_scale, q_bias, q_mean, q_var)
            yc = Conv(c, w, bias)
        }""",
        [[rand(rng, 1, 3, 5, 5), rand(rng, 1, 3, 4, 6), rand(rng, 1, 3, 3, 3)]],
        {"w": rand(rng, 4, 3, 3, 3), "bias": rand(rng, 4)}
        | batch_norm_weights(rng, "p", 4)
        | batch_norm_weights(rng, "q", 4),
    )


@case
def fused_intermediates_are_outputs(rng: Rng) -> Case:
    """Values in the middle of a Conv, BatchNormalization and sigmoid-gate chain are graph outputs
    too and keep their own values after any fusion."""
    return Case(
        """(float[1,2,5,6] x) => (float[1,3,3,4] y, float[1,3,3,4] conv, float[1,3,3,4] gate) {
            conv = Conv(x, w)
            normal = BatchNormalization(conv, n_scale, n_bias, n_mean, n_var)
            scaled = Mul(normal, slope)
            gate = Sigmoid(scaled)
            y = Mul(normal, gate)
        }""",
        [[rand(rng, 1, 2, 5, 6)]],
        {"w": rand(rng, 3, 2, 3, 3) / 4, "slope": f32(1.702)} | batch_norm_weights(rng, "n", 3),
    )


@case
def layernorm_pattern_middle_axis(rng: Rng) -> Case:
    """A spelled-out layer norm takes its statistics over axis 1 only, although its scale and
    shift run along the equally long last axis."""
    return Case(
        """(float[2,6,6] x) => (float[2,6,6] y) {
            mean = ReduceMean<axes=[1]>(x)
            centred = Sub(x, mean)
            squared = Pow(centred, two)
            variance = ReduceMean<axes=[1]>(squared)
            guarded = Add(variance, epsilon)
            deviation = Sqrt(guarded)
            normal = Div(centred, deviation)
            scaled = Mul(normal, scale)
            y = Add(scaled, shift)
        }""",
        [[rand(rng, 2, 6, 6)]],
        {"two": f32(2), "epsilon": f32(1e-5), "scale": rand(rng, 6), "shift": rand(rng, 6)},
    )


@case
def reshape_chain_zero_dims(rng: Rng) -> Case:
    """In a chain of Reshapes a 0 copies a dimension of the tensor just before it, and with
    allowzero it means an empty dimension."""
    return Case(
        """(float[2,3,4] x, float[5,0,2] nothing) => (float[4,2,3] copied, float[0,7,3] literal) {
            x_mid = Reshape(x, shape_a)
            copied = Reshape(x_mid, shape_b)
            nothing_mid = Reshape<allowzero=1>(nothing, shape_c)
            literal = Reshape<allowzero=1>(nothing_mid, shape_d)
        }""",
        [[rand(rng, 2, 3, 4), rand(rng, 5, 0, 2)]],
        {
            "shape_a": i64(4, 6),
            "shape_b": i64(0, -1, 3),
            "shape_c": i64(2, 5, 0),
            "shape_d": i64(0, 7, 3),
        },
    )


@case
def gemm_alpha_beta_then_add(rng: Rng) -> Case:
    """Gemm's alpha and beta never scale a constant added afterwards, whether C is absent with
    beta 0 or is a column broadcast along the rows."""
    return Case(
        """(float[4,5] a) => (float[4,4] without_c, float[4,4] with_c) {
            plain = Gemm<alpha=1.5, beta=0.0>(a, w)
            without_c = Add(plain, row)
            biased = Gemm<alpha=-0.5, beta=3.0, transB=1>(a, w_t, column)
            with_c = Add(biased, row)
        }""",
        [[rand(rng, 4, 5)]],
        {
            "w": rand(rng, 5, 4),
            "w_t": rand(rng, 4, 5),
            "row": rand(rng, 4),
            "column": rand(rng, 4, 1),
        },
    )


@case
def transposes_before_matmul(rng: Rng) -> Case:
    """Only a Transpose that swaps the two matrix axes may become a transposed operand; an
    identity order or a swap of batch axes may not."""
    return Case(
        """(float[4,4] square, float[3,3,3,3] stack) => (float[4,4] dense, float[3,3,3,2] batched) {
            unmoved = Transpose<perm=[0,1]>(square)
            product = MatMul(unmoved, w)
            dense = Add(product, b)
            swapped = Transpose<perm=[1,0,2,3]>(stack)
            batched = MatMul(swapped, v)
        }""",
        [[rand(rng, 4, 4), rand(rng, 3, 3, 3, 3)]],
        {"w": rand(rng, 4, 4), "b": rand(rng, 4), "v": rand(rng, 3, 2)},
    )


@case
def cast_chain_through_integer(rng: Rng) -> Case:
    """A cast to int32 drops the fraction before the next Cast, so magnitudes below one end up
    as false or 0."""
    return Case(
        """(float[4,6] x) => (bool[4,6] flags, float[4,6] whole) {
            as_int32 = Cast<to=6>(x)
            flags = Cast<to=9>(as_int32)
            as_int64 = Cast<to=7>(x)
            whole = Cast<to=1>(as_int64)
        }""",
        [[rand(rng, 4, 6) * np.array([[0.6], [2], [0.6], [4]], np.float32)]],
    )
