"""Compiled models on the disk, by a digest of all that they were compiled from."""

import hashlib
import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import onnxc
from onnxc import _core

MAX_BYTES = 10 << 30


def default_folder() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("ONNXC_CACHE_DIR") or base / "onnxc/compiled")


class Key:
    """It starts from this very build of onnxc, and from the variables that steer it."""

    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        own = [Path(_core.__file__), *sorted(Path(onnxc.__file__).parent.glob("*.py"))]
        self.add([(file.stat().st_size, file.stat().st_mtime_ns) for file in own])
        self.add({name: text for name, text in os.environ.items() if name.startswith("ONNXC_HOST")})

    def add(self, value: Any) -> None:
        """A file counts by its contents."""
        if isinstance(value, Mapping):
            self.add([(str(name), value[name]) for name in sorted(value)])
        elif isinstance(value, list | tuple):
            self.add(len(value))
            for each in value:
                self.add(each)
        elif isinstance(value, np.ndarray):
            self.add((value.dtype.name, value.shape))
            self.digest.update(value.ravel().view(np.uint8).data)
        elif hasattr(value, "__array__"):
            self.add(np.asarray(value))
        else:
            self.digest.update(f"{value!r}\0".encode())
            with suppress(OSError, ValueError):
                if isinstance(value, str | os.PathLike) and Path(value).is_file():
                    self.digest.update(Path(value).read_bytes())


def trim(folder: Path) -> None:
    """The least recently used go first, and the newest stays."""
    files = [(file.stat(), file) for file in folder.glob(f"{'[0-9a-f]' * 64}.bin")]
    total = 0
    for rank, (status, file) in enumerate(sorted(files, key=lambda each: -each[0].st_mtime_ns)):
        total += status.st_size
        if rank > 0 and total > MAX_BYTES:
            file.unlink(missing_ok=True)


def load_or_compile(
    folder: Path, key: Key, device: int | None, compile_to: Callable[[Path | None], onnxc.Model]
) -> onnxc.Model:
    file = folder / f"{key.digest.hexdigest()}.bin"
    try:
        # A model.bin holds code, and its owner's weights.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(onnxc.Error):  # It is missing or damaged.
            model = onnxc.load(file, device)
            with suppress(OSError):
                os.utime(file)
            return model
        if not os.access(folder, os.W_OK):
            raise PermissionError(f"{folder} is read-only")
    except OSError as error:
        warnings.warn(f"onnxc cannot keep compiled graphs: {error}", stacklevel=2)
        return compile_to(None)
    model = compile_to(file)
    with suppress(OSError):  # Another process may trim at the same time.
        trim(folder)
    return model
