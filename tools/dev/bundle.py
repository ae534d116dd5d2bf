"""Packs the tools and the GPU tests into BUILD/onnxc-bundle.tar.gz, which runs from any folder."""

import argparse
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
NAME = "onnxc-bundle"
SOURCES = ["LICENSE", "README.md", "pyproject.toml", "docs", "examples", "tools/benchmark"]
SOURCES += ["test/e2e", "test/frameworks", "test/conftest.py"]
NVIDIA_LIBRARY = re.compile(r"lib(cublas|cuda|cudnn|nv)")
MAX_BYTES = 40_000_000


def libraries_of(program: Path) -> dict[str, Path]:
    """Every shared library that the program loads, by the name it asks for."""
    listing = subprocess.run(["ldd", program], check=True, capture_output=True, text=True).stdout
    found = re.findall(r"(\S+) => (/.+) \(0x", listing)
    return {name: Path(path).resolve() for name, path in found}


def binaries(build: Path) -> dict[str, Path]:
    """Maps paths in the bundle to their files. Only a test that links the runtime can use a GPU."""
    tests = [
        test
        for test in build.glob("test/bin/*")
        if any(name.startswith("libonnxc_runtime") for name in libraries_of(test))
    ]
    files = {}
    modules = [*build.glob("lib/onnxc/*.so"), *build.glob("lib/libonnxc_ort.so")]
    for program in [*build.glob("bin/*"), *tests, *modules]:
        folder = program.parent.relative_to(build) if program in modules else "bin"
        files[f"{folder}/{program.name}"] = program
        for name, path in libraries_of(program).items():
            ours = path.is_relative_to(build) or path.is_relative_to(Path(sys.prefix).resolve())
            if ours and not NVIDIA_LIBRARY.match(name):
                files[f"lib/{name}"] = path
    return files


def stage(build: Path, folder: Path) -> None:
    for name, source in binaries(build).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["llvm-strip", "--strip-unneeded", source, "-o", folder / name], check=True)
    shutil.copytree(ROOT / "tools/python/onnxc", folder / "lib/onnxc", dirs_exist_ok=True)
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(
                ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copy(ROOT / name, folder / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    build = parser.parse_args().build.resolve()
    path = build / f"{NAME}.tar.gz"
    with tempfile.TemporaryDirectory() as scratch:
        stage(build, Path(scratch, NAME))
        with tarfile.open(path, "w:gz", compresslevel=6) as archive:
            archive.add(Path(scratch, NAME), NAME)
    size = path.stat().st_size
    print(f"{path}: {size / 1e6:.1f} MB")
    if size > MAX_BYTES:
        sys.exit(f"error: the bundle exceeds {MAX_BYTES / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
