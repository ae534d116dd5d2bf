"""Forces schedules that the tuner may pick, with no GPU to time them on."""

import random
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import onnxc
from support import ONNXC


def flags_of(options: Mapping[str, Any]) -> list[str]:
    """The command line's spelling of `onnxc.compile`'s options."""
    flags = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if name == "dims":
            flags += [f"--dim={dim}={sizes}" for dim, sizes in value.items()]
        elif value:
            flags.append(flag if value is True else f"{flag}={value}")
    return flags


def output_of(*command: str | Path, text: str | None = None) -> str:
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    if result.returncode:
        raise onnxc.Error(f"{Path(command[0]).name} failed: {result.stderr[-1000:]}")
    return result.stdout


def tuned_schedule(
    model: onnx.ModelProto, seed: int, options: Mapping[str, Any], folder: Path
) -> Path:
    """Writes a schedule file that gives each kernel one of the tuner's candidates."""
    onnx.save(model, folder / "model.onnx")
    kernels = output_of(ONNXC, folder / "model.onnx", "--emit=kernels", "-j1", *flags_of(options))
    target = options.get("target") or f"sm_{onnxc._core.local_sm()}"
    text = output_of(
        Path(ONNXC).with_name("onnxc-opt"),
        f"--schedule-kernels=target={target} propose",
        "--split-input-file",
        "-o=/dev/null",
        text=kernels,
    )
    candidates: dict[str, list[str]] = {}
    for entry, kernel in re.findall(r"^(kernel (\w+).*\n(?:  .*\n)*)", text, re.MULTILINE):
        candidates.setdefault(kernel, []).append(entry)
    # The first is the default, which the other graphs test.
    rng = random.Random(seed)
    chosen = (rng.choice(entries[1:] or entries) for entries in candidates.values())
    (folder / "tuned.schedule").write_text("".join(chosen))
    return folder / "tuned.schedule"
