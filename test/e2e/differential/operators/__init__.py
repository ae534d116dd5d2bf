"""ONNX's operators on bounded values. Attributes are keywords, so an unknown one is an error."""

from differential.operators import (  # noqa: F401  Each adds its rows to the table.
    control,
    elementwise,
    movement,
    ordering,
    products,
    reductions,
    spatial,
)
from differential.operators.table import OPERATORS, Context

__all__ = ["OPERATORS", "Context"]
