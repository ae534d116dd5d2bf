"""Holds each element of a result to its own bounds."""

import numpy as np

from differential.bounds import Bounded, rounding_error, widened
from differential.precision import Precision


def tolerance(wanted: Bounded, precision: Precision) -> np.ndarray:
    """An output may be stored narrow although it was computed wide."""
    if not wanted.is_float:
        return wanted.radius
    return widened(wanted, rounding_error(wanted, precision.format_of(wanted))).radius


def difference(result: np.ndarray, wanted: Bounded, precision: Precision) -> str | None:
    first = int(wanted.has_free_length)
    if (result.dtype, result.shape[first:]) != (wanted.dtype, wanted.shape[first:]):
        return f"is {result.dtype}{result.shape}, not {wanted.dtype}{wanted.shape}"
    with np.errstate(all="ignore"):
        if wanted.law and (broken := wanted.law(result)):
            return broken
        if wanted.has_free_length:
            return None
        got = result.astype("f8") if wanted.is_float else result
        allowed = np.where(np.isfinite(wanted.value), tolerance(wanted, precision), 0)
        is_right = (got == wanted.value) | wanted.unknown
        is_right |= (allowed > 0) & (np.abs(got.astype("f8") - wanted.value) <= allowed)
        is_right |= np.isnan(got) & np.isnan(wanted.value)
    if is_right.all():
        return None
    at = tuple(np.argwhere(~is_right)[0].tolist())
    return (
        f"has {np.sum(~is_right)} of {result.size} wrong: at {list(at)} it is {got[at]:.8g}, "
        f"not {wanted.value[at]:.8g} ± {allowed[at]:.2g}"
    )


def is_sharp(wanted: Bounded) -> bool:
    """Whether most of its elements would fail if they were 20% off."""
    if wanted.law:
        return True
    with np.errstate(all="ignore"):
        loose = wanted.unknown | (wanted.radius > 0.2 * np.abs(wanted.value))
    return bool(2 * loose.sum() < loose.size)
