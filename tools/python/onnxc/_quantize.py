from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from onnxc import _core
from onnxc._compile import Shapes, Sizes, as_files, as_list, source_of, spell_sizes
from onnxc._samples import File, Samples, files_of

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True)
class Quantization:
    quantized_layers: list[str]
    float_layers: dict[str, str]
    """Why each stayed as it was."""
    errors: dict[str, float]
    """Each output's relative error against the float model, on the samples."""


def quantize(
    model: "File | bytes | onnx.ModelProto",
    samples: Samples | None,
    output: File,
    *,
    to: str = "int8",
    max_error: float | None = None,
    keep_float: str | Sequence[str] = (),
    ranges: str | None = None,
    percentile: float | None = None,
    smoothing: str | float | bool | None = None,
    block: int | None = None,
    external_data: bool = False,
    dims: str | Sizes | None = None,
    shapes: str | Shapes | None = None,
    plugins: File | Sequence[File] = (),
    target: str | None = None,
    device: int | None = None,
    progress: bool = True,
) -> Quantization:
    """Writes a copy of the model in int8, fp8 or int4. The options are the command line's.

    A sample is a file or folder, an array, a tuple of the inputs in order, or a dict of them.
    `samples` is an iterable of those, or one that is no tuple. int4 needs none.
    """
    method = _core.QuantizeOptions()
    method.format, method.ranges, method.percentile = to, ranges or "", percentile
    if isinstance(smoothing, bool):
        smoothing = "auto" if smoothing else "off"
    method.smoothing = "" if smoothing is None else str(smoothing)
    method.block, method.max_error = block, max_error
    method.keep_float, method.external_data = as_list(keep_float), external_data
    options = _core.Options()
    options.plugins = as_files(plugins)
    options.targets = as_list(target or ())
    options.dims, options.shapes = spell_sizes(dims), spell_sizes(shapes)
    with files_of(samples) as files:
        quantized, kept, errors = _core.quantize(
            source_of(model), output, options, files, device, method, progress
        )
    return Quantization(quantized, dict(kept), dict(errors))
