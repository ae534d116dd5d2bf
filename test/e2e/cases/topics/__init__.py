"""The valid cases, a module for each topic. Importing one adds its cases to CASES."""

from . import convolution, rewrites, semantics, structure

__all__ = ["convolution", "rewrites", "semantics", "structure"]
