"""Seeded random graphs, biased toward what the passes and rules match, and toward near misses."""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto
from support import Graph

SIZES = [1, 2, 3, 5, 8, 8, 16, 17, 24, 32, 64]
MAX_ELEMENTS = 40_000
FLOAT, DOUBLE = TensorProto.FLOAT, TensorProto.DOUBLE
# The sizes that a dynamic dimension takes, one for each data set.
DYNAMIC = {"n": [3, 1, 8, 0], "m": [16, 9, 2, 5]}


@dataclass
class Value:
    name: str
    shape: list  # Numbers, and names from DYNAMIC.

    def fixed_axes(self):
        return [axis for axis, size in enumerate(self.shape) if isinstance(size, int)]


def sizes_at(shape, data_set):
    return [DYNAMIC[size][data_set] if size in DYNAMIC else size for size in shape]


def largest(shape):
    return int(np.prod([max(DYNAMIC[size]) if size in DYNAMIC else size for size in shape]))


class RandomGraph:
    """Each `make_` method adds nodes after a value and gives the new one, or None if it cannot."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.graph, self.inputs = Graph(), []
        self.is_dynamic = self.rng.random() < 0.35
        self.may_be_empty = True
        self.has_nonfinite = self.rng.random() < 0.15
        self.values = [self.new_input(self.random_shape())]
        makers = [getattr(self, name) for name in sorted(dir(self)) if name.startswith("make_")]
        makers += [self.make_binary, self.make_unary, self.make_matmul, self.make_conv]
        makers += [self.make_index_chain, self.make_near_identity]
        if self.has_nonfinite:  # ONNX does not say what MaxPool makes of NaN.
            makers.remove(self.make_pool)
            makers.remove(self.make_padded_pool)
        length = self.rng.integers(3, 14)
        while len(self.values) < length:
            x = self.values[-1] if self.rng.random() < 0.7 else self.pick(*self.values)
            y = self.pick(*makers)(x)
            if y and largest(y.shape) <= MAX_ELEMENTS and len(y.shape) <= 5:
                self.values.append(y)
        extra = [value for value in self.values[1:-1] if self.rng.random() < 0.25]
        self.model = self.graph.model([value.name for value in [self.values[-1], *extra]])

    def data_sets(self):
        return [
            [self.random_values(dtype, sizes_at(shape, number)) for dtype, shape in self.inputs]
            for number in range(3 + self.may_be_empty if self.is_dynamic else 1)
        ]

    def random_values(self, dtype, shape):
        if not np.issubdtype(dtype, np.floating):
            return np.asarray(self.rng.integers(-20, 20, shape)).astype(dtype)
        values = self.normal(shape)
        if self.has_nonfinite and values.size > 0:
            for special in (np.nan, np.inf, -np.inf, 0):
                values.flat[self.rng.integers(values.size, size=self.pick(0, 1))] = special
        return values.astype(dtype)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def normal(self, shape, scale=1.0):
        return np.asarray(self.rng.standard_normal(shape) * scale, np.float32)

    def random_shape(self):
        while True:
            names = list(DYNAMIC) * 3 if self.is_dynamic else []
            shape = [self.pick(*SIZES, *names) for _ in range(self.pick(1, 2, 3, 3, 4, 4))]
            if largest(shape) <= MAX_ELEMENTS / 2:
                return shape

    def new_input(self, shape, dtype=np.float32):
        self.inputs.append((dtype, shape))
        return Value(self.graph.input(dtype, shape), shape)

    def operand(self, shape, scale=1.0):
        """An earlier value, a weight or a new input."""
        alike = [value for value in self.values if value.shape == shape]
        if alike and self.rng.random() < 0.7:
            return self.pick(*alike).name
        if all(isinstance(size, int) for size in shape) and self.rng.random() < 0.75:
            return self.normal(shape, scale)
        return self.graph.node("Mul", self.new_input(shape).name, np.float32(scale))

    def add(self, shape, op, *inputs, **attributes):
        return Value(self.graph.node(op, *inputs, **attributes), list(shape))

    def fixed_axis(self, x):
        return self.pick(*x.fixed_axes()) if x.fixed_axes() else None

    def make_unary(self, x):
        op = self.pick(
            "Relu", "Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Gelu", "LeakyRelu", "HardSwish"
        )
        return self.add(x.shape, op, x.name)

    def make_binary(self, x):
        shape = self.pick(x.shape, [self.pick(1, size) for size in x.shape], x.shape[-1:], [])
        operands = self.pick(list, reversed)([x.name, self.operand(shape)])
        return self.add(x.shape, self.pick("Add", "Add", "Mul", "Sub", "Max", "Min"), *operands)

    def make_near_identity(self, x):
        """Most of these change nothing, unless the value is zero, infinite or NaN."""
        op, other = self.pick(
            ("Mul", 1), ("Mul", 0), ("Add", 0), ("Sub", 0), ("Div", 1), ("Div", 4), ("Sub", None)
        )
        operands = [x.name, x.name if other is None else np.float32(other)]
        y = self.graph.node(op, *(operands if op == "Div" else self.pick(list, reversed)(operands)))
        return self.add(x.shape, "Add", y, self.operand(x.shape))

    # Comparisons and integers start from inputs: on a computed float, rounding would decide them.

    def make_where(self, x):
        mask = self.new_input(x.shape[self.pick(0, -1) :], self.pick(np.float32, np.int32)).name
        zero = self.inputs[-1][0](0)
        condition = self.graph.node(self.pick("Greater", "LessOrEqual", "Equal"), mask, zero)
        if self.pick(False, True):
            condition = self.graph.node("Not", condition)
        branches = self.pick(list, reversed)([x.name, self.operand(self.pick(x.shape, []))])
        return self.add(x.shape, "Where", condition, *branches)

    def make_position_mask(self, x):
        """Compares positions with an end of their range, or with a number next to it."""
        if not x.shape:
            return None
        length = self.graph.node("Squeeze", self.graph.node("Shape", x.name, start=-1))
        positions = self.graph.node("Range", np.int64(0), length, np.int64(1))
        near = np.int64(self.pick(-2, -1, -1, 0, 0, 1))
        limit = self.pick(near, self.graph.node("Add", length, near))
        op = self.pick("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
        condition = self.graph.node(op, *self.pick(list, reversed)([positions, limit]))
        return self.add(x.shape, "Where", condition, x.name, self.operand([]))

    def make_position_table(self, x):
        """Cut to the value's length. A table of one entry broadcasts to any length."""
        if not x.shape:
            return None
        longest = largest(x.shape[-1:])
        table = self.normal([self.pick(1, longest, longest + 3)])
        length = self.graph.node("Shape", x.name, start=-1)
        part = self.graph.node("Slice", table, np.array([0]), length)
        return self.add(x.shape, "Add", *self.pick(list, reversed)([x.name, part]))

    def make_mixed_types(self, x):
        dtype = self.pick(np.int32, np.int64, np.int8, np.float16, np.float64)
        other = self.new_input(x.shape[self.pick(0, -1) :], dtype).name
        if dtype in (np.int32, np.int64):
            op = self.pick("Add", "Mul", "Div", "Mod", "Max")
            other = self.graph.node(op, other, dtype(self.pick(3, -4, 8)))
        wide = self.pick(FLOAT, DOUBLE)
        first, second = (self.graph.node("Cast", name, to=wide) for name in (x.name, other))
        # Values stay near 1, or a later difference would be all rounding in f16.
        second = self.graph.node("Mul", second, np.array(0.02, "f4" if wide == FLOAT else "f8"))
        return self.add(x.shape, "Cast", self.graph.node("Add", first, second), to=FLOAT)

    def make_empty_part(self, x):
        if (axis := self.fixed_axis(x)) is None:
            return None
        nothing = self.graph.node("Slice", x.name, *(np.array([v]) for v in (1, 1, axis)))
        parts = self.pick(list, reversed)([x.name, self.graph.node("Neg", nothing)])
        return self.add(x.shape, "Concat", *parts, axis=axis)

    def make_padded_conv(self, x):
        """Only zeros, on spatial axes, may move into the convolution."""
        if len(x.shape) < 3 or 1 not in x.fixed_axes():
            return None
        self.may_be_empty &= "n" not in x.shape[1:]
        spatial = len(x.shape) - 2
        low = [self.pick(0, 1, 2) for _ in range(spatial)]
        more = self.pick(0, 0, 0, 1)
        pads = np.array([0, more, *low, 0, 0, *(2 - n for n in low)])
        fill, mode = np.float32(self.pick(0, 0, 0.5)), self.pick("constant", "constant", "edge")
        padded = self.graph.node("Pad", x.name, pads, fill, mode=mode)
        shape = [self.pick(1, 8), x.shape[1] + more, *[3] * spatial]
        weight = self.normal(shape, np.prod(shape[1:]) ** -0.5)
        return self.add([x.shape[0], shape[0], *x.shape[2:]], "Conv", padded, weight)

    def make_padded_pool(self, x):
        """A pool skips its own padding, which few fills are the same as."""
        if len(x.shape) < 3:
            return None
        self.may_be_empty &= "n" not in x.shape[1:]
        op, fill = self.pick(
            *(("MaxPool", fill) for fill in (0, 0, 0.5, -np.inf)),
            *(("AveragePool", fill) for fill in (0, 0.5)),
        )
        low = [self.pick(0, 1, 2) for _ in x.shape[2:]]
        pads = np.array([0, 0, *low, 0, 0, *(2 - n for n in low)])
        source = self.graph.node(self.pick("Relu", "Neg"), x.name)
        padded = self.graph.node("Pad", source, pads, np.float32(fill))
        return self.add(x.shape, op, padded, kernel_shape=[3] * len(low))

    def make_index_chain(self, x):
        """Neighbours that compose or cancel."""
        transpose, reshape, part = self.make_transpose, self.make_reshape, self.make_slice
        for make in self.pick(
            [transpose, transpose],
            [transpose, transpose],
            [transpose, reshape, transpose],
            [reshape, transpose, reshape],
            [part, part],
            [self.make_concat, part],
            [self.make_expand, self.pick(transpose, reshape, part)],
        ):
            x = x and make(x)
        return x

    def make_power(self, x):
        bounded = self.graph.node("Tanh", x.name)
        return self.add(x.shape, "Pow", bounded, np.float32(self.pick(1, 2, 3, 4)))

    def layer(self, x, columns):
        """A product with a weight, then constant scales and shifts."""
        weight = self.normal([x.shape[-1], columns], x.shape[-1] ** -0.5)
        y = self.graph.node("MatMul", x.name, weight)
        for _ in range(self.pick(0, 1, 1, 2, 3)):
            op = self.pick("Add", "Add", "Sub", "Mul", "Div")
            operands = [y, np.array(self.rng.uniform(0.7, 1.4, self.pick([columns], [])), "f4")]
            order = list if op == "Div" else self.pick(list, reversed)
            y = self.graph.node(op, *order(operands))
        return y

    def make_sibling_layers(self, x):
        if len(x.shape) < 2 or len(x.shape) - 1 not in x.fixed_axes():
            return None
        widths = [self.pick(*SIZES[:9]) for _ in range(self.pick(1, 2, 3))]
        layers = [self.layer(x, width) for width in widths]
        return self.add([*x.shape[:-1], sum(widths)], "Concat", *layers, axis=-1)

    def make_gate(self, x):
        return self.add(x.shape, "Mul", x.name, self.graph.node("Sigmoid", x.name))

    def make_transpose(self, x):
        perm = self.rng.permutation(len(x.shape)).tolist()
        return (
            self.add([x.shape[axis] for axis in perm], "Transpose", x.name, perm=perm)
            if perm
            else None
        )

    def make_reshape(self, x):
        axis, shape = self.fixed_axis(x), list(x.shape)
        if axis is None:
            return None
        count = 2 if axis + 1 in x.fixed_axes() and self.pick(False, True) else 1
        size = int(np.prod(shape[axis : axis + count]))
        factor = self.pick(*[f for f in range(1, size + 1) if size % f == 0])
        middle = self.pick([size], [factor, size // factor])
        before = self.graph.node("Shape", x.name, end=axis)
        after = self.graph.node("Shape", x.name, start=axis + count)
        shape[axis : axis + count] = middle
        return self.add(
            shape,
            "Reshape",
            x.name,
            self.graph.node("Concat", before, np.array(middle), after, axis=0),
            allowzero=1,
        )

    def make_slice(self, x):
        if (axis := self.fixed_axis(x)) is None:
            return None
        shape, step = list(x.shape), self.pick(1, 1, 2, -1)
        start = int(self.rng.integers(shape[axis]))
        end = int(self.rng.integers(start, shape[axis])) + 1 if step > 0 else -999
        shape[axis] = len(range(shape[axis])[start:end:step])
        return self.add(shape, "Slice", x.name, *(np.array([v]) for v in (start, end, axis, step)))

    def make_concat(self, x):
        if (axis := self.fixed_axis(x)) is None:
            return None
        other = list(x.shape)
        other[axis] = self.pick(other[axis], *SIZES[:5])
        parts = self.pick(list, reversed)([x.name, self.operand(other)])
        shape = [*other[:axis], other[axis] + x.shape[axis], *other[axis + 1 :]]
        return self.add(shape, "Concat", *parts, axis=axis)

    def make_pad(self, x):
        if (axis := self.fixed_axis(x)) is None:
            return None
        shape, pads = list(x.shape), [self.pick(0, 1, 2), self.pick(0, 1)]
        mode = self.pick("constant", "constant", "edge", "reflect" if shape[axis] > 2 else "edge")
        shape[axis] += sum(pads)
        fill = np.float32(self.pick(0, 0, 1.5))
        return self.add(shape, "Pad", x.name, np.array(pads), fill, np.array([axis]), mode=mode)

    def make_gather(self, x):
        if (axis := self.fixed_axis(x)) is None:
            return None
        indices = self.rng.integers(-x.shape[axis], x.shape[axis], self.pick((), (3,), (2, 4)))
        shape = [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]]
        return self.add(shape, "Gather", x.name, indices, axis=axis)

    def make_expand(self, x):
        size = self.pick(2, 3, 8)
        return self.add([size, *x.shape], "Expand", x.name, np.array([size] + [1] * len(x.shape)))

    def make_reduce(self, x):
        axes = [axis for axis in range(len(x.shape)) if self.rng.random() < 0.4]
        if not axes:
            return None
        op = self.pick("ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2")
        if op == "ReduceMean" and "n" in [x.shape[axis] for axis in axes]:
            self.may_be_empty = False  # The mean of nothing is undefined.
        if self.pick(False, True):
            shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
            return self.add(shape, op, x.name, np.array(axes), keepdims=0)
        statistic = self.graph.node(op, x.name, np.array(axes))
        return self.add(x.shape, "Sub", self.graph.node("Mul", x.name, np.float32(3)), statistic)

    def make_softmax(self, x):
        if not x.shape:
            return None
        axis = self.pick(-1, -1, int(self.rng.integers(len(x.shape))))
        return self.add(x.shape, self.pick("Softmax", "LogSoftmax"), x.name, axis=axis)

    def make_norm(self, x):
        if len(x.shape) - 1 not in x.fixed_axes() or x.shape[-1] < 5:
            return None
        weights = [self.normal(x.shape[-1:]) for _ in range(2)]
        return self.add(x.shape, "LayerNormalization", x.name, *weights, epsilon=0.1)

    def make_matmul(self, x):
        if len(x.shape) < 2:
            return None
        columns, batch = self.pick(*SIZES), self.pick([], [], x.shape[:-2])
        scale = largest(x.shape[-1:]) ** -0.5
        return self.add(
            [*x.shape[:-1], columns],
            "MatMul",
            x.name,
            self.operand([*batch, x.shape[-1], columns], scale),
        )

    def make_attention(self, x):
        if len(x.shape) < 3 or x.shape[-1] not in (8, 16, 24, 64):
            return None
        keys = self.pick(x.shape[-2], 1, 7, 40, 130)
        k, v = (self.operand([*x.shape[:-2], keys, x.shape[-1]]) for _ in range(2))
        rank = len(x.shape)
        k = self.graph.node("Transpose", k, perm=[*range(rank - 2), rank - 1, rank - 2])
        scores = self.graph.node("Mul", self.graph.node("MatMul", x.name, k), np.float32(0.125))
        if self.pick(False, True):
            scores = self.graph.node("Add", scores, self.operand([self.pick(1, x.shape[-2]), keys]))
        return self.add(x.shape, "MatMul", self.graph.node("Softmax", scores), v)

    def window(self, x):
        """Attributes that keep a dynamic size, and the spatial sizes that they give."""
        self.may_be_empty &= "n" not in x.shape[1:]  # A window must fit in its input.
        kernel = [self.pick(1, 3) for _ in x.shape[2:]]
        strides = [1 if size in DYNAMIC else self.pick(1, 1, 2) for size in x.shape[2:]]
        if self.has_nonfinite and largest(x.shape[1:2]) < 8:
            strides = [1] * len(strides)  # docs/limits.md has this exception under --precision.
        sizes = [n if s == 1 else (n + 1) // 2 for n, s in zip(x.shape[2:], strides, strict=True)]
        return {
            "kernel_shape": kernel,
            "strides": strides,
            "pads": [k // 2 for k in kernel] * 2,
        }, sizes

    def make_conv(self, x):
        if len(x.shape) < 3 or 1 not in x.fixed_axes():
            return None
        attributes, sizes = self.window(x)
        groups = self.pick(1, 1, 1, x.shape[1])
        channels = groups if groups > 1 else self.pick(*SIZES)
        shape = [channels, x.shape[1] // groups, *attributes["kernel_shape"]]
        weights = [self.normal(shape, np.prod(shape[1:]) ** -0.5), self.normal([channels])]
        y = self.add(
            [x.shape[0], channels, *sizes],
            "Conv",
            x.name,
            *weights[: self.pick(1, 2)],
            group=groups,
            **attributes,
        )
        if self.rng.random() < 0.7:
            return y
        statistics = [
            *(self.normal([channels]) for _ in range(3)),
            np.abs(self.normal([channels])) + 0.5,
        ]
        return self.add(y.shape, "BatchNormalization", y.name, *statistics)

    def make_pool(self, x):
        if len(x.shape) < 3:
            return None
        attributes, sizes = self.window(x)
        return self.add(
            [*x.shape[:2], *sizes], self.pick("MaxPool", "AveragePool"), x.name, **attributes
        )
