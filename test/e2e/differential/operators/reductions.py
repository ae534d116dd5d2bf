from dataclasses import replace

import numpy as np

from differential.bounds import FLOAT32, Bounded, bounded, finite_part, rounded, widened
from differential.operators.elementwise import image, minus, over, plus, times
from differential.operators.table import Context, operator


def total(x: Bounded, axes: tuple[int, ...], keepdims: bool = True, *, mean: bool) -> Bounded:
    """The terms' errors may all lean one way, as those of copies do."""
    count = np.prod([x.shape[axis] for axis in axes]) if mean else 1
    error = x.radius + FLOAT32.unit * np.abs(finite_part(x.value))
    value, radius = (np.sum(array, axes, keepdims=keepdims) / count for array in (x.value, error))
    return bounded(value, radius, x.dtype, np.isinf(radius))


@operator("ReduceSum", mean=False)
@operator("ReduceMean", mean=True)
def reduce_sum(c: Context, x: Bounded, axes: Bounded, *, mean: bool, keepdims: int = 1) -> Bounded:
    return c.precision.stored(total(x, tuple(axes.certain()), bool(keepdims), mean=mean))


@operator("CumSum")
def running_sum(c: Context, x: Bounded, axis: Bounded) -> Bounded:
    """A parallel scan stores partial sums on its way."""
    error = x.radius + c.precision.format_of(x).unit * np.abs(finite_part(x.value))
    value, radius = (np.cumsum(array, axis.certain().item()) for array in (x.value, error))
    return c.precision.stored(bounded(value, radius, x.dtype, np.isinf(radius)))


@operator("GlobalAveragePool")
def global_average(c: Context, x: Bounded) -> Bounded:
    return c.precision.stored(total(x, tuple(range(2, len(x.shape))), mean=True))


@operator("ReduceL2")
def reduce_norm(c: Context, x: Bounded, axes: Bounded, *, keepdims: int = 1) -> Bounded:
    value, radius = (
        np.sqrt(np.sum(array**2, tuple(axes.certain()), keepdims=bool(keepdims)))
        for array in (x.value, x.radius)
    )
    y = bounded(value, radius + 4 * FLOAT32.unit * value, x.dtype, np.isinf(radius))
    return c.precision.stored(y)


@operator("Softmax", is_log=False)
@operator("LogSoftmax", is_log=True)
def softmax(c: Context, x: Bounded, *, is_log: bool, axis: int = -1) -> Bounded:
    def row_sum(array: np.ndarray) -> np.ndarray:
        return array.sum(axis, keepdims=True)

    form = c.precision.format_of(x)
    shifted = x.value - x.value.max(axis, keepdims=True, initial=-np.inf)
    radius = np.hypot(x.radius, form.unit * finite_part(shifted))
    unknown = x.unknown.any(axis, keepdims=True)
    terms, low = np.exp(shifted), np.exp(shifted - radius)
    high = np.exp(np.minimum(shifted + radius, 600))
    if is_log:
        spread = np.maximum(row_sum(high) / row_sum(terms), row_sum(terms) / row_sum(low))
        logarithm = np.log(row_sum(terms))
        y = bounded(shifted - logarithm, radius + np.log(spread), x.dtype, unknown)
        return c.precision.stored(widened(y, form.unit * (1 + logarithm)), x)
    value = terms / row_sum(terms)
    # A share is largest where its own term is high and all the others are low.
    most = np.nan_to_num(high / (high + np.maximum(row_sum(low) - low, 0)), nan=1)
    least = np.where(radius < 10, low / (low + np.maximum(row_sum(high) - high, 0)), 0)
    radius = np.where(np.isneginf(x.value), 0, np.fmax(most - value, value - least))
    y = bounded(value, radius, x.dtype, unknown)
    return replace(c.precision.stored(rounded(y, form)), is_attention=True)


def normalized(c: Context, x: Bounded, scale: Bounded, epsilon: float) -> Bounded:
    """The statistics are float32, whatever the tensors are."""
    squares = total(rounded(image(np.square, x, [0]), FLOAT32), (-1,), mean=True)
    deviation = image(lambda variance: np.sqrt(np.maximum(variance, 0) + epsilon), squares)
    return c.precision.stored(times(c.precision.stored(over(x, deviation)), scale))


@operator("RMSNormalization")
def rms_norm(c: Context, x: Bounded, scale: Bounded, *, epsilon: float) -> Bounded:
    return normalized(c, x, scale, epsilon)


@operator("LayerNormalization")
def layer_norm(c: Context, x: Bounded, scale: Bounded, bias: Bounded, *, epsilon: float) -> Bounded:
    centred = c.precision.stored(minus(x, c.precision.stored(total(x, (-1,), mean=True))))
    return c.precision.stored(plus(normalized(c, centred, scale, epsilon), bias))


@operator("BatchNormalization")
def batch_norm(c: Context, x: Bounded, *statistics: Bounded, epsilon: float = 1e-5) -> Bounded:
    along = (-1,) + (1,) * (len(x.shape) - 2)
    scale, bias, mean, variance = (y.moved(lambda array: array.reshape(along)) for y in statistics)
    store = c.precision.stored
    factor = store(over(scale, store(image(lambda v: np.sqrt(v + epsilon), variance))))
    shift = store(minus(bias, store(times(mean, factor))))
    return store(plus(store(times(x, factor)), shift))
