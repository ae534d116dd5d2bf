"""What a build may round, and what it must leave alone."""

from dataclasses import dataclass, replace

import numpy as np
import onnx

from differential import bounds
from differential.bounds import FLOAT32, FORMATS, HUGE, ORDINARY, Bounded, Format

# The operands that are positions or angles.
POSITIONS = {"GridSample": 1, "NonMaxSuppression": 0, "RoiAlign": 1, "Sin": 0, "Cos": 0}
# Those are float32 as far back as they are made by these.
POSITION_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Cast", "Concat", "Expand", "Reshape", "Slice"}
POSITION_ARITHMETIC |= {"Transpose", "Unsqueeze"}


def positions_in(graph: onnx.GraphProto) -> set[str]:
    names = set()
    for node in reversed(graph.node):
        for attribute in node.attribute:
            names |= positions_in(attribute.g)
        if node.op_type in POSITIONS:
            names.add(node.input[POSITIONS[node.op_type]])
        elif node.op_type in POSITION_ARITHMETIC and node.output[0] in names:
            names.update(node.input)
    return names


@dataclass(frozen=True)
class Precision:
    """The formats in which a float32 tensor may be stored, and be a factor of a product."""

    storage: Format = FLOAT32
    factors: Format = FLOAT32

    @staticmethod
    def named(name: str | None) -> "Precision":
        narrow = {"f16": bounds.FLOAT16, "bf16": bounds.BRAIN16}.get(name or "", FLOAT32)
        return Precision(narrow, bounds.TENSOR32 if name == "tf32" else narrow)

    def format_of(self, x: Bounded) -> Format:
        return self.storage if x.dtype == np.float32 else FORMATS[x.dtype]

    def given(self, array: np.ndarray, *, is_constant: bool) -> Bounded:
        """An input or a constant."""
        x = replace(bounds.exact(array), is_constant=is_constant)
        if x.dtype != np.float32 or self.storage == FLOAT32:
            return x
        form = replace(self.storage, underflow=0) if x.is_tiny_constant else self.storage
        radius = bounds.rounded(x, form, is_exact=True).radius
        return replace(x, radius=np.where(np.abs(x.value) <= ORDINARY, radius, 0))

    def stored(self, y: Bounded, *operands: Bounded, is_exact: bool = False) -> Bounded:
        """A result. With the operands that it comes from, their masks and epsilons are safe."""
        if not y.is_float:
            return y
        form = self.format_of(y)
        if y.dtype != np.float32:
            return bounds.rounded(y, form, is_exact=is_exact)
        if any(x.is_tiny_constant for x in operands):
            form = replace(form, underflow=FLOAT32.underflow)
        narrow = bounds.rounded(y, form, is_exact=is_exact)
        if not any(x.size >= HUGE for x in operands):
            return narrow
        wide = y if is_exact else bounds.rounded(y, FLOAT32)
        return replace(narrow, radius=np.where(np.abs(y.value) >= HUGE, wide.radius, narrow.radius))

    def factor(self, x: Bounded) -> Bounded:
        """Scales may be folded into either factor, so even an exact one may be rounded."""
        form = self.factors if x.dtype == np.float32 else FORMATS[x.dtype]
        # A long sum has the error of several roundings of each term.
        form = replace(form, unit=max(form.unit, 4 * FLOAT32.unit))
        if x.is_tiny_constant:
            form = replace(form, underflow=0)
        radius = np.maximum(x.radius, bounds.rounding_error(x, form))
        return Bounded(x.value, np.where(bounds.overflows(x, form), np.inf, radius), x.dtype)
