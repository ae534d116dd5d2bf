from collections.abc import Sequence
from os import PathLike
from typing import Any

_Type = tuple[int, int]
_Port = tuple[str, _Type, tuple[int | str, ...], bool, bool, bool, int]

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

def compile(
    model: str | PathLike[str] | bytes, output: str | PathLike[str], options: Options, /
) -> tuple[list[str], list[str]]: ...
def local_sm() -> int | None: ...

class Array:
    shape: list[int]
    type: _Type
    nbytes: int
    @staticmethod
    def of(source: Any, /) -> Array: ...
    def narrowed(self, axis: int, length: int, /) -> Array: ...
    def exported(self) -> Any: ...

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
    def seed(self, seed: int, /) -> None: ...
    def next_warning(self) -> str | None: ...
