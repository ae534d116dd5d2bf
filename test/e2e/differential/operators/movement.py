"""Operators that move elements, and round nothing."""

from dataclasses import replace

import numpy as np

from differential.bounds import Bounded, exact
from differential.operators.table import Context, operator


@operator("Shape")
def shape(_: Context, x: Bounded, *, start: int = 0, end: int | None = None) -> Bounded:
    return exact(np.array(x.shape[start:end], np.int64))


@operator("Range")
def count(_: Context, start: Bounded, end: Bounded, step: Bounded) -> Bounded:
    return exact(np.arange(start.certain(), end.certain(), step.certain()))


@operator("Reshape")
def reshape(_: Context, x: Bounded, sizes: Bounded, *, allowzero: int = 0) -> Bounded:
    target = [n if n or allowzero else x.shape[axis] for axis, n in enumerate(sizes.certain())]
    return x.moved(lambda array: array.reshape(target))


@operator("Squeeze")
def squeeze(_: Context, x: Bounded, axes: Bounded | None = None) -> Bounded:
    chosen = None if axes is None else tuple(axes.certain())
    return x.moved(lambda values: np.squeeze(values, chosen))


@operator("Unsqueeze")
def unsqueeze(_: Context, x: Bounded, axes: Bounded) -> Bounded:
    return x.moved(lambda array: np.expand_dims(array, tuple(axes.certain())))


@operator("Transpose")
def transpose(_: Context, x: Bounded, *, perm: list[int]) -> Bounded:
    return x.moved(lambda array: array.transpose(perm))


@operator("Expand")
def expand(_: Context, x: Bounded, sizes: Bounded) -> Bounded:
    target = np.broadcast_shapes(x.shape, tuple(sizes.certain()))
    return x.moved(lambda array: np.broadcast_to(array, target))


@operator("Slice")
def part(_: Context, x: Bounded, *operands: Bounded) -> Bounded:
    starts, ends, *rest = (each.certain().tolist() for each in operands)
    axes, steps = [*rest, *[range(len(starts)), [1] * len(starts)][len(rest) :]]
    index = [slice(None)] * len(x.shape)
    for axis, *limits in zip(axes, starts, ends, steps, strict=True):
        index[axis] = slice(*limits)
    y = x.moved(lambda array: array[tuple(index)])
    # Some of the largest elements are still copies.
    return replace(y, choice=x.choice) if x.is_float else y


@operator("Concat")
def concat(_: Context, *parts: Bounded, axis: int) -> Bounded:
    value = np.concatenate([x.value for x in parts], axis)
    return Bounded(value, np.concatenate([x.radius for x in parts], axis), parts[0].dtype)


@operator("Pad")
def pad(
    _: Context,
    x: Bounded,
    pads: Bounded,
    fill: Bounded,
    axes: Bounded | None = None,
    *,
    mode: bytes = b"constant",
) -> Bounded:
    widths = np.zeros((len(x.shape), 2), int)
    widths[axes.certain() if axes else ...] = pads.certain().reshape(2, -1).T
    if mode != b"constant":
        return x.moved(lambda array: np.pad(array, widths, mode.decode()))
    value = np.pad(x.value, widths, constant_values=fill.value)
    return Bounded(value, np.pad(x.radius, widths, constant_values=fill.radius), x.dtype)


def unless_open(y: Bounded, index_radius: np.ndarray) -> Bounded:
    return Bounded(y.value, np.where(index_radius > 0, np.inf, y.radius), y.dtype)


@operator("Gather")
def gather(_: Context, x: Bounded, indices: Bounded, *, axis: int = 0) -> Bounded:
    choice = indices.choice
    is_flat = choice and choice.axis is None
    if is_flat and np.array_equal(x.value, choice.source.value.ravel(), equal_nan=True):
        return replace(choice.values, choice=choice)
    y = x.moved(lambda array: np.take(array, indices.value, axis))
    after = len(x.shape) - axis % len(x.shape) - 1
    return unless_open(y, indices.radius.reshape(indices.shape + (1,) * after))


@operator("GatherElements")
def gather_elements(_: Context, x: Bounded, indices: Bounded, *, axis: int = 0) -> Bounded:
    choice = indices.choice
    if choice and choice.source is x and choice.axis == axis % len(x.shape):
        return replace(choice.values, choice=choice)  # Whichever of two near ties was taken.
    y = x.moved(lambda array: np.take_along_axis(array, indices.value, axis))
    return unless_open(y, indices.radius)


def coordinates(indices: Bounded) -> tuple[np.ndarray, ...]:
    return tuple(np.moveaxis(indices.certain(), -1, 0))


@operator("GatherND")
def gather_nd(_: Context, x: Bounded, indices: Bounded) -> Bounded:
    return x.moved(lambda array: array[coordinates(indices)])


@operator("ScatterND")
def scatter_nd(_: Context, x: Bounded, indices: Bounded, updates: Bounded) -> Bounded:
    at, value, radius = coordinates(indices), x.value.copy(), x.radius.copy()
    value[at], radius[at] = updates.value, updates.radius
    return Bounded(value, radius, x.dtype)


@operator("ScatterElements")
def scatter_elements(
    _: Context, x: Bounded, indices: Bounded, updates: Bounded, *, axis: int = 0
) -> Bounded:
    y = x.moved(np.copy)
    np.put_along_axis(y.value, indices.value, updates.value, axis)
    np.put_along_axis(y.radius, indices.value, updates.radius, axis)
    return unless_open(y, indices.radius.max(axis, keepdims=True, initial=0))
