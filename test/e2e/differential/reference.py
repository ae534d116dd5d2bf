"""Runs a model in float64, and bounds what a build of some precision may make of each value."""

from collections import ChainMap
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from differential.bounds import Bounded, NoReferenceError
from differential.operators import OPERATORS, Context
from differential.precision import Precision, positions_in


class Reference:
    def __init__(self, model: onnx.ModelProto, precision: Precision) -> None:
        self.graph, self.precision = model.graph, precision
        self.positions = positions_in(model.graph)
        self.constants = {
            tensor.name: self.given(tensor.name, numpy_helper.to_array(tensor), is_constant=True)
            for tensor in model.graph.initializer
        }

    def outputs(self, inputs: Sequence[np.ndarray]) -> list[Bounded]:
        values = self.values(inputs)
        return [values[output.name] for output in self.graph.output]

    def values(self, inputs: Sequence[np.ndarray]) -> Mapping[str, Bounded]:
        """All of the main graph's, by name."""
        ports = zip(self.graph.input, inputs, strict=True)
        given = [self.given(port.name, array, is_constant=False) for port, array in ports]
        with np.errstate(all="ignore"):
            return self.run(self.graph, given, self.constants)

    def precision_of(self, name: str) -> Precision:
        return Precision() if name in self.positions else self.precision

    def given(self, name: str, array: np.ndarray, *, is_constant: bool) -> Bounded:
        with np.errstate(all="ignore"):
            return self.precision_of(name).given(array, is_constant=is_constant)

    def run(
        self, graph: onnx.GraphProto, inputs: Sequence[Bounded], outer: Mapping[str, Bounded]
    ) -> Mapping[str, Bounded]:
        own = {port.name: x for port, x in zip(graph.input, inputs, strict=True)}
        values = ChainMap(own, outer)

        def call(body: onnx.GraphProto, *arguments: Bounded) -> list[Bounded]:
            inner = self.run(body, arguments, values)
            return [inner[output.name] for output in body.output]

        for node in graph.node:
            if node.op_type not in OPERATORS:
                raise NoReferenceError(f"the reference lacks {node.op_type}")
            operands = [values[name] if name else None for name in node.input]
            if any(x and x.has_free_length for x in operands):
                raise NoReferenceError("rounding decides a size or a branch")
            attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            context = Context(self.precision_of(node.output[0]), call)
            results = OPERATORS[node.op_type](context, *operands, **attributes)
            results = [results] if isinstance(results, Bounded) else results
            own.update(zip(node.output, results, strict=False))
        return values
