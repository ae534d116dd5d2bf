"""Judges onnxc's results against other implementations, and shrinks a model that it gets wrong."""

import copy
import warnings
from dataclasses import dataclass

import numpy as np
import onnx
import onnxc
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from support import reference


def difference(results, expected, tolerance):
    """As `onnxc verify`: the error's norm counts, and no one element may be far off."""
    for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        if (result.shape, result.dtype) != (wanted.shape, wanted.dtype):
            return (
                f"output {index} is {result.dtype}{result.shape}, not {wanted.dtype}{wanted.shape}"
            )
        finite = np.isfinite(wanted)
        if not np.array_equal(result[~finite], wanted[~finite], equal_nan=True):
            return f"output {index} lacks a NaN or an infinity"
        wanted = wanted[finite].astype(float)
        error = np.abs(result[finite] - wanted)
        # The graphs' values are near 1, so a far smaller result has cancelled, with their error.
        scale = max(np.sqrt(np.mean(wanted**2)) if wanted.size else 0, 0.25)
        is_close = np.linalg.norm(error) <= tolerance * scale * wanted.size**0.5
        if not is_close or (error > 10 * tolerance * (np.abs(wanted) + scale)).any():
            return f"output {index} is off by up to {error.max():.3g}, among values of {scale:.3g}"
    return None


def by_evaluator(model, inputs):
    feeds = {value.name: x for value, x in zip(model.graph.input, inputs, strict=True)}
    with warnings.catch_warnings(action="ignore"):
        return [np.asarray(x) for x in ReferenceEvaluator(model).run(None, feeds)]


def opinions(model, inputs):
    """ONNX Runtime's, and then the reference evaluator's. Each fails on some empty tensors."""
    for implementation in (reference, by_evaluator):
        try:
            yield implementation(model, inputs)
        except Exception:
            continue


def with_f16_operands(model):
    """What `--precision f16` asks for. A tiny operand becomes 0, which makes NaN of an infinity."""
    rounded = onnx.ModelProto()
    rounded.CopyFrom(model)
    nodes = []
    for node in rounded.graph.node:
        for index in range(2) if node.op_type in ("MatMul", "Conv") else ():
            for element in TensorProto.FLOAT16, TensorProto.FLOAT:
                name = f"rounded{len(nodes)}"
                nodes.append(helper.make_node("Cast", [node.input[index]], [name], to=element))
                node.input[index] = name
        nodes.append(copy.copy(node))
    rounded.graph.ClearField("node")
    rounded.graph.node.extend(nodes)
    return rounded


@dataclass
class Case:
    model: onnx.ModelProto
    data_sets: list

    def fault(self, tolerance, **options):
        """What onnxc does wrong, if anything."""
        models = [self.model]
        if options.get("precision") == "f16":
            models.append(with_f16_operands(self.model))
        try:
            compiled = onnxc.compile(self.model, **options)
            for inputs in self.data_sets:
                names = (value.name for value in self.model.graph.input)
                results = list(compiled.run(dict(zip(names, inputs, strict=True))).values())
                faults = []
                for expected in (each for model in models for each in opinions(model, inputs)):
                    faults.append(difference(results, expected, tolerance))
                    if faults[-1] is None:
                        break
                if faults and all(faults):
                    return faults[0]
        except onnxc.Error as error:
            return str(error)
        return None

    def part(self, outputs, cuts=()):
        """What the outputs need, where the values in `cuts` become inputs."""
        graph = self.model.graph
        inputs, data_sets = list(graph.input), self.data_sets
        if cuts:
            probe = Case(self.rebuilt(graph.node, inputs, cuts), data_sets)
            values = [next(opinions(probe.model, data)) for data in data_sets]
            data_sets = [[*old, *new] for old, new in zip(data_sets, values, strict=True)]
            for name, arrays in zip(cuts, zip(*values, strict=True), strict=True):
                sizes = zip(*(array.shape for array in arrays), strict=True)
                shape = [seen[0] if len(set(seen)) == 1 else None for seen in sizes]
                element = helper.np_dtype_to_tensor_dtype(arrays[0].dtype)
                inputs.append(helper.make_tensor_value_info(name, element, shape))
        needed, nodes = set(outputs), []
        for node in reversed(graph.node):
            if needed.difference(cuts).intersection(node.output):
                nodes.insert(0, node)
                needed.update(node.input)
        kept = [index for index, value in enumerate(inputs) if value.name in needed]
        model = self.rebuilt(nodes, [inputs[index] for index in kept], outputs)
        return Case(model, [[data[index] for index in kept] for data in data_sets])

    def rebuilt(self, nodes, inputs, outputs):
        read = {name for node in nodes for name in node.input}
        weights = [tensor for tensor in self.model.graph.initializer if tensor.name in read]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(nodes, "shrunk", inputs, results, weights)
        return helper.make_model(graph, opset_imports=self.model.opset_import, ir_version=10)

    def smaller(self):
        if len(self.data_sets) > 1:
            yield from (Case(self.model, [data]) for data in self.data_sets)
        outputs = [value.name for value in self.model.graph.output]
        inner = [node.output[0] for node in self.model.graph.node if node.output[0] not in outputs]
        if len(outputs) > 1:
            yield from (self.part([name for name in outputs if name != gone]) for gone in outputs)
        yield from (self.part([name]) for name in inner)
        yield from (self.part(outputs, [name]) for name in reversed(inner))

    def shrunk(self, is_wrong):
        """No single step makes the result smaller and leaves it wrong."""
        case = self
        while step := next(filter(is_wrong, case.smaller()), None):
            case = step
        return case
