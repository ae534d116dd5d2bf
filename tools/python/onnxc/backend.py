"""ONNX's backend interface, for `onnx.backend.test.BackendTest(onnxc.backend)` and its like."""

from collections.abc import Mapping
from typing import Any

import onnx
from onnx.backend import base

import onnxc
from onnxc import _core


class Prepared(base.BackendRep):
    def __init__(self, model: onnxc.Model) -> None:
        self.model = model

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            inputs = dict(zip((port.name for port in self.model.inputs), given, strict=True))
        return tuple(self.model.run(inputs).values())


def supports_device(device: str) -> bool:
    """The CPU is the host target."""
    return device == "CPU" or (device.startswith("CUDA") and _core.local_sm() is not None)


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> Prepared:
    """The options are those of `onnxc.compile`."""
    if device == "CPU":
        return Prepared(onnxc.compile(model, target="host", **options))
    return Prepared(onnxc.compile(model, device=base.Device(device).device_id, **options))


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)
