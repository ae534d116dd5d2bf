"""Seeded random convolutions, and what the ONNX specification says that they give."""

import itertools
from dataclasses import dataclass

import numpy as np


@dataclass
class Convolution:
    transposed: bool
    x: np.ndarray
    w: np.ndarray
    bias: np.ndarray | None
    attributes: dict

    @classmethod
    def draw(cls, rng, dtype):
        while True:
            conv = cls.draw_any(rng, dtype)
            if min(conv.geometry()[0]) >= 1:
                return conv

    @classmethod
    def draw_any(cls, rng, dtype):
        def pick(*values):
            return values[rng.integers(len(values))]

        def values(*shape):
            return rng.standard_normal(shape).astype(np.float32).astype(dtype)

        rank, transposed, groups = (
            pick(1, 2, 2, 3),
            pick(False, False, True),
            pick(1, 1, 1, 2, 3, 8),
        )
        channels = (1, 1, 2, 8) if groups > 2 else (1, 3, 8, 16, 24, 64)
        inputs, outputs = pick(*channels), pick(*channels)
        kernel = [pick(1, 1, 2, 3, 3, 5 if rank < 3 else 2) for _ in range(rank)]
        strides = [pick(1, 1, 1, 2, 3) for _ in range(rank)]
        attributes = {
            "group": groups,
            "strides": strides,
            "dilations": [pick(1, 1, 1, 2, 3) for _ in range(rank)],
            "auto_pad": pick(*["NOTSET"] * 5, "SAME_UPPER", "SAME_LOWER", "VALID"),
        }
        if attributes["auto_pad"] == "NOTSET":
            low = [pick(0, 1, 1, 2) for _ in range(rank)]
            attributes["pads"] = low + pick(low, [pick(0, 1, 3) for _ in range(rank)])
        if transposed and pick(False, True):
            attributes["output_padding"] = [int(rng.integers(stride)) for stride in strides]
        sizes = rng.integers(1, [70, 18, 8][rank - 1], rank)
        x = values(pick(1, 1, 2, 3, pick(0, 5)), groups * inputs, *sizes)
        w = values(
            *((groups * inputs, outputs) if transposed else (groups * outputs, inputs)), *kernel
        )
        conv = cls(transposed, x, w, pick(None, values(groups * outputs)), attributes)
        if transposed and attributes["auto_pad"] != "VALID" and pick(False, False, True):
            attributes.pop("pads", None)
            attributes["output_shape"] = [max(n - pick(0, 1, 2), 1) for n in conv.geometry()[0]]
        return conv

    def geometry(self):
        """The output's sizes and the leading pads."""
        a, rank = self.attributes, self.x.ndim - 2
        pads, extra = a.get("pads", [0] * 2 * rank), a.get("output_padding", [0] * rank)
        sizes, lows = [], []
        for axis, size in enumerate(self.x.shape[2:]):
            stride = a["strides"][axis]
            reach = (self.w.shape[axis + 2] - 1) * a["dilations"][axis] + 1
            low, total = pads[axis], pads[axis] + pads[axis + rank]
            full = (size - 1) * stride + reach + extra[axis]
            if "output_shape" in a or a["auto_pad"].startswith("SAME"):
                if self.transposed:
                    total = full - (
                        a["output_shape"][axis] if "output_shape" in a else size * stride
                    )
                else:
                    total = max((-(-size // stride) - 1) * stride + reach - size, 0)
                low = max(total // 2 if a["auto_pad"] == "SAME_UPPER" else total - total // 2, 0)
            sizes.append(full - total if self.transposed else (size + total - reach) // stride + 1)
            lows.append(low)
        return [int(size) for size in sizes], lows

    def result(self):
        """In float64, one tap at a time."""
        sizes, lows = self.geometry()
        groups, batch = self.attributes["group"], len(self.x)
        x = self.x.astype(np.float64).reshape(
            batch, groups, self.x.shape[1] // groups, *self.x.shape[2:]
        )
        w = self.w.astype(np.float64).reshape(groups, -1, *self.w.shape[1:])
        w = w.swapaxes(1, 2) if self.transposed else w
        y = np.zeros((batch, groups, w.shape[1], *sizes))
        dense, sparse = (x.shape[3:], sizes) if self.transposed else (sizes, x.shape[3:])
        for tap in itertools.product(*map(range, w.shape[3:])):
            near, far = [], []
            for axis, offset in enumerate(tap):
                steps = np.arange(dense[axis])
                reached = steps * self.attributes["strides"][axis] - lows[axis]
                reached += offset * self.attributes["dilations"][axis]
                inside = (reached >= 0) & (reached < sparse[axis])
                near.append(steps[inside])
                far.append(reached[inside])
            read, written = (near, far) if self.transposed else (far, near)
            products = np.einsum("ngc...,gkc->ngk...", x[(..., *np.ix_(*read))], w[(..., *tap)])
            y[(..., *np.ix_(*written))] += products
        y = y.reshape(batch, groups * w.shape[1], *sizes)
        return (
            y
            if self.bias is None
            else y + self.bias.astype(np.float64).reshape(-1, *[1] * len(sizes))
        )
