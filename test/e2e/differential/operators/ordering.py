"""Operators that compare elements. Where rounding may decide an index, a law judges it."""

from dataclasses import dataclass, replace

import numpy as np

from differential.bounds import FLOAT32, Bounded, Choice, NoReferenceError, bounded, exact
from differential.operators.elementwise import extreme, minus, over, plus, times
from differential.operators.table import Context, operator

INDEX = np.dtype(np.int64)


@dataclass
class Ranking:
    """The first of each row of `rows`, from the largest down, or else from the smallest up."""

    rows: Bounded
    values: Bounded
    indices: Bounded

    @staticmethod
    def of(rows: Bounded, count: int, *, largest: bool = True) -> "Ranking":
        keys = rows.value.astype("f8") * (1 if largest else -1)
        order = np.argsort(-keys, -1, kind="stable")
        keys, radius = (np.take_along_axis(array, order, -1) for array in (keys, rows.radius))
        low, high = keys - radius, keys + radius
        is_open = np.zeros(keys.shape, bool)
        is_open[..., 1:] = np.minimum.accumulate(low, -1)[..., :-1] < high[..., 1:]
        is_open[..., :-1] |= np.maximum.accumulate(high[..., ::-1], -1)[..., -2::-1] > low[..., :-1]
        # The k-th of the results lies between the k-th of the lows and of the highs.
        reach = np.maximum(-np.sort(-high, -1) - keys, keys + np.sort(-low, -1))
        # The factor keeps an open place from passing for a copy of its likeliest element.
        radius = np.where(is_open, np.maximum(reach, radius) * 1.001, radius)[..., :count]
        # ONNX does not say where NaN goes.
        unknown = (np.isnan(keys) | rows.unknown).any(-1, keepdims=True)
        order, is_open = order[..., :count], is_open[..., :count]
        values = bounded(np.take_along_axis(rows.value, order, -1), radius, rows.dtype, unknown)
        return Ranking(rows, values, bounded(order, 0, INDEX, is_open | unknown))

    def broken_by(self, indices: np.ndarray) -> str | None:
        if ((indices < 0) | (indices >= self.rows.shape[-1])).any():
            return "has an index out of range"
        if (np.diff(np.sort(indices, -1)) == 0).any():
            return "repeats an index"
        taken = self.rows.moved(lambda array: np.take_along_axis(array, indices, -1))
        is_far = np.abs(taken.value - self.values.value) > taken.radius + self.values.radius
        return f"has {is_far.sum()} indices of other values" if is_far.any() else None


def first_along(x: Bounded, axis: int, count: int, *, largest: bool) -> tuple[Bounded, Bounded]:
    axis %= len(x.shape)
    ranking = Ranking.of(
        x.moved(lambda array: np.moveaxis(array, axis, -1)), count, largest=largest
    )
    values, indices = (
        y.moved(lambda array: np.moveaxis(array, -1, axis))
        for y in (ranking.values, ranking.indices)
    )

    def law(result: np.ndarray) -> str | None:
        return ranking.broken_by(np.moveaxis(result.reshape(indices.shape), axis, -1))

    choice = Choice(x, axis, values)
    return replace(values, choice=choice), replace(indices, choice=choice, law=law)


@operator("TopK")
def top_k(
    _: Context, x: Bounded, k: Bounded, *, axis: int = -1, largest: int = 1
) -> tuple[Bounded, Bounded]:
    return first_along(x, axis, k.certain().item(), largest=bool(largest))


@operator("ArgMax", largest=True)
@operator("ArgMin", largest=False)
def arg_extreme(
    _: Context,
    x: Bounded,
    *,
    largest: bool,
    axis: int,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Bounded:
    indices = first_along(x, axis, 1, largest=largest)[1]
    if select_last_index:
        flipped = first_along(x.moved(lambda array: np.flip(array, axis)), axis, 1, largest=largest)
        indices = replace(indices, value=x.shape[axis] - 1 - flipped[1].value)
    if keepdims:
        return indices
    return replace(indices.moved(lambda array: array.squeeze(axis)), law=indices.law)


@operator("ReduceMax", largest=True)
@operator("ReduceMin", largest=False)
def reduce_extreme(
    _: Context, x: Bounded, axes: Bounded, *, largest: bool, keepdims: int = 1
) -> Bounded:
    y, along = x, tuple(axes.certain().tolist())
    for axis in along:
        if y.shape[axis]:
            y = first_along(y, axis, 1, largest=largest)[0]
        else:
            identity = np.sum(y.value, axis, keepdims=True) + (-np.inf if largest else np.inf)
            y = bounded(identity, 0, x.dtype)
    has_nan = (np.isnan(x.value) & ~x.unknown).any(along, keepdims=True)
    y = replace(y, value=np.where(has_nan, np.nan, y.value), radius=np.where(has_nan, 0, y.radius))
    return y if keepdims else y.moved(lambda array: array.squeeze(along))


@operator("Unique")
def unique(_: Context, x: Bounded, *, sorted: int = 1) -> list[Bounded]:
    """Takes elements that agree in every digit for copies of one."""
    flat = x.moved(np.ravel)
    _, firsts, groups, counts = np.unique(flat.value, True, True, True)
    if not (flat.high[firsts[:-1]] < flat.low[firsts[1:]]).all():
        raise NoReferenceError("rounding decides a size or a branch")
    if not sorted:
        order = np.argsort(firsts)
        firsts, groups, counts = firsts[order], np.argsort(order)[groups], counts[order]
    return [flat.moved(lambda array: array[firsts]), *map(exact, (firsts, groups, counts))]


def overlaps(c: Context, boxes: Bounded, is_centred: bool) -> Bounded:
    """The intersection over the union of each pair."""

    def side(first: int) -> tuple[Bounded, Bounded]:
        p, q = (boxes.moved(lambda array, i=i: array[:, i, None]) for i in (first, first + 2))
        if is_centred:
            half = times(q, exact(np.float32(0.5)))
            p, q = minus(p, half), plus(p, half)
            p, q = (replace(x, radius=x.radius + FLOAT32.unit * np.abs(x.value)) for x in (p, q))
        low, high = extreme(c, p, q, sign=-1), extreme(c, p, q, sign=1)
        start = extreme(c, low, low.moved(np.transpose), sign=1)
        end = extreme(c, high, high.moved(np.transpose), sign=-1)
        return minus(high, low), extreme(c, minus(end, start), exact(np.float32(0)), sign=1)

    areas, shared = map(times, side(0), side(1))
    ratio = over(shared, minus(plus(areas, areas.moved(np.transpose)), shared))
    return replace(ratio, radius=ratio.radius + 4 * FLOAT32.unit)


@operator("NonMaxSuppression")
def suppress(
    c: Context,
    boxes: Bounded,
    scores: Bounded,
    most: Bounded,
    limit: Bounded,
    least: Bounded | None = None,
    *,
    center_point_box: int = 0,
) -> Bounded:
    threshold = least.value.item() if least else -np.inf
    groups, picks = {}, []
    for image, label in np.ndindex(scores.shape[:2]):
        score = scores.moved(lambda array, at=(image, label): array[at])
        ratio = overlaps(c, boxes.moved(lambda array, at=image: array[at]), bool(center_point_box))
        groups[image, label], kept = (score, ratio), []
        for box in np.argsort(-score.value, kind="stable"):
            has_room = len(kept) < most.value.item() and score.value[box] > threshold
            if has_room and not (ratio.value[box, kept] > limit.value).any():
                kept.append(box)
        picks += [(image, label, box) for box in kept]

    def broken_by(kept: np.ndarray, score: Bounded, ratio: Bounded) -> str | None:
        if len(set(kept)) < len(kept) or len(kept) > most.value.item():
            return "repeats a box, or keeps too many"
        if (score.high[kept] <= threshold).any():
            return "keeps a box whose score is too low"
        if (score.high[kept[:-1]] < score.low[kept[1:]]).any():
            return "has boxes out of order"
        if np.triu(ratio.low[np.ix_(kept, kept)] > limit.value, 1).any():
            return "keeps boxes that overlap"
        is_behind = ~(score.low[:, None] > score.high[kept])
        has_excuse = (is_behind & ~(ratio.high[:, kept] <= limit.value)).any(1)
        has_excuse |= ~(score.low > threshold) | (is_behind.sum(1) >= most.value.item())
        has_excuse[kept] = True
        return None if has_excuse.all() else "drops a box that nothing suppresses"

    def law(result: np.ndarray) -> str | None:
        if ((result < 0) | (result >= scores.shape)).any():
            return "has an index out of range"
        faults = (broken_by(result[(result[:, :2] == at).all(1), 2], *groups[at]) for at in groups)
        return next(filter(None, faults), None)

    return replace(exact(np.array(picks, INDEX).reshape(-1, 3)), law=law, has_free_length=True)


@operator("NonZero")
def nonzero(_: Context, flags: Bounded) -> Bounded:
    return exact(np.argwhere(flags.value).T)


@operator("Compress")
def compress(_: Context, x: Bounded, flags: Bounded, *, axis: int) -> Bounded:
    return x.moved(lambda array: array.compress(flags.value, axis))
