"""A model with its inputs, and the smaller ones that it holds."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxc
from onnx import helper
from support import write_folder

from differential.bounds import Bounded, NoReferenceError
from differential.judge import difference, is_sharp
from differential.precision import Precision
from differential.reference import Reference
from differential.schedules import tuned_schedule


def names_read_by(node: onnx.NodeProto) -> set[str]:
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    results = (output.name for attribute in node.attribute for output in attribute.g.output)
    return set(node.input).union(results, *map(names_read_by, inner))


def as_array(x: Bounded) -> np.ndarray:
    with np.errstate(all="ignore"):
        return x.value.astype(x.dtype)


@dataclass
class Case:
    model: onnx.ModelProto
    data_sets: list[list[np.ndarray]]

    @staticmethod
    def joined(cases: Sequence["Case"]) -> "Case":
        """Side by side in one model. They share no names, and have as many data sets each."""
        model = helper.make_model(
            onnx.GraphProto(), opset_imports=cases[0].model.opset_import, ir_version=10
        )
        for case in cases:
            model.graph.MergeFrom(case.model.graph)
        sets = zip(*(case.data_sets for case in cases), strict=True)
        return Case(model, [[array for inputs in each for array in inputs] for each in sets])

    @property
    def outputs(self) -> list[str]:
        return [value.name for value in self.model.graph.output]

    def expected(self, precision: Precision) -> list[list[Bounded]]:
        """For each data set. Raises NoReferenceError unless a wrong result could be told."""
        reference = Reference(self.model, precision)
        expected = [reference.outputs(inputs) for inputs in self.data_sets]
        if not any(is_sharp(x) for outputs in expected for x in outputs):
            raise NoReferenceError("rounding decides most of every output")
        return expected

    def fault(self, tuning: int | None = None, **options: Any) -> str | None:
        """What onnxc does wrong, if anything. `tuning` seeds a choice of the tuner's schedules."""
        precision = Precision.named(options.get("precision"))
        expected = self.expected(precision)
        try:
            with tempfile.TemporaryDirectory() as scratch:
                if tuning is not None:
                    options["schedule"] = tuned_schedule(self.model, tuning, options, Path(scratch))
                compiled = onnxc.compile(self.model, **options)
            names = [value.name for value in self.model.graph.input]
            for inputs, outputs in zip(self.data_sets, expected, strict=True):
                results = compiled.run(dict(zip(names, inputs, strict=True)))
                for name, wanted in zip(self.outputs, outputs, strict=True):
                    if found := difference(results[name], wanted, precision):
                        return f"{name} {found}"
        except onnxc.Error as error:
            return str(error)
        return None

    def save(self, folder: Path) -> None:
        """As a folder for `onnxc verify`."""
        folder.mkdir(parents=True, exist_ok=True)
        reference = Reference(self.model, Precision())
        pairs = [(x, list(map(as_array, reference.outputs(x)))) for x in self.data_sets]
        write_folder(folder, self.model, pairs)

    def part(self, outputs: Sequence[str], cut: str | None = None) -> "Case":
        """What the outputs need, where the value `cut` becomes an input."""
        graph = self.model.graph
        inputs, data_sets = list(graph.input), self.data_sets
        if cut:
            reference = Reference(self.model, Precision())
            arrays = [as_array(reference.values(data)[cut]) for data in data_sets]
            data_sets = [[*data, array] for data, array in zip(data_sets, arrays, strict=True)]
            sizes = zip(*(array.shape for array in arrays), strict=True)
            shape = [seen[0] if len(set(seen)) == 1 else None for seen in sizes]
            element = helper.np_dtype_to_tensor_dtype(arrays[0].dtype)
            inputs.append(helper.make_tensor_value_info(cut, element, shape))
        needed, nodes = set(outputs), []
        for node in reversed(graph.node):
            if needed.difference([cut]).intersection(node.output):
                nodes.insert(0, node)
                needed |= names_read_by(node)
        kept = [index for index, value in enumerate(inputs) if value.name in needed]
        weights = [tensor for tensor in graph.initializer if tensor.name in needed]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        part = helper.make_graph(nodes, "shrunk", [inputs[i] for i in kept], results, weights)
        model = helper.make_model(part, opset_imports=self.model.opset_import, ir_version=10)
        return Case(model, [[data[index] for index in kept] for data in data_sets])

    def smaller(self) -> Iterator["Case"]:
        """The largest steps come first."""
        outputs = self.outputs
        if len(outputs) > 1:
            yield from (self.part([name]) for name in outputs)
        if len(outputs) > 2:
            yield from (self.part([name for name in outputs if name != gone]) for gone in outputs)
        if len(self.data_sets) > 1:
            yield from (Case(self.model, [data]) for data in self.data_sets)
        nodes = [node for node in self.model.graph.node if len(node.output) == 1]
        inner = [node.output[0] for node in nodes if node.output[0] not in outputs]
        yield from (self.part(outputs, name) for name in reversed(inner))
        yield from (self.part([name]) for name in inner)

    def shrinking(self, is_wrong: Callable[["Case"], object]) -> Iterator["Case"]:
        """Ever smaller cases that are wrong, until no single step gives another."""

        def stays_wrong(case: Case) -> bool:
            try:
                return bool(is_wrong(case))
            except NoReferenceError:
                return False

        case: Case | None = self
        while case := next(filter(stays_wrong, case.smaller()), None):
            yield case
