import numpy as np

from differential.bounds import Bounded, bounded, exact, finite_part
from differential.operators.elementwise import arithmetic, may_be_zero, plus, select, times
from differential.operators.reductions import softmax
from differential.operators.table import Context, operator


def swapped(array: np.ndarray) -> np.ndarray:
    return np.swapaxes(array, -1, -2)


def error_from_left(a: np.ndarray, radius: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The errors along a row are independent, or else mostly one shift or one scale."""
    common = np.maximum(np.abs(radius @ b), np.abs(np.copysign(radius, a) @ b))
    # A radius as large as its value may come from a jump, and then has no margin in it.
    jumps = np.where(4 * radius > np.abs(a), radius, 0) @ np.abs(b)
    return np.hypot(np.maximum(np.sqrt(radius**2 @ b**2), common / 2), jumps)


def product(a: Bounded, b: Bounded) -> Bounded:
    """Of factors that have had their rounding."""
    left, right, left_radius, right_radius = map(
        finite_part, (a.value, b.value, a.radius, b.radius)
    )
    radius = error_from_left(left, left_radius, right)
    radius += swapped(error_from_left(*map(swapped, (right, right_radius, left))))
    radius += np.sqrt(left_radius**2 @ right_radius**2)
    unknown = a.unknown.any(-1, keepdims=True) | b.unknown.any(-2, keepdims=True)
    for p, q in (np.isinf(a.value), may_be_zero(b)), (may_be_zero(a), np.isinf(b.value)):
        if p.any() and q.any():
            unknown = unknown | (p.astype("f4") @ q.astype("f4") > 0)
    return bounded(a.value @ b.value, radius, a.dtype, unknown)


@operator("MatMul")
def matmul(c: Context, a: Bounded, b: Bounded) -> Bounded:
    y = product(c.precision.factor(a), c.precision.factor(b))
    if a.is_attention and not np.isfinite(b.value).all():
        # Attention may skip a hidden key's value, or else make NaN of zero times it.
        is_open = (a.value == 0).astype("f4") @ (~np.isfinite(b.value)).astype("f4") > 0
        y = bounded(y.value, y.radius, y.dtype, y.unknown | is_open)
    return c.precision.stored(y)


@operator("Gemm")
def gemm(
    c: Context,
    a: Bounded,
    b: Bounded,
    bias: Bounded | None = None,
    *,
    transB: int = 0,
) -> Bounded:
    y = matmul(c, a, b.moved(swapped) if transB else b)
    return c.precision.stored(plus(y, bias)) if bias else y


@operator("Attention")
def attention(
    c: Context, q: Bounded, k: Bounded, v: Bounded, mask: Bounded, *, is_causal: int = 0
) -> Bounded:
    """The mask is boolean, and is added. A row that sees no key gives zeros."""
    k, v = (x.moved(lambda array: array.repeat(q.shape[1] // k.shape[1], 1)) for x in (k, v))
    scale = exact(np.float64(q.shape[-1] ** -0.5))
    scores = arithmetic(c, matmul(c, q, k.moved(swapped)), scale, function=times)
    sees = mask.certain() & (np.tri(*scores.shape[-2:], dtype=bool) | (not is_causal))
    weights = softmax(c, plus(scores, exact(np.where(sees, 0, -np.inf))), is_log=False)
    has_key = exact(sees.any(-1, keepdims=True))
    return matmul(c, select(c, has_key, weights, exact(np.float64(0))), v)
