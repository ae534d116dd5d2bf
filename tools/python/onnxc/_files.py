from pathlib import Path

from onnxc import _core


def find(name: str) -> Path:
    """A wheel holds bin/ and lib/ in the package, and a build folder holds the package in lib/."""
    package = Path(_core.__file__).parent
    return (package if (package / "lib").exists() else package.parents[1]) / name
