"""The backend of `torch.compile(model, backend="onnxc")`, for inference.

Each graph is exported to ONNX and compiled at its first call. One that cannot be proved to mean the
same there runs in PyTorch, with a warning that says why.
"""

import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule
from torch.multiprocessing.reductions import StorageWeakRef

import onnxc
from onnxc import _core
from onnxc._frozen import Frozen

ALIGNMENT = 16
MODELS: weakref.WeakSet[onnxc.Model] = weakref.WeakSet()


class Declined(Exception):
    pass


def example_of(node: torch.fx.Node) -> Any:
    return node.meta["example_value"]


def is_weight(example: Any) -> bool:
    return isinstance(example, torch.nn.Parameter) or (
        getattr(example, "_dynamo_static_input_type", None) is not None
    )


def prepare(tensor: torch.Tensor) -> torch.Tensor:
    """As the runtime takes it: dense and aligned."""
    if tensor.is_contiguous() and tensor.data_ptr() % ALIGNMENT == 0:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


class Exportable(torch.nn.Module):
    """The graph as a function of its varying tensors, from which it reads the sizes."""

    def __init__(self, compiled: "Compiled", arguments: Sequence[Any]) -> None:
        super().__init__()
        self.body, self.varying, self.sizes = compiled.graph, compiled.varying, compiled.sizes
        self.count = len(arguments)
        for index in compiled.frozen:
            self.register_buffer(f"weight{index}", arguments[index].detach())

    def forward(self, *tensors: torch.Tensor) -> Any:
        given = dict(zip(self.varying, tensors, strict=True))
        given |= {index: given[owner].shape[axis] for index, (owner, axis) in self.sizes.items()}
        return self.body(
            *(given.get(i, getattr(self, f"weight{i}", None)) for i in range(self.count))
        )


class Compiled:
    def __init__(self, graph: GraphModule, inputs: Sequence[Any], options: dict[str, Any]) -> None:
        self.graph, self.options = graph, options
        examples = [example_of(node) for node in graph.graph.find_nodes(op="placeholder")]
        tensors = [i for i, example in enumerate(examples) if isinstance(example, torch.Tensor)]
        self.frozen = [i for i in tensors if is_weight(inputs[i])] if options.get("freeze") else []
        self.varying = [i for i in tensors if i not in self.frozen]
        self.dynamic = {
            i: [axis for axis, size in enumerate(examples[i].shape) if not isinstance(size, int)]
            for i in self.varying
        }
        places = {
            str(examples[i].shape[axis]): (i, axis)
            for i, axes in self.dynamic.items()
            for axis in axes
        }
        self.sizes = {}
        for index, (example, node) in enumerate(
            zip(examples, graph.graph.find_nodes(op="placeholder"), strict=True)
        ):
            if index in tensors:
                continue
            if str(example) in places:
                self.sizes[index] = places[str(example)]
            elif node.users:
                raise Declined(f"its argument {node.name} is neither a tensor nor the size of one")
        self.check_tensors([examples[i] for i in tensors])
        self.run: Callable[..., Any] | None = None
        self.built: Frozen | None = None
        # What the graph holds itself is a constant with or without `freeze`.
        self.own = [*graph.parameters(), *graph.buffers()]

    def check_tensors(self, inputs: list[torch.Tensor]) -> None:
        outputs = [example_of(node) for node in self.graph.graph.output_node().args[0]]
        if not all(isinstance(output, torch.Tensor) for output in outputs):
            raise Declined("not all of its results are tensors")
        if any(output.requires_grad for output in outputs):
            raise Declined("its results need gradients; call it under torch.no_grad()")
        devices = {tensor.device for tensor in [*inputs, *outputs]}
        if len(devices) != 1 or not self.varying or not outputs:
            raise Declined("it does not map tensors to tensors on one device")
        (self.device,) = devices
        if self.device.type != ("cpu" if self.options.get("target") == "host" else "cuda"):
            raise Declined(f'its tensors are on {self.device}; target="host" is for the CPU')
        given = {StorageWeakRef(tensor.untyped_storage()) for tensor in inputs}
        made = {StorageWeakRef(tensor.untyped_storage()) for tensor in outputs}
        if given & made or len(made) != len(outputs):
            raise Declined("a result is a view of an input or of another result")
        self.dtypes = [output.dtype for output in outputs]

    def export(self, arguments: Sequence[Any], path: Path) -> None:
        shapes = tuple(dict.fromkeys(self.dynamic[i], torch.export.Dim.AUTO) for i in self.varying)
        tensors = tuple(arguments[i].detach().clone() for i in self.varying)
        program = torch.export.export(
            Exportable(self, arguments), tensors, dynamic_shapes=(shapes,)
        ).run_decompositions({})
        signature = program.graph_signature
        if signature.user_inputs_to_mutate or signature.buffers_to_mutate:
            raise Declined("it changes an input or a buffer in place")
        for node in program.graph.nodes:
            if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and (
                "attention" not in node.name or node.args[4:5] not in ((), (0.0,))
            ):
                raise Declined(f"{node.target} draws from PyTorch's random numbers")
        names = [f"input{i}" for i in self.varying]
        torch.onnx.export(program, f=path, input_names=names, verbose=False)

    def build(self, arguments: Sequence[Any]) -> Callable[..., Any]:
        options = {key: value for key, value in self.options.items() if key != "freeze"}
        with _core.TemporaryFolder() as scratch:
            try:
                self.export(arguments, Path(scratch, "model.onnx"))
            except Exception as error:  # The exporters raise many kinds.
                raise Declined(str(error).strip().partition("\n")[0]) from error
            try:
                model = onnxc.compile(
                    Path(scratch, "model.onnx"), device=self.device.index, **options
                )
            except onnxc.Error as error:
                raise Declined(str(error).replace(f"{scratch}/", "")) from error
        if [getattr(torch, port.dtype.name) for port in model.outputs] != self.dtypes:
            raise Declined("the export changed the types of its results")
        MODELS.add(model)
        indices = [int(port.name.removeprefix("input")) for port in model.inputs]

        def run(*arguments: Any) -> Any:
            results = model(*(prepare(arguments[i]) for i in indices))
            return results if isinstance(results, tuple) else (results,)

        return run

    def __call__(self, *arguments: Any) -> Any:
        if self.run:
            return self.run(*arguments)
        # PyTorch calls one graph with the weights of any module of the same class.
        weights = [arguments[i] for i in self.frozen] + self.own
        if self.built and (results := self.built.run_unless_stale(weights, arguments)):
            return results
        self.built = None
        try:
            if any(weight.device != self.device for weight in self.own):
                raise Declined("it holds a tensor of another device")
            run = self.build(arguments)
        except Declined as reason:
            run, weights = leave_to_pytorch(self.graph, reason), []
        if weights:
            self.built = Frozen(run, weights, self.device.index)
        else:
            self.run = run
        return run(*arguments)


def leave_to_pytorch(graph: GraphModule, reason: Declined) -> Callable[..., Any]:
    warnings.warn(f"onnxc leaves a graph to PyTorch: {reason}", stacklevel=2)
    return graph.forward


def check() -> None:
    """Raises onnxc.Error if a call of this thread met a fault. Synchronize its stream first."""
    for model in list(MODELS):
        model.check()


def backend(
    graph: GraphModule, inputs: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """The options are `onnxc.compile`'s, and `freeze`, which makes the weights constants."""
    try:
        return Compiled(graph, inputs, dict(options or {}))
    except Declined as reason:
        return leave_to_pytorch(graph, reason)
