"""Convolution and padding basics."""

from __future__ import annotations

import numpy as np

from .common import (
    Array,
    Case,
    Rng,
    Tensors,
    case,
    conv2d,
    i64,
    rand,
)


def pad_then_conv3d(rng: Rng, pads: Array, output_dims: str) -> Case:
    return Case(
        f"""(float[1,2,4,5,6] x) => (float[{output_dims}] y) {{
            padded = Pad(x, pads)
            y = Conv(padded, w, b)
        }}""",
        [[rand(rng, 1, 2, 4, 5, 6)]],
        {"pads": pads, "w": rand(rng, 3, 2, 3, 3, 3), "b": rand(rng, 3)},
    )


@case
def pad_conv3d_symmetric(rng: Rng) -> Case:
    """A zero Pad of one on every spatial side before a 3-D Conv gives the same values whether
    or not it is folded into the Conv."""
    return pad_then_conv3d(rng, i64(0, 0, 1, 1, 1, 0, 0, 1, 1, 1), "1,3,4,5,6")


@case
def pad_conv3d_asymmetric(rng: Rng) -> Case:
    """Each spatial axis keeps its own, unequal leading and trailing zero padding in front of a
    3-D Conv."""
    return pad_then_conv3d(rng, i64(0, 0, 0, 2, 1, 0, 0, 1, 0, 3), "1,3,3,5,8")


@case
def pad_conv3d_causal(rng: Rng) -> Case:
    """Depth is padded only at the front, so no output frame of the 3-D Conv depends on a later
    input frame."""
    return pad_then_conv3d(rng, i64(0, 0, 2, 1, 1, 0, 0, 0, 1, 1), "1,3,4,5,6")


@case
def pad_conv2d(rng: Rng) -> Case:
    """The amounts of a zero Pad add to the pads that the strided 2-D Conv already has and do not
    replace them."""
    return Case(
        """(float[2,3,7,8] x) => (float[2,4,5,5] y) {
            padded = Pad(x, pads)
            y = Conv<pads=[1,0,1,0], strides=[2,2]>(padded, w, b)
        }""",
        [[rand(rng, 2, 3, 7, 8)]],
        {"pads": i64(0, 0, 0, 1, 0, 0, 2, 2), "w": rand(rng, 4, 3, 3, 3), "b": rand(rng, 4)},
    )


@case
def pad_convtranspose_no_fold(rng: Rng) -> Case:
    """A Pad before ConvTranspose enlarges the output, so it must not move into the pads
    attribute, which crops it."""
    return Case(
        """(float[1,2,4,5] x) => (float[1,3,13,13] y) {
            padded = Pad(x, pads)
            y = ConvTranspose<strides=[2,2], pads=[0,1,0,1]>(padded, w, b)
        }""",
        [[rand(rng, 1, 2, 4, 5)]],
        {"pads": i64(0, 0, 1, 1, 0, 0, 1, 1), "w": rand(rng, 2, 3, 3, 3), "b": rand(rng, 3)},
    )


@case
def conv_1x1x3x10_kernel_1x2(rng: Rng) -> Case:
    """A one-channel 3x10 image with a 1x2 kernel given at run time compiles and yields 3x9
    values, although it is shaped almost like a matrix-vector product."""
    return Case(
        "(float[1,1,3,10] x, float[1,1,1,2] w) => (float[1,1,3,9] y) { y = Conv(x, w) }",
        [[rand(rng, 1, 1, 3, 10), rand(rng, 1, 1, 1, 2)]],
    )


@case
def conv_kernel_1x2_nearby_images(rng: Rng) -> Case:
    """One constant 1x2 kernel works on images a little narrower, wider, taller, flatter or more
    numerous than 1x1x3x10, down to a single output value."""
    shapes = [(1, 1, 3, 9), (1, 1, 3, 11), (1, 1, 4, 10), (1, 1, 1, 10), (2, 1, 3, 10)]
    shapes += [(1, 1, 3, 34), (1, 1, 1, 2)]
    return Case(
        """(float[1,1,3,9] narrow, float[1,1,3,11] wide, float[1,1,4,10] tall, float[1,1,1,10] row,
            float[2,1,3,10] pair, float[1,1,3,34] long, float[1,1,1,2] dot)
        => (float[1,1,3,8] y0, float[1,1,3,10] y1, float[1,1,4,9] y2, float[1,1,1,9] y3,
            float[2,1,3,9] y4, float[1,1,3,33] y5, float[1,1,1,1] y6) {
            y0 = Conv(narrow, w)
            y1 = Conv(wide, w)
            y2 = Conv(tall, w)
            y3 = Conv(row, w)
            y4 = Conv(pair, w)
            y5 = Conv(long, w)
            y6 = Conv(dot, w)
        }""",
        [[rand(rng, *shape) for shape in shapes]],
        {"w": rand(rng, 1, 1, 1, 2)},
    )


@case
def conv_1x1x3x10_nearby_kernels(rng: Rng) -> Case:
    """A 1x1x3x10 image works with 1x1, 1x3, 2x1, whole-row, whole-image, two-filter and strided
    kernels."""
    shapes = {"w1x1": (1, 1, 1, 1), "w1x3": (1, 1, 1, 3), "w2x1": (1, 1, 2, 1)}
    shapes |= {"w1x10": (1, 1, 1, 10), "w3x10": (1, 1, 3, 10), "w_two": (2, 1, 1, 2)}
    return Case(
        """(float[1,1,3,10] x)
        => (float[1,1,3,10] y0, float[1,1,3,8] y1, float[1,1,2,10] y2, float[1,1,3,1] y3,
            float[1,1,1,1] y4, float[1,2,3,9] y5, float[1,1,3,4] y6) {
            y0 = Conv(x, w1x1)
            y1 = Conv(x, w1x3)
            y2 = Conv(x, w2x1)
            y3 = Conv(x, w1x10)
            y4 = Conv(x, w3x10)
            y5 = Conv(x, w_two)
            y6 = Conv<strides=[1,2]>(x, w1x3)
        }""",
        [[rand(rng, 1, 1, 3, 10)]],
        {name: rand(rng, *shape) for name, shape in shapes.items()},
    )


@case
def convtranspose_bias_dynamic_hw(rng: Rng) -> Case:
    """ConvTranspose adds its bias at every image size, also when height and width change between
    runs and then change back."""
    return Case(
        """(float[1,3,H,W] x) => (float[1,2,H2,W2] y) {
            y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, w, b)
        }""",
        [[rand(rng, 1, 3, h, w)] for h, w in ((4, 5), (7, 3), (4, 5))],
        {"w": rand(rng, 3, 2, 4, 4), "b": rand(rng, 2)},
    )


@case
def conv1d_grouped_dilated_same_lower(rng: Rng) -> Case:
    """SAME_LOWER sizes the padding of a grouped 1-D Conv from the dilated kernel and puts the
    odd element at the front."""

    def by_spec(t: Tensors) -> list[Array]:
        # Six outputs at stride 2 with a dilated kernel of 7 need 17 elements: 5 more than 12.
        x = np.pad(t["x"], [(0, 0), (0, 0), (3, 2)])
        y = np.zeros((2, 6, 6), np.float32)
        for n, m, i in np.ndindex(*y.shape):
            first = m // 3 * 2
            y[n, m, i] = (x[n, first : first + 2, 2 * i : 2 * i + 7 : 3] * t["w"][m]).sum()
        return [y + t["b"][:, None]]

    return Case(
        """(float[2,4,12] x) => (float[2,6,6] y) {
            y = Conv<auto_pad="SAME_LOWER", group=2, dilations=[3], strides=[2]>(x, w, b)
        }""",
        [[rand(rng, 2, 4, 12)]],
        {"w": rand(rng, 6, 2, 3), "b": rand(rng, 6)},
        by_spec=by_spec,
    )


@case
def conv2d_asymmetric_pads(rng: Rng) -> Case:
    """A 2-D Conv accepts four different pads, and likewise the uneven padding that SAME_UPPER
    implies at stride 2."""
    return Case(
        """(float[1,3,6,8] x) => (float[1,4,6,10] explicit, float[1,4,3,4] implied) {
            explicit = Conv<pads=[0,1,2,3]>(x, w, b)
            implied = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w, b)
        }""",
        [[rand(rng, 1, 3, 6, 8)]],
        {"w": rand(rng, 4, 3, 3, 3), "b": rand(rng, 4)},
        by_spec=lambda t: [
            conv2d(t["x"], t["w"], (0, 1, 2, 3)) + t["b"][:, None, None],
            conv2d(t["x"], t["w"], (0, 0, 1, 1), stride=2) + t["b"][:, None, None],
        ],
    )


@case
def conv_empty_batch(rng: Rng) -> Case:
    """A batch of zero images passes through Conv and Relu as an empty tensor of the right shape,
    and a later batch of two is computed normally."""
    return Case(
        """(float[N,3,5,6] x) => (float[N,4,5,6] y) {
            conv = Conv<pads=[1,1,1,1]>(x, w, b)
            y = Relu(conv)
        }""",
        [[rand(rng, 0, 3, 5, 6)], [rand(rng, 2, 3, 5, 6)]],
        {"w": rand(rng, 4, 3, 3, 3), "b": rand(rng, 4)},
        by_spec=lambda t: [
            np.maximum(conv2d(t["x"], t["w"], (1, 1, 1, 1)) + t["b"][:, None, None], 0)
        ],
    )
