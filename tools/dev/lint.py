"""Runs clang-format, clang-tidy, ruff and mypy on the given files, or on all of them."""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
PRECOMPILED_HEADER = re.compile(r"-Winvalid-pch .* -Xclang -include -Xclang (\S+)")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def passes(command: list[str], files: list[str]) -> bool:
    return not files or subprocess.run([*command, *files]).returncode == 0


def includes_by_object() -> dict[Path, list[Path]]:
    """The project's own files that each object was compiled from."""
    includes = {}
    for record in output_of("ninja", "-C", BUILD, "-t", "deps").strip().split("\n\n"):
        head, *lines = record.splitlines()
        paths = (Path(os.path.normpath(BUILD / line.strip())) for line in lines)
        includes[BUILD / head.split(": #")[0]] = sorted(
            path for path in paths if path.is_relative_to(ROOT) and "cmake_pch" not in path.name
        )
    return includes


@functools.cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def as_plain_includes(precompiled: re.Match[str]) -> str:
    """Another version of clang cannot read it, and would take our headers in it for system ones."""
    headers = re.findall(r"#include <(.*)>", Path(precompiled[1]).read_text())
    theirs = (h for h in headers if not (ROOT / h).exists() and not (BUILD / h).exists())
    return " ".join(f"-include {header}" for header in theirs)


def tidy(files: list[str], prefix: Path, cache: Path) -> bool:
    """Skips the sources that have passed before with the same contents, includes and checks."""
    cache.mkdir(parents=True, exist_ok=True)
    includes = includes_by_object()
    settings = [ROOT / ".clang-tidy", prefix / ".installed.yml"]

    def check(entry: dict[str, str]) -> bool:
        parts = [*settings, *includes[BUILD / entry["output"]]]
        stamp = cache / hashlib.sha256(b"".join(map(digest, parts))).hexdigest()
        command = shlex.split(PRECOMPILED_HEADER.sub(as_plain_includes, entry["command"]))
        toolchain = Path(command[0]).parents[1]
        flags = [*command[1 : command.index("-o")], "-w", f"--gcc-toolchain={toolchain}"]
        flags += [f"--sysroot={path}" for path in toolchain.glob("*/sysroot")]
        flags += ["-idirafter", f"{toolchain}/include"]
        clean = stamp.exists() or passes(
            [f"{prefix}/bin/clang-tidy", "--quiet", entry["file"], "--"], flags
        )
        if clean:
            stamp.touch()
        return clean

    wanted = {ROOT / file for file in files}
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        verdicts = list(pool.map(check, [e for e in entries if Path(e["file"]) in wanted]))
    return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--tidy-prefix", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    arguments = parser.parse_args()
    os.chdir(ROOT)
    files = (
        arguments.files or output_of("git", "ls-files", "-co", "--exclude-standard").splitlines()
    )
    native = [file for file in files if file.endswith((".c", ".cpp", ".cuh", ".h"))]
    python = [file for file in files if file.endswith(".py")]
    verdicts = [
        passes(["clang-format", "--dry-run", "--Werror"], native),
        passes(["ruff", "check"], python),
        passes(["ruff", "format", "--check"], python),
        passes(["mypy"], [file for file in python if not file.startswith("test/")]),
        tidy(native, arguments.tidy_prefix, arguments.cache),
    ]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
