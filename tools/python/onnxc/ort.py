"""onnxc as an execution provider of ONNX Runtime 1.24 or later."""

import json
import tempfile
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import onnxruntime

from onnxc._core import Error
from onnxc._files import find

PROVIDER = "OnnxcExecutionProvider"


def library_path() -> str:
    """For programs that register the plugin themselves."""
    return str(find("lib/libonnxc_ort.so"))


def devices() -> list[onnxruntime.OrtEpDevice]:
    """One for each GPU, in CUDA's order, or else the CPU. It registers the plugin."""
    if not any(each.ep_name == PROVIDER for each in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library(PROVIDER, library_path())
    return [each for each in onnxruntime.get_ep_devices() if each.ep_name == PROVIDER]


@cache
def scratch() -> tempfile.TemporaryDirectory[str]:
    """It lasts as long as the process, since options may be used for a session at any time."""
    return tempfile.TemporaryDirectory(prefix="onnxc-")


def as_text(value: Any) -> str:
    """A value as the command line has it. An array becomes a file."""
    if isinstance(value, np.ndarray):
        with tempfile.NamedTemporaryFile(suffix=".npy", dir=scratch().name, delete=False) as file:
            np.save(file, value)
        return file.name
    return "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def as_option(key: str, value: Any) -> str:
    if key == "bind":
        value = {name: np.asarray(array) for name, array in value.items()}
    if isinstance(value, Mapping):
        value = [f"{name}={as_text(each)}" for name, each in value.items()]
    return json.dumps(list(map(as_text, value))) if isinstance(value, list | tuple) else str(value)


def session_options(
    options: onnxruntime.SessionOptions | None = None,
    *,
    device: int | None = None,
    stream: int | None = None,
    **keywords: Any,
) -> onnxruntime.SessionOptions:
    """Adds the provider to `options`, or to new ones. The keywords are `onnxc.compile`'s.

    `device` is a GPU's number, and `stream` the handle of a CUDA stream for all runs to go on.
    """
    found = devices()
    if device is not None and (device < 0 or not found[device:] or not is_gpu(found[device])):
        raise Error(f"there is no GPU {device}: this machine has {sum(map(is_gpu, found))}")
    settings = {"user_compute_stream": stream, **keywords}
    options = options or onnxruntime.SessionOptions()
    options.add_provider_for_devices(
        [found[device or 0]],
        {key: as_option(key, value) for key, value in settings.items() if value is not None},
    )
    return options


def is_gpu(device: onnxruntime.OrtEpDevice) -> bool:
    return "device" in device.ep_metadata
