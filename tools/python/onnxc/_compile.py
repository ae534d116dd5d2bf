import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from onnxc import _core
from onnxc._model import Model

if TYPE_CHECKING:
    import onnx

File = str | PathLike[str]


def as_list(values: str | Sequence[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)


def compile(
    model: "File | bytes | onnx.ModelProto",
    output: File | None = None,
    *,
    target: str | Sequence[str] | None = None,
    precision: str | None = None,
    io: str | None = None,
    keep_f32: str | Sequence[str] = (),
    dims: Mapping[str, int | str] | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    bind: Mapping[str, np.ndarray] | None = None,
    alias: Mapping[str, str] | None = None,
    disable: str | Sequence[str] = (),
    prefer_libraries: bool = False,
    schedule: File | None = None,
    tune: bool = False,
    tune_budget: float = 300,
    timing_cache: File | None = None,
    device: int | None = None,
) -> Model:
    """Compiles a model and loads it. With `output`, that model.bin is kept.

    The options are the command line's. The default target is this machine's GPU.
    """
    options = _core.Options()
    if target is None and _core.local_sm() is None:
        raise _core.Error('this machine has no GPU; target="host" runs the model on the CPU')
    options.targets = as_list(target or f"sm_{_core.local_sm()}")
    options.precision, options.io = precision or "", io or ""
    options.keep_f32 = as_list(keep_f32)
    options.dims = [f"{name}={size}" for name, size in (dims or {}).items()]
    options.shapes = [f"{name}={'x'.join(map(str, s))}" for name, s in (shapes or {}).items()]
    options.aliases = [f"{result}={source}" for result, source in (alias or {}).items()]
    options.disable, options.prefer_libraries = as_list(disable), prefer_libraries
    options.tune, options.tune_seconds = tune, tune_budget
    if schedule:
        options.schedule = schedule
    if timing_cache:
        options.timing_cache = timing_cache
    for name, array in (bind or {}).items():
        from onnx.numpy_helper import from_array

        tensor = from_array(np.asarray(array))
        options.bind(name, tensor.data_type, list(tensor.dims), tensor.raw_data)

    with nullcontext(Path()) if output else _core.TemporaryFolder() as scratch:
        source = model if isinstance(model, str | PathLike | bytes) else model.SerializeToString()
        binary = output or scratch / "model.bin"
        errors, remarks = _core.compile(source, binary, options)
        for remark in remarks:
            warnings.warn(remark, stacklevel=2)
        if errors:
            raise _core.Error("\n".join(errors))
        return Model(binary, device)
