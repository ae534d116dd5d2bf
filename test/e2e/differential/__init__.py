"""Judges onnxc's results against one float64 reference, and shrinks a model that it gets wrong."""

from differential.bounds import NoReferenceError
from differential.case import Case

__all__ = ["Case", "NoReferenceError"]
