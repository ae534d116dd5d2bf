from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

_Type = tuple[int, int]
_Port = tuple[str, _Type, tuple[int | str, ...], bool, bool, bool, int]

DLPACK_VERSION: tuple[int, int]

class Error(RuntimeError): ...

class Options:
    targets: list[str]
    ptx: bool
    precision: str
    io: str
    dims: list[str]
    shapes: list[str]
    disable: list[str]
    aliases: list[str]
    keep_f32: list[str]
    prefer_libraries: bool
    schedule: str | PathLike[str] | None
    tune: bool
    tune_seconds: float
    timing_cache: str | PathLike[str] | None
    workspace_bytes: int
    threads: int
    def bind(self, name: str, type: int, shape: Sequence[int], data: bytes, /) -> None: ...

class TemporaryFolder:
    def __enter__(self) -> Path: ...
    def __exit__(self, *_: object) -> None: ...

def compile(
    model: str | PathLike[str] | bytes, output: str | PathLike[str], options: Options, /
) -> tuple[list[str], list[str]]: ...
def find_overflows(
    model: str | PathLike[str] | bytes,
    output: str | PathLike[str],
    options: Options,
    samples: Sequence[str],
    device: int | None,
    /,
) -> tuple[list[str], list[str]]: ...

class QuantizeOptions:
    format: str
    ranges: str
    percentile: float | None
    smoothing: str
    block: int | None
    max_error: float | None
    keep_float: list[str]
    external_data: bool

def quantize(
    model: str | PathLike[str] | bytes,
    output: str | PathLike[str],
    options: Options,
    samples: Sequence[str],
    device: int | None,
    method: QuantizeOptions,
    progress: bool,
    /,
) -> tuple[list[str], list[tuple[str, str]], list[tuple[str, float]]]: ...
def local_sm() -> int | None: ...

class Array:
    shape: list[int]
    type: _Type
    nbytes: int
    @staticmethod
    def of(source: Any, /) -> Array: ...
    @staticmethod
    def of_writable(source: Any, /) -> Array: ...
    def narrowed(self, axis: int, length: int, /) -> Array: ...
    def copied(self, model: Model, to_host: bool, /) -> Array: ...
    def exported(self, is_versioned: bool, is_copy: bool, /) -> Any: ...

def is_capturing(device: int, stream: int, /) -> bool: ...

class Event:
    def __init__(self, device: int, stream: int, /) -> None: ...
    def precede(self, stream: int, /) -> None: ...

class HostChecksum:
    def __init__(self, ranges: Sequence[tuple[int, int]], /) -> None: ...
    def start(self, stream: int, /) -> None: ...
    def finish(self) -> int: ...

class GpuChecksum:
    def __init__(self, ranges: Sequence[tuple[int, int]], device: int, /) -> None: ...
    def start(self, stream: int, /) -> None: ...
    def finish(self) -> int: ...

class Model:
    target: str
    device: tuple[int, int]
    inputs: list[_Port]
    outputs: list[_Port]
    def __init__(self, path: str | PathLike[str], device: int, /) -> None: ...
    def output_shapes(self, inputs: Sequence[Array], /) -> list[list[int]]: ...
    def empty(self, shape: Sequence[int], type: _Type, /) -> Array: ...
    def upload(self, to: Array, source: Any, /) -> None: ...
    def download(self, to: Any, source: Array, /) -> None: ...
    def synchronize(self, stream: int, /) -> None: ...

class Context:
    def __init__(self, model: Model, /) -> None: ...
    def run(self, inputs: Sequence[Array], outputs: Sequence[Array], stream: int, /) -> None: ...
    def run_values(
        self, inputs: Sequence[Sequence[Array] | None], stream: int, /
    ) -> list[list[Array] | None]: ...
    def check(self) -> None: ...
    def seed(self, seed: int, /) -> None: ...
    def next_warning(self) -> str | None: ...
