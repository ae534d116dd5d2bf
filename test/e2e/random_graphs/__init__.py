"""Seeded random graphs. They lean toward what the passes and rules match, toward near misses, and
toward what the heads of real models do."""

from random_graphs import (  # noqa: F401  Each adds its patterns to the table.
    arithmetic,
    constants,
    control,
    coordinates,
    images,
    indices,
    layers,
    masks,
    movement,
    selection,
)
from random_graphs.builder import RandomGraph

__all__ = ["RandomGraph"]
