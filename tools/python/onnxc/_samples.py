import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from onnxc import _core
from onnxc._arrays import DeviceArray

File = str | PathLike[str]
Samples = File | Mapping[str, Any] | np.ndarray | Iterable[Any]


def as_array(value: Any) -> np.ndarray:
    if isinstance(value, DeviceArray):
        value = value.numpy()
    elif hasattr(value, "detach"):  # PyTorch's, perhaps on the GPU or of a type that NumPy lacks.
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.itemsize < 4 else value
    array = np.asarray(value.get() if type(value).__module__.startswith("cupy") else value)
    if array.dtype.kind in "OSU":
        raise _core.Error(f"a sample holds a {type(value).__name__}, where numbers are needed")
    return array if array.dtype.isbuiltin != 2 else array.astype(np.float32)  # Such as bfloat16.


def save(sample: Any, path: Path) -> None:
    """As numpy.savez does, which cannot take every name."""
    if not isinstance(sample, Mapping):
        inputs = sample if isinstance(sample, tuple | list) else [sample]
        sample = {f"arr_{index}": value for index, value in enumerate(inputs)}
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in sample.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, as_array(value))


@contextmanager
def files_of(samples: Samples | None) -> Iterator[list[str]]:
    """The samples as the command line takes them."""
    if samples is None:
        yield []
        return
    is_one = isinstance(samples, str | PathLike | Mapping) or hasattr(samples, "shape")
    with _core.TemporaryFolder() as scratch:
        files = []
        for number, sample in enumerate([samples] if is_one else samples):  # type: ignore[arg-type]
            if not isinstance(sample, str | PathLike):
                save(sample, path := scratch / f"sample_{number}.npz")
                sample = path
            files.append(fspath(sample))
        if not files:
            raise _core.Error("there are no samples; a generator may have been used up")
        yield files
