import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from onnxc import _core
from onnxc._model import Model
from onnxc._samples import File, Samples, files_of

if TYPE_CHECKING:
    import onnx

Sizes = Mapping[str, int | str | None]
Shapes = Mapping[str, str | Sequence[int | str | None]]


def as_list(values: str | float | Sequence[str | float]) -> list[str]:
    return [str(values)] if isinstance(values, str | int | float) else list(map(str, values))


def as_files(files: File | Sequence[File]) -> list[File]:
    return [files] if isinstance(files, str | PathLike) else list(files)


def spell_sizes(sizes: str | Sizes | Shapes | None) -> list[str]:
    """As the values of --dim or --shape."""
    if isinstance(sizes, str):
        return [sizes]

    def spell(size: object) -> str:
        is_shape = isinstance(size, Iterable) and not isinstance(size, str)
        return "x".join(map(str, cast(Iterable[object], size) if is_shape else [size]))

    return [f"{name}={spell(size)}" for name, size in (sizes or {}).items()]


def source_of(model: "File | bytes | onnx.ModelProto") -> File | bytes:
    return model if isinstance(model, str | PathLike | bytes) else model.SerializeToString()


def compile(
    model: "File | bytes | onnx.ModelProto",
    output: File | None = None,
    *,
    target: str | float | Sequence[str | float] | None = None,
    precision: str | None = None,
    io: str | None = None,
    keep_f32: str | Sequence[str] = (),
    samples: Samples | None = None,
    dims: str | Sizes | None = None,
    shapes: str | Shapes | None = None,
    bind: Mapping[str, np.ndarray] | None = None,
    alias: str | Sequence[str] | Mapping[str, str] | None = None,
    disable: str | Sequence[str] = (),
    prefer_libraries: bool = False,
    plugins: File | Sequence[File] = (),
    refittable: bool = False,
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
    options.precision, options.io = str(precision or ""), str(io or "")
    options.keep_f32 = as_list(keep_f32)
    options.dims, options.shapes = spell_sizes(dims), spell_sizes(shapes)
    if isinstance(alias, Mapping):
        options.aliases = [f"{result}={source}" for result, source in alias.items()]
    elif alias:
        options.aliases = as_list(alias)
    options.disable, options.prefer_libraries = as_list(disable), prefer_libraries
    options.tune, options.tune_seconds = tune, tune_budget
    options.plugins = as_files(plugins)
    options.refittable = refittable
    if schedule:
        options.schedule = schedule
    if timing_cache:
        options.timing_cache = timing_cache
    for name, array in (bind or {}).items():
        from onnx.numpy_helper import from_array

        tensor = from_array(np.asarray(array))
        options.bind(name, tensor.data_type, list(tensor.dims), tensor.raw_data)

    with nullcontext(Path()) if output else _core.TemporaryFolder() as scratch:
        source, binary = source_of(model), output or scratch / "model.bin"
        notes: list[str] = []
        if samples is not None:
            with files_of(samples) as files:
                nodes, notes = _core.find_overflows(source, binary, options, files, device)
            options.keep_f32 += nodes
        errors, remarks = _core.compile(source, binary, options)
        for remark in notes + remarks:
            warnings.warn(remark, stacklevel=2)
        if errors:
            raise _core.Error("\n".join(errors))
        return Model(binary, device)
