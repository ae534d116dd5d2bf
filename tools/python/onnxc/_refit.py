from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, cast

import numpy as np

from onnxc import _core
from onnxc._arrays import TYPES, packed

Weights = str | PathLike[str] | Mapping[str, Any]


def as_array(name: str, value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # PyTorch's, of which NumPy takes only some.
        value = value.detach().cpu()
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
    array = np.asarray(value)
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    if native not in TYPES:
        raise _core.Error(f"weight {name!r} has the type {array.dtype}, which no weight can have")
    return array.astype(native, copy=False)


def refit(model: _core.Model, weights: Sequence[Weights]) -> None:
    mappings = [each for each in weights if isinstance(each, Mapping)]
    if not weights or 0 < len(mappings) < len(weights):
        raise _core.Error("refit takes either files or mappings from names to arrays")
    if not mappings:
        model.refit(cast(Sequence[str | PathLike[str]], weights))
        return
    arrays = {name: as_array(name, value) for each in mappings for name, value in each.items()}
    model.refit_tensors(
        list(arrays),
        [TYPES[array.dtype] for array in arrays.values()],
        [array.shape for array in arrays.values()],
        [packed(array) for array in arrays.values()],
    )
