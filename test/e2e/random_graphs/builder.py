"""Grows a graph pattern by pattern, and makes inputs for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

SIZES = [1, 2, 3, 5, 8, 8, 16, 17, 24, 32, 64]
MAX_ELEMENTS = 20_000
OPSET = 24


@dataclass(frozen=True)
class Dynamic:
    """A dimension with a size for each data set. The last set is left out where 0 is not valid."""

    sizes: tuple[int, ...]

    @property
    def name(self) -> str:
        return "n" + "_".join(map(str, self.sizes))


BATCH, LENGTH = Dynamic((3, 1, 8, 0)), Dynamic((16, 9, 2, 5))
Size = int | Dynamic
Shape = list[Size]
# Makes an input's values for one data set.
Filler = Callable[[list[int]], np.ndarray]


def sizes_at(shape: Shape, data_set: int) -> list[int]:
    return [size.sizes[data_set] if isinstance(size, Dynamic) else size for size in shape]


def largest(shape: Shape) -> int:
    return prod(max(size.sizes) if isinstance(size, Dynamic) else size for size in shape)


def smallest(size: Size) -> int:
    """Apart from 0."""
    return min(filter(None, size.sizes)) if isinstance(size, Dynamic) else size


@dataclass
class Value:
    """A tensor of the model's float type, whose elements are not far from 1."""

    name: str
    shape: Shape

    def is_fixed(self, axis: int) -> bool:
        return -len(self.shape) <= axis < len(self.shape) and isinstance(self.shape[axis], int)


# Adds nodes after a value, and gives the value to go on from, or None if it does not apply.
Pattern = Callable[["RandomGraph", Value], Value | None]
PATTERNS: dict[str, tuple[Pattern, float]] = {}


def pattern(weight: float = 1) -> Callable[[Pattern], Pattern]:
    def register(function: Pattern) -> Pattern:
        PATTERNS[function.__name__] = function, weight
        return function

    return register


class RandomGraph:
    """A node's name has its pattern, which says what kind a failure is. Every name has the seed,
    so that several graphs can be one model."""

    def __init__(self, seed: int, dtype: Any = np.float32) -> None:
        self.rng, self.dtype = np.random.default_rng(seed), np.dtype(dtype)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.inputs: dict[str, tuple[np.dtype, Shape, Filler]] = {}
        self.outputs: list[str] = []
        self.seed, self.prefix, self.count = seed, "start", 0
        self.is_dynamic, self.has_nonfinite = self.chance(0.3), self.chance(0.12)
        self.may_be_empty, self.varies_by_data = True, False
        self.data_set, self.depth = 0, 0
        self.values = [self.new_input(self.random_shape())]
        for _ in range(self.rng.integers(2, 8)):
            self.grow()
        self.output(*(value.name for value in self.values[1:-1] if self.chance(0.25)))
        if len(self.values) > 1:
            self.output(self.values[-1].name)
        self.model = self.finished()

    def grow(self) -> None:
        names, weights = list(PATTERNS), np.array([weight for _, weight in PATTERNS.values()])
        while True:
            x = self.values[-1] if self.chance(0.75) else self.pick(*self.values)
            self.prefix = names[self.rng.choice(len(names), p=weights / weights.sum())]
            outputs = len(self.outputs)
            y = PATTERNS[self.prefix][0](self, x)
            if y and largest(y.shape) <= MAX_ELEMENTS and len(y.shape) <= 5:
                self.values += [y] * (y is not x)
                return
            del self.outputs[outputs:]

    def finished(self) -> onnx.ModelProto:
        inputs = [
            self.port(name, dtype, [getattr(size, "name", size) for size in shape])
            for name, (dtype, shape, _) in self.inputs.items()
        ]
        outputs = list(map(helper.make_empty_tensor_value_info, dict.fromkeys(self.outputs)))
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def dimensions(self) -> list[Dynamic]:
        sizes = (size for _, shape, _ in self.inputs.values() for size in shape)
        return list(dict.fromkeys(size for size in sizes if isinstance(size, Dynamic)))

    def data_sets(self) -> list[list[np.ndarray]]:
        count = 3 + self.may_be_empty if self.dimensions() or self.varies_by_data else 1
        sets = []
        with np.errstate(over="ignore"):
            for number in range(count):
                self.data_set = number
                sets.append(
                    [
                        np.asarray(fill(sizes_at(shape, number))).astype(dtype)
                        for dtype, shape, fill in self.inputs.values()
                    ]
                )
        return sets

    # Choices

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def pick(self, *options: Any) -> Any:
        return options[self.rng.integers(len(options))]

    def either_way(self, first: Any, second: Any) -> list[Any]:
        return self.pick([first, second], [second, first])

    def random_shape(self) -> Shape:
        while True:
            sizes = SIZES + [BATCH, LENGTH] * 3 * self.is_dynamic
            shape = [self.pick(*sizes) for _ in range(self.pick(1, 2, 3, 3, 4, 4))]
            if largest(shape) <= MAX_ELEMENTS / 2:
                return shape

    def fixed_axis(self, x: Value) -> int | None:
        axes = [axis for axis in range(len(x.shape)) if x.is_fixed(axis)]
        return self.pick(*axes) if axes else None

    def forbid_empty(self, sizes: Shape) -> None:
        self.may_be_empty &= all(sizes_at(sizes, -1))

    # Operands

    def constant(self, values: Any) -> np.ndarray:
        return np.asarray(values).astype(self.dtype)

    def normal(self, shape: Sequence[int], scale: float = 1) -> np.ndarray:
        return self.constant(self.rng.standard_normal(shape) * scale)

    def ordinary(self, sizes: list[int]) -> np.ndarray:
        values = self.normal(sizes)
        if self.has_nonfinite and values.size > 0:
            for special in (np.nan, np.inf, -np.inf, 0):
                values.flat[self.rng.integers(values.size, size=self.pick(0, 1))] = special
        return values

    def new_input(self, shape: Shape, fill: Filler | None = None, dtype: Any = None) -> Value:
        name = f"x{len(self.inputs)}_{self.seed}"
        self.inputs[name] = np.dtype(dtype or self.dtype), shape, fill or self.ordinary
        return Value(name, shape)

    def operand(self, shape: Shape, scale: float = 1) -> str | np.ndarray:
        """An earlier value, a weight or a new input."""
        alike = [value for value in self.values if value.shape == shape]
        if alike and self.chance(0.7):
            name = self.pick(*alike).name
        elif all(isinstance(size, int) for size in shape) and self.chance(0.75):
            return self.normal(shape, scale)
        else:
            name = self.new_input(shape).name
        return name if scale == 1 else self.node("Mul", name, scale)

    # Nodes

    def name(self, word: str) -> str:
        self.count += 1
        return f"{self.prefix}.{word}{self.count}_{self.seed}"

    def weight(self, values: Any) -> str:
        """A Python float has the model's float type."""
        array = self.constant(values) if type(values) is float else np.asarray(values)
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}_{self.seed}"))
        return self.weights[-1].name

    def results(self, count: int, op: str, *inputs: Any, **attributes: Any) -> list[str]:
        names = [self.name(op) for _ in range(count)]
        operands = [x.name if isinstance(x, Value) else x for x in inputs]
        operands = [x if isinstance(x, str) else self.weight(x) for x in operands]
        self.nodes.append(helper.make_node(op, operands, names, names[0], **attributes))
        return names

    def node(self, op: str, *inputs: Any, **attributes: Any) -> str:
        return self.results(1, op, *inputs, **attributes)[0]

    def add(self, shape: Shape, op: str, *inputs: Any, **attributes: Any) -> Value:
        return Value(self.node(op, *inputs, **attributes), list(shape))

    def cast(self, x: str | Value, dtype: Any = None) -> str:
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype))
        return self.node("Cast", x, to=to)

    def positions(self, x: str | Value, axis: int = -1) -> str:
        """0, 1, ... along an axis."""
        length = self.node("Gather", self.node("Shape", x), axis)
        return self.node("Range", 0, length, 1)

    def output(self, *names: str) -> None:
        self.outputs += names

    def some(self, *names: str) -> list[str]:
        """Which values are outputs decides what is stored, and what is computed again."""
        return [name for name in names if self.chance(0.6)] or [self.pick(*names)]

    @staticmethod
    def port(name: str, dtype: Any, shape: Sequence[int | str] | None) -> onnx.ValueInfoProto:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, element, shape)
