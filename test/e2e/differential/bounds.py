"""Float64 values that know how far rounding may have moved each of their elements."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
# Independent errors add as squares. A rounding counts this many times its worst case, which puts
# the radius of any sum of them at seven standard deviations or more.
MARGIN = 4
# A build may round an input or constant up to this size. Larger ones are offsets, masks or sizes.
ORDINARY = 256
# From here on, float32's own rounding is part of what a model means: a mask swallows a score.
HUGE = 2.0**16


class NoReferenceError(Exception):
    """Nothing can be said of a model's results, as when rounding decides which branch runs."""


@dataclass(frozen=True)
class Format:
    dtype: np.dtype
    unit: float  # The relative error that is allowed for one rounding.
    underflow: float  # The absolute one.
    largest: float


FLOAT64 = Format(np.dtype("f8"), MARGIN * 2.0**-50, 0, np.inf)
# Library functions such as exp are a few roundings off, and some flush subnormal numbers.
FLOAT32 = Format(np.dtype("f4"), MARGIN * 2.0**-22, 2.0**-125, float(np.finfo("f4").max))
FLOAT16 = Format(np.dtype("f2"), MARGIN * 2.0**-11, MARGIN * 2.0**-25, 65504)
BRAIN16 = Format(BFLOAT16, MARGIN * 2.0**-8, FLOAT32.underflow, FLOAT32.largest)
TENSOR32 = replace(FLOAT32, unit=FLOAT16.unit)
FORMATS = {each.dtype: each for each in (FLOAT64, FLOAT32, FLOAT16, BRAIN16)}


@dataclass(frozen=True, eq=False)
class Choice:
    """The elements that a maximum or a sort took from `source` along `axis`, or from all of it."""

    source: "Bounded"
    axis: int | None
    values: "Bounded"


@dataclass(frozen=True, eq=False)
class Bounded:
    """A right result is within `radius` of `value`. At an infinite radius it may be anything."""

    value: np.ndarray
    radius: np.ndarray
    dtype: np.dtype
    is_constant: bool = False
    # A softmax's result, whose zeros stand for hidden keys.
    is_attention: bool = False
    # Set on a maximum or the like, and on its indices.
    choice: Choice | None = None
    # Says what is wrong with a result, where the radius cannot.
    law: Callable[[np.ndarray], str | None] | None = None
    # Rounding may change the length, so only the law applies.
    has_free_length: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def is_float(self) -> bool:
        return self.dtype in FORMATS

    @property
    def unknown(self) -> np.ndarray:
        return np.isinf(self.radius)

    @property
    def low(self) -> np.ndarray:
        return self.value - self.radius

    @property
    def high(self) -> np.ndarray:
        return self.value + self.radius

    @property
    def size(self) -> float:
        """The largest finite magnitude."""
        return float(np.max(np.abs(self.value), where=np.isfinite(self.value), initial=0))

    @property
    def is_tiny_constant(self) -> bool:
        return self.is_constant and 0 < self.size < np.finfo("f2").smallest_normal

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "Bounded":
        value, radius = np.asarray(move(self.value)), np.asarray(move(self.radius))
        return Bounded(value, radius, self.dtype, self.is_constant)

    def certain(self) -> np.ndarray:
        if self.radius.any():
            raise NoReferenceError("rounding decides a size or a branch")
        return self.value


def exact(array: np.ndarray) -> Bounded:
    array = np.asarray(array)
    value = array.astype("f8") if array.dtype in FORMATS else array
    return Bounded(value, np.zeros(array.shape), array.dtype)


def bounded(
    value: np.ndarray, radius: np.ndarray, dtype: np.dtype, unknown: np.ndarray | bool = False
) -> Bounded:
    """A NaN or an infinity has no radius: it is either certain or unknown."""
    value = np.asarray(value)
    radius = np.where(np.isfinite(value), radius, 0)
    return Bounded(value, np.where(unknown | np.isnan(radius), np.inf, radius), dtype)


def finite_part(array: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(array), array, 0)


def widened(x: Bounded, error: np.ndarray) -> Bounded:
    """With one more error, which is independent of the others. Its worst case always fits."""
    error = np.abs(finite_part(error))
    return Bounded(
        x.value, np.maximum(np.hypot(x.radius, error), x.radius + error / MARGIN), x.dtype
    )


def rounding_error(x: Bounded, form: Format) -> np.ndarray:
    size = np.abs(finite_part(x.value)) + x.radius
    return form.unit * size + np.minimum(form.underflow, size)


def overflows(x: Bounded, form: Format) -> np.ndarray:
    return np.isfinite(x.value) & (np.abs(x.value) + x.radius > form.largest)


def rounded(x: Bounded, form: Format, *, is_exact: bool = False) -> Bounded:
    """Stored in this format, or not. An exact operation keeps a result that the format holds."""
    error = rounding_error(x, form)
    if is_exact and not x.radius.all():
        error = np.where((x.radius == 0) & (x.value.astype(form.dtype) == x.value), 0, error)
    return widened(Bounded(x.value, np.where(overflows(x, form), np.inf, x.radius), x.dtype), error)


def are_twins(a: Bounded, b: Bounded) -> np.ndarray:
    """Where one is a copy of the other that a maximum took. A tensor has one value, so they have
    the same bits however it was rounded. Nothing else agrees in every digit of both numbers."""
    is_chosen = a.choice is not None or b.choice is not None
    return is_chosen & (a.value == b.value) & (a.radius == b.radius) & ~a.unknown
