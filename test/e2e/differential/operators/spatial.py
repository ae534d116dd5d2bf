"""Operators that slide a window over an image, or sample it."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from differential.bounds import FLOAT32, Bounded, Choice, bounded, finite_part
from differential.operators.elementwise import plus
from differential.operators.ordering import INDEX, Ranking
from differential.operators.products import product
from differential.operators.reductions import total
from differential.operators.table import Context, operator


@dataclass
class Window:
    kernel_shape: list[int]
    strides: list[int] | None = None
    pads: list[int] | None = None

    def taps(self, array: np.ndarray, fill: float = 0) -> np.ndarray:
        """[images, channels, positions..., taps]"""
        rank = len(self.kernel_shape)
        widths = [(0, 0), (0, 0), *np.reshape(self.pads or [0] * 2 * rank, (2, rank)).T]
        padded = np.pad(array, widths, constant_values=fill)
        views = sliding_window_view(padded, self.kernel_shape, tuple(range(2, 2 + rank)))
        views = views[:, :, *(slice(None, None, step) for step in self.strides or [])]
        return views.reshape(*views.shape[:-rank], prod(self.kernel_shape))


@operator("Conv")
def convolve(
    c: Context, x: Bounded, w: Bounded, bias: Bounded | None = None, *, group: int = 1, **rest: Any
) -> Bounded:
    taps = c.precision.factor(x).moved(Window(**{"kernel_shape": w.shape[2:]} | rest).taps)
    images, sizes, terms = x.shape[0], taps.shape[2:-1], prod(w.shape[1:])
    columns = taps.moved(lambda a: np.moveaxis(a, -1, 2).reshape(images, group, terms, prod(sizes)))
    rows = c.precision.factor(w).moved(lambda array: array.reshape(group, -1, terms))
    y = product(rows, columns).moved(lambda array: array.reshape(images, w.shape[0], *sizes))
    y = c.precision.stored(y)
    if bias:
        y = c.precision.stored(plus(y, bias.moved(lambda a: a.reshape(-1, *[1] * len(sizes)))))
    return y


@operator("AveragePool")
def average_pool(c: Context, x: Bounded, **attributes: Any) -> Bounded:
    window = Window(**attributes)
    sums = total(x.moved(window.taps), (-1,), False, mean=False)
    counts = window.taps(np.ones((1, 1, *x.shape[2:]))).sum(-1)
    return c.precision.stored(c.precision.stored(sums).moved(lambda array: array / counts))


@operator("MaxPool")
def max_pool(_: Context, x: Bounded, **attributes: Any) -> tuple[Bounded, Bounded]:
    window = Window(**attributes)
    ranking = Ranking.of(Bounded(window.taps(x.value, -np.inf), window.taps(x.radius), x.dtype), 1)
    places = window.taps(np.arange(x.value.size).reshape(x.shape), -1)
    values = ranking.values.moved(lambda array: array[..., 0])
    flat = np.take_along_axis(places, ranking.indices.value, -1)[..., 0]

    def law(result: np.ndarray) -> str | None:
        is_tap = (places == result[..., None]) & (places >= 0)
        if not (is_tap.any(-1) | values.unknown).all():
            return "has an index outside its window"
        return ranking.broken_by(is_tap.argmax(-1)[..., None])

    choice = Choice(x, None, values)
    indices = bounded(flat, 0, INDEX, ranking.indices.unknown[..., 0] | (flat < 0))
    return replace(values, choice=choice), replace(indices, choice=choice, law=law)


@operator("Resize")
def enlarge(_: Context, x: Bounded, region: None, scales: Bounded) -> Bounded:
    """To the nearest neighbour, by whole factors."""
    for axis, scale in enumerate(scales.certain()):
        x = x.moved(lambda array, axis=axis, scale=scale: array.repeat(int(scale), axis))
    return x


def bilinear(c: Context, planes: Bounded, rows: Bounded, columns: Bounded) -> Bounded:
    """[channels, positions...] from [channels, height, width], at positions within it."""

    def at(array: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        y, x = (
            np.clip(finite_part(p), 0, n - 1) for p, n in zip((y, x), array.shape[1:], strict=True)
        )
        top, left = y.astype(int), x.astype(int)
        bottom, right = np.ceil(y).astype(int), np.ceil(x).astype(int)
        upper, lower = (
            array[:, row, left] * (1 - x + left) + array[:, row, right] * (x - left)
            for row in (top, bottom)
        )
        return upper * (1 - y + top) + lower * (y - top)

    # The shares may be stored narrow, each within its own rounding or its complement's.
    unit = c.precision.format_of(planes).unit
    radius = at(planes.radius + unit * np.abs(planes.value), rows.value, columns.value)
    for axis, position in (1, rows), (2, columns):
        steepest = np.abs(np.diff(planes.value, axis=axis)).max(initial=0)
        radius = radius + steepest * (
            position.radius + FLOAT32.unit * planes.shape[axis] + unit / 4
        )
    unknown = ~np.isfinite(rows.high + columns.high) | ~np.isfinite(planes.high).all()
    return bounded(at(planes.value, rows.value, columns.value), radius, planes.dtype, unknown)


def stacked(parts: list[Bounded]) -> Bounded:
    value, radius = np.stack([x.value for x in parts]), np.stack([x.radius for x in parts])
    return Bounded(value, radius, parts[0].dtype)


@operator("GridSample")
def grid_sample(
    c: Context, x: Bounded, grid: Bounded, *, align_corners: int = 0, padding_mode: bytes = b"zeros"
) -> Bounded:
    border = int(padding_mode == b"zeros")
    padded = x.moved(lambda array: np.pad(array, [(0, 0), (0, 0), *[(border, border)] * 2]))

    def pixels(image: int, axis: int) -> Bounded:
        size = x.shape[axis]
        y = grid.moved(lambda array: array[image, ..., 3 - axis] * (size - align_corners) / 2)
        return replace(y, value=y.value + (size - 1) / 2 + border)

    images = [
        bilinear(c, padded.moved(lambda array, at=n: array[at]), pixels(n, 2), pixels(n, 3))
        for n in range(x.shape[0])
    ]
    return c.precision.stored(stacked(images))


@operator("RoiAlign")
def roi_align(
    c: Context,
    x: Bounded,
    boxes: Bounded,
    images: Bounded,
    *,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> Bounded:
    """Of boxes that lie within the image."""

    def pixels(box: int, first: int, count: int) -> Bounded:
        share = ((np.arange(count * sampling_ratio) + 0.5) / count / sampling_ratio)[:, None]
        y = boxes.moved(lambda a: a[box, first] * (1 - share) + a[box, first + 2] * share)
        y = y.moved(lambda array: array * spatial_scale)
        return replace(y, value=y.value - 0.5)

    parts = []
    for box, image in enumerate(images.certain()):
        rows, columns = pixels(box, 1, output_height), pixels(box, 0, output_width)
        planes = x.moved(lambda array, at=image: array[at])
        samples = bilinear(c, planes, rows, columns.moved(np.transpose))
        bins = (-1, output_height, sampling_ratio, output_width, sampling_ratio)
        parts.append(
            total(samples.moved(lambda a, to=bins: a.reshape(to)), (2, 4), False, mean=True)
        )
    return c.precision.stored(stacked(parts))
