"""The backend of `torch.compile(model, backend="onnxc")`, for inference.

Each graph is exported to ONNX and compiled at its first call. One that cannot be proved to mean the
same there runs in PyTorch, with a warning that says why.
"""

import re
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule
from torch.multiprocessing.reductions import StorageWeakRef

import onnxc
from onnxc import _cache, _core
from onnxc._frozen import Frozen, Runner, Tensors, picker
from onnxc._head_start import HeadStart

MODES: dict[str, dict[str, Any]] = {
    "default": {},
    "reduce-overhead": {"freeze": True},
    "max-autotune": {"freeze": True, "tune": True},
    "max-autotune-no-cudagraphs": {"freeze": True, "tune": True},
}
# Their functions' names say what they do, given PyTorch's version.
KNOWN_MODULES = re.compile(r"_operator|builtins|math|torch(\.(?!_ops\.).*|\._ops\.(aten|prims))?")
MODELS: weakref.WeakSet[onnxc.Model] = weakref.WeakSet()
GRAPHS: weakref.WeakSet["Compiled"] = weakref.WeakSet()


class Declined(Exception):
    pass


def example_of(node: torch.fx.Node) -> Any:
    return node.meta["example_value"]


def is_weight(example: Any) -> bool:
    return isinstance(example, torch.nn.Parameter) or (
        getattr(example, "_dynamo_static_input_type", None) is not None
    )


def settings_in(graph: GraphModule) -> list[torch.fx.Node]:
    """The calls that change PyTorch's own state, such as the grad mode, and outlast the graph."""
    nodes = [
        node
        for node in graph.graph.nodes
        if node.op == "call_function"
        and not (node.users or node.all_input_nodes)
        and node.meta.get("example_value") is None
        and node.target is not torch._C._log_api_usage_once
    ]
    overridden = [node for node in nodes if node.target is torch._C._set_grad_enabled][:-1]
    return [node for node in nodes if node not in overridden]


def without_grad_modes(graph: GraphModule) -> GraphModule:
    """No result needs a gradient, so they mean nothing to the export."""
    copy = torch.fx.Graph()
    copy.output(copy.graph_copy(graph.graph, {}))
    for node in copy.find_nodes(op="call_function", target=torch._C._set_grad_enabled):
        copy.erase_node(node)
    return GraphModule(graph, copy)


def is_told_by_its_text(graph: GraphModule) -> bool:
    """It calls nothing of the user's, whose code could change under the same name."""
    tensors = dict([*graph.named_parameters(), *graph.named_buffers()])
    for node in graph.graph.nodes:
        if node.op == "call_function":
            if not KNOWN_MODULES.fullmatch(getattr(node.target, "__module__", None) or ""):
                return False
        elif node.op in ("call_module", "get_attr") and node.target not in tensors:
            inner = getattr(graph, node.target, None)
            if not isinstance(inner, GraphModule) or not is_told_by_its_text(inner):
                return False
    return True


def ordinary(tensor: torch.Tensor) -> torch.Tensor:
    """The exporters cannot trace tensors that were made under `torch.inference_mode`."""
    return tensor.clone().detach() if tensor.is_inference() else tensor.detach()


class Exportable(torch.nn.Module):
    """The graph as a function of its varying tensors, from which it reads the sizes."""

    def __init__(self, compiled: "Compiled", arguments: Sequence[Any]) -> None:
        super().__init__()
        self.body = without_grad_modes(compiled.graph)
        self.varying, self.sizes = compiled.varying, compiled.sizes
        self.count = len(arguments)
        for index in compiled.frozen:
            self.register_buffer(f"weight{index}", ordinary(arguments[index]))

    def forward(self, *tensors: torch.Tensor) -> Any:
        given = dict(zip(self.varying, tensors, strict=True))
        given |= {index: given[owner].shape[axis] for index, (owner, axis) in self.sizes.items()}
        return self.body(
            *(given.get(i, getattr(self, f"weight{i}", None)) for i in range(self.count))
        )


class Compiled:
    def __init__(self, graph: GraphModule, inputs: Sequence[Any], options: dict[str, Any]) -> None:
        self.graph, self.options = graph, options
        freeze, self.cache = options.pop("freeze", False), options.pop("cache", True)
        placeholders = graph.graph.find_nodes(op="placeholder")
        examples = list(map(example_of, placeholders))
        tensors = [i for i, example in enumerate(examples) if isinstance(example, torch.Tensor)]
        self.frozen = [i for i in tensors if is_weight(inputs[i])] if freeze else []
        self.varying = [i for i in tensors if i not in self.frozen]
        self.frozen_among, self.varying_among = picker(self.frozen), picker(self.varying)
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
        for index, (example, node) in enumerate(zip(examples, placeholders, strict=True)):
            if index in tensors:
                continue
            if str(example) in places:
                self.sizes[index] = places[str(example)]
            elif node.users:
                raise Declined(f"its argument {node.name} is neither a tensor nor the size of one")
        self.check_tensors([examples[i] for i in tensors])
        self.settings = settings_in(graph)
        self.is_declined = False
        self.runner: Runner | None = None
        # PyTorch calls one graph with the weights of any module of the same class. These go by the
        # first weight's identity, and go with it.
        self.built: dict[int, tuple[Frozen, weakref.ref[torch.Tensor]]] = {}
        self.captured: set[Frozen] = set()
        # What the graph holds itself is a constant with or without `freeze`.
        self.own = (*graph.parameters(), *graph.buffers())
        if any(weight.device != self.device for weight in self.own):
            raise Declined("it holds a tensor of another device")
        self.head_start = HeadStart()
        if self.frozen:
            self.head_start.install([placeholders[i] for i in self.varying])
        GRAPHS.add(self)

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
        if self.device.type == "cuda" and not self.options.get("target"):
            self.options["target"] = "sm_{}{}".format(
                *torch.cuda.get_device_capability(self.device)
            )

    @torch.inference_mode(False)
    @torch.no_grad()
    def export(self, arguments: Sequence[Any], path: Path) -> None:
        shapes = tuple(dict.fromkeys(self.dynamic[i], torch.export.Dim.AUTO) for i in self.varying)
        tensors = tuple(arguments[i].clone().detach() for i in self.varying)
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
        names = [f"input{place}" for place in range(len(self.varying))]
        torch.onnx.export(program, f=path, input_names=names, verbose=False)

    def compile(self, arguments: Sequence[Any], output: Path | None) -> onnxc.Model:
        with _core.TemporaryFolder() as scratch:
            source = Path(scratch, "model.onnx")
            try:
                self.export(arguments, source)
            except Exception as error:  # The exporters raise many kinds.
                raise Declined(str(error).strip().partition("\n")[0]) from error
            try:
                return onnxc.compile(source, output, device=self.device.index, **self.options)
            except onnxc.Error as error:
                raise Declined(str(error).replace(f"{scratch}/", "")) from error

    def key(self, arguments: Sequence[Any], weights: Sequence[torch.Tensor]) -> _cache.Key:
        """Of all that the export sees, since that takes longer than the compile."""
        key, kind = _cache.Key(), self.device.type
        key.add([torch.__version__, version("onnxscript"), self.options, self.frozen, self.dynamic])
        key.add([torch.get_default_dtype(), torch.is_autocast_enabled(kind)])
        key.add(
            [torch.get_autocast_dtype(kind), {i: str(place) for i, place in self.sizes.items()}]
        )
        key.add([each.code for each in self.graph.modules() if isinstance(each, GraphModule)])
        tensors = [*(arguments[i] for i in self.varying), *weights]
        key.add([(tensor.dtype, tensor.shape, tensor.stride()) for tensor in tensors])
        for weight in weights:
            key.add(weight.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
        return key

    def build(self, arguments: Sequence[Any], weights: Sequence[torch.Tensor]) -> Runner:
        is_off = not self.cache or torch.compiler.config.force_disable_caches
        # Samples may be an iterator or a folder, which no key describes.
        if (
            is_off
            or {"samples", "plugins"} & self.options.keys()
            or not is_told_by_its_text(self.graph)
        ):
            model = self.compile(arguments, None)
        else:
            model = _cache.load_or_compile(
                _cache.default_folder() if self.cache is True else Path(self.cache),
                self.key(arguments, weights),
                self.device.index,
                lambda output: self.compile(arguments, output),
            )
        if [getattr(torch, port.dtype.name) for port in model.outputs] != self.dtypes:
            raise Declined("the export changed the types of its results")
        MODELS.add(model)
        return Runner(model, [int(port.name.removeprefix("input")) for port in model.inputs])

    def run_frozen(self, weights: Tensors, tensors: Tensors) -> Sequence[torch.Tensor] | None:
        """None if nothing has been built for these weights as they are now."""
        frozen, _ = self.built.get(id(weights[0]), (None, None))
        results = self.head_start.take(frozen, tensors)
        if not frozen:
            return None
        if not results and frozen.is_capturing():
            self.captured.add(frozen)
            return frozen.capture(weights, tensors)
        results = results or frozen.start(tensors)
        return results if frozen.had(weights) else None

    def run(self, arguments: Sequence[Any]) -> Sequence[torch.Tensor]:
        tensors = self.varying_among(arguments)
        if self.runner:
            return self.runner(tensors)
        weights = self.frozen_among(arguments) + self.own
        if not weights:
            self.runner = self.build(arguments, weights)
            return self.runner(tensors)
        if results := self.run_frozen(weights, tensors):
            return results
        built, identity = self.built, id(weights[0])
        built.pop(identity, None)
        runner = self.build(arguments, weights)
        watch = weakref.ref(weights[0], lambda _: built.pop(identity, None))
        built[identity] = Frozen(runner, weights), watch
        return runner(tensors)

    def __call__(self, *arguments: Any) -> Any:
        if self.is_declined:
            return self.graph.forward(*arguments)
        try:
            results = self.run(arguments)
        except Declined as reason:
            self.is_declined = True
            return leave_to_pytorch(self.graph, reason)(*arguments)
        for node in self.settings:
            node.target(*node.args, **node.kwargs)
        return tuple(results)


def leave_to_pytorch(graph: GraphModule, reason: Declined) -> Callable[..., Any]:
    warnings.warn(f"onnxc leaves a graph to PyTorch: {reason}", stacklevel=2)
    return graph.forward


def check() -> None:
    """Raises onnxc.Error if a call of this thread met a fault. Synchronize its stream first."""
    for graph in list(GRAPHS):
        graph.head_start.settle()
    for model in list(MODELS):
        model.check()


def backend(
    graph: GraphModule,
    inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str = "default",
) -> Callable[..., Any]:
    """The options are `onnxc.compile`'s, `freeze`, which makes the weights constants, and `cache`.

    PyTorch takes either options or a mode, so `mode` may be an option too.
    """
    given = dict(options or {})
    mode = given.pop("mode", mode)
    if mode not in MODES:
        raise onnxc.Error(f"there is no mode {mode!r}; the modes are {', '.join(MODES)}")
    implied = MODES[mode] | ({"tune": False} if given.get("target") == "host" else {})
    try:
        return Compiled(graph, inputs, implied | given)
    except Declined as reason:
        return leave_to_pytorch(graph, reason)
