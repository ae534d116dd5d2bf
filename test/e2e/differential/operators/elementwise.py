import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from onnx import helper

from differential.bounds import FLOAT32, FORMATS, HUGE, MARGIN, Bounded, are_twins, bounded, widened
from differential.operators.table import Context, operator
from differential.precision import Precision

Function = Callable[..., np.ndarray]


def image(function: Function, x: Bounded, turns: Sequence[float] = ()) -> Bounded:
    """Under a function that is monotonic between its turning points."""
    value, low, high = function(x.value), x.low, x.high
    radius = np.zeros(x.shape)
    for point in (low, high, *(np.clip(turn, low, high) for turn in turns)):
        radius = np.maximum(radius, np.abs(function(point) - value))
    # At the edge of the domain, rounding decides between a number and NaN.
    is_split = ~np.isfinite(value) & (np.isfinite(function(low)) | np.isfinite(function(high)))
    return bounded(value, radius, x.dtype, x.unknown | is_split)


def may_be_zero(x: Bounded) -> np.ndarray:
    """Or of either sign, which decides what it makes of an infinity."""
    return (x.radius > 0) & (np.abs(x.value) <= x.radius)


def plus(a: Bounded, b: Bounded) -> Bounded:
    return bounded(a.value + b.value, a.radius + b.radius, a.dtype, a.unknown | b.unknown)


def minus(a: Bounded, b: Bounded) -> Bounded:
    radius = np.where(are_twins(a, b), 0, a.radius + b.radius)
    return bounded(a.value - b.value, radius, a.dtype, a.unknown | b.unknown)


def times(a: Bounded, b: Bounded) -> Bounded:
    radius = np.abs(a.value) * b.radius + a.radius * (np.abs(b.value) + b.radius)
    unknown = (np.isinf(a.value) & may_be_zero(b)) | (np.isinf(b.value) & may_be_zero(a))
    return bounded(a.value * b.value, radius, a.dtype, unknown | a.unknown | b.unknown)


def over(a: Bounded, b: Bounded) -> Bounded:
    if not a.is_float:
        return bounded((a.certain() - np.fmod(a.value, b.certain())) // b.value, 0, a.dtype)
    value = a.value / b.value
    radius = (a.radius + np.abs(value) * b.radius) / (np.abs(b.value) - b.radius)
    return bounded(value, radius, a.dtype, may_be_zero(b) | a.unknown | b.unknown)


def snapped(y: Bounded) -> Bounded:
    """Huge values are on float32's grid, which is what lets a mask swallow a score."""
    if not y.is_float or y.dtype == np.float64 or y.size < HUGE:
        return y
    grid = image(lambda x: x.astype("f4").astype("f8"), y)
    is_huge = np.abs(y.value) >= HUGE
    value, radius = np.where(is_huge, grid.value, y.value), np.where(is_huge, grid.radius, y.radius)
    return Bounded(value, radius, y.dtype)


@operator("Add", function=plus)
@operator("Sub", function=minus)
@operator("Mul", function=times)
@operator("Div", function=over)
def arithmetic(c: Context, a: Bounded, b: Bounded, *, function: Callable) -> Bounded:
    is_sum = function in (plus, minus)
    # An epsilon must survive a sum. A product with one really is too small for the format.
    operands = [x for x in (a, b) if is_sum or not x.is_tiny_constant]
    return c.precision.stored(snapped(function(a, b)), *operands, is_exact=function is not over)


@operator("Mod")
def modulo(_: Context, a: Bounded, b: Bounded) -> Bounded:
    return bounded(np.mod(a.certain(), b.certain()), 0, a.dtype)


@operator("Max", sign=1)
@operator("Min", sign=-1)
def extreme(_: Context, a: Bounded, b: Bounded, *, sign: int) -> Bounded:
    value = (np.maximum if sign > 0 else np.minimum)(a.value, b.value)
    reaches = (x.radius - np.where(x.value == value, 0, np.abs(x.value - value)) for x in (a, b))
    return bounded(value, np.maximum(*reaches), a.dtype, a.unknown | b.unknown)


@operator("Clip")
def clip(c: Context, x: Bounded, low: Bounded, high: Bounded) -> Bounded:
    return extreme(c, extreme(c, x, low, sign=1), high, sign=-1)


@operator("Identity", function=lambda x: x)
@operator("Neg", function=np.negative)
@operator("Abs", function=np.abs)
@operator("Relu", function=lambda x: np.maximum(x, 0))
@operator("Floor", function=np.floor)
@operator("Round", function=np.rint)
def unrounded(_: Context, x: Bounded, *, function: Function) -> Bounded:
    return image(function, x)


@operator("Exp", function=np.exp)
@operator("Log", function=np.log)
@operator("Sqrt", function=np.sqrt)
@operator("Tanh", function=np.tanh)
@operator("Sigmoid", function=lambda x: 1 / (1 + np.exp(-x)))
@operator("LeakyRelu", function=lambda x: np.where(x < 0, np.float32(0.01) * x, x))
def monotonic(c: Context, x: Bounded, *, function: Function) -> Bounded:
    # The GPU's exponential rounds its argument.
    return c.precision.stored(image(function, widened(x, FLOAT32.unit * x.value)))


@operator("Sin", function=np.sin)
@operator("Cos", function=np.cos)
def periodic(c: Context, x: Bounded, *, function: Function) -> Bounded:
    radius = np.minimum(x.radius, 2) + FLOAT32.unit
    return c.precision.stored(bounded(function(x.value), radius, x.dtype, x.unknown))


@operator("Pow")
def power(c: Context, x: Bounded, exponent: Bounded) -> Bounded:
    return c.precision.stored(image(lambda base: base ** exponent.certain(), x, [0]))


def normal_distribution(x: np.ndarray) -> np.ndarray:
    errors = np.fromiter(map(math.erfc, (x.ravel() / -math.sqrt(2)).tolist()), "f8", x.size)
    return errors.reshape(x.shape) / 2


@operator("Gelu", gate=normal_distribution, slope=0.4)
@operator("HardSwish", gate=lambda x: np.clip(x / 6 + 0.5, 0, 1), slope=1 / 6)
def gated(c: Context, x: Bounded, *, gate: Function, slope: float) -> Bounded:
    """The gate is a sum with a half, so its error does not shrink with it."""
    radius = np.minimum(slope * x.radius, 1) * (np.abs(x.value) < 8 + x.radius)
    radius = radius + c.precision.format_of(x).unit / 2 * np.isfinite(x.value)
    return c.precision.stored(times(x, Bounded(gate(x.value), radius, x.dtype)))


@operator("Cast")
def cast(c: Context, x: Bounded, *, to: int) -> Bounded:
    dtype = helper.tensor_dtype_to_np_dtype(to)
    if dtype not in FORMATS:
        y = image(np.trunc, x) if x.is_float else x
        return bounded(y.value.astype(dtype), y.radius, dtype, ~np.isfinite(y.value))
    # Integers are positions and counts, so only the model itself may narrow them.
    precision = c.precision if x.is_float else Precision()
    return precision.stored(Bounded(x.value.astype("f8"), x.radius, dtype), x, is_exact=True)


def own_extreme_law(x: Bounded, axis: int) -> Callable[[np.ndarray], str | None]:
    has_number = (~np.isnan(x.value) & ~x.unknown).all(axis) & (x.shape[axis] > 0)

    def law(result: np.ndarray) -> str | None:
        count = np.sum(has_number & ~result.any(axis))
        return f"has {count} rows in which nothing equals the row's own extreme" if count else None

    return law


@operator("Equal", function=np.equal)
@operator("Greater", function=np.greater)
@operator("GreaterOrEqual", function=np.greater_equal)
@operator("Less", function=np.less)
@operator("LessOrEqual", function=np.less_equal)
def compare(_: Context, a: Bounded, b: Bounded, *, function: Function) -> Bounded:
    reach = a.radius + b.radius
    is_open = (reach > 0) & (np.abs(a.value.astype("f8") - b.value) <= reach) & ~are_twins(a, b)
    y = bounded(function(a.value, b.value), 1.0 * (is_open | np.isinf(reach)), np.dtype(bool))
    is_own = b.choice and b.choice.source is a and b.choice.axis is not None and b.is_float
    if is_own and function(0, 0) and len(b.shape) == len(a.shape) and b.shape[b.choice.axis] == 1:
        return replace(y, law=own_extreme_law(a, b.choice.axis))
    return y


@operator("IsNaN")
def is_nan(_: Context, x: Bounded) -> Bounded:
    return bounded(np.isnan(x.value), 1.0 * x.unknown, np.dtype(bool))


@operator("Not")
def negation(_: Context, x: Bounded) -> Bounded:
    return Bounded(~x.value, x.radius, x.dtype)


@operator("And", function=np.logical_and)
@operator("Or", function=np.logical_or)
def logic(_: Context, a: Bounded, b: Bounded, *, function: Function) -> Bounded:
    return bounded(function(a.value, b.value), np.maximum(a.radius, b.radius), a.dtype)


@operator("Where")
def select(_: Context, condition: Bounded, a: Bounded, b: Bounded) -> Bounded:
    value = np.where(condition.value, a.value, b.value)
    radius = np.where(condition.value, a.radius, b.radius)
    if condition.radius.any():
        either = MARGIN * np.abs(a.value - b.value) + np.maximum(a.radius, b.radius)
        radius = np.where(condition.radius > 0, np.where(np.isnan(either), np.inf, either), radius)
    return Bounded(value, radius, a.dtype, is_attention=a.is_attention or b.is_attention)
