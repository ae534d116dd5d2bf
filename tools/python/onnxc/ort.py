"""onnxc as an execution provider of ONNX Runtime 1.24 or later."""

from os import PathLike, fspath

import onnxruntime

from onnxc._files import find

PROVIDER = "OnnxcExecutionProvider"


def library_path() -> str:
    """For programs that register the plugin themselves."""
    return str(find("lib/libonnxc_ort.so"))


def session_options(
    options: onnxruntime.SessionOptions | None = None,
    *,
    target: str | None = None,
    precision: str | None = None,
    device: int | None = None,
    tune: bool = False,
    timing_cache: str | PathLike[str] | None = None,
) -> onnxruntime.SessionOptions:
    """Adds the provider to `options`, or to new ones. The keywords are `onnxc.compile`'s."""
    if not any(each.ep_name == PROVIDER for each in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library(PROVIDER, library_path())
    settings = {
        "target": target,
        "precision": precision,
        "device": device,
        "tune": int(tune),
        "timing_cache": timing_cache and fspath(timing_cache),
    }
    options = options or onnxruntime.SessionOptions()
    options.add_provider_for_devices(
        [each for each in onnxruntime.get_ep_devices() if each.ep_name == PROVIDER],
        {key: str(value) for key, value in settings.items() if value is not None},
    )
    return options
