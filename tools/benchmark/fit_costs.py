"""Fits the cost model's constants, in ir/target/CostConstants.def, to timings on an H100.

`measure` times the tuner's candidates for each layer of cost_layers.py, the library's call, and the
kernel for sm_80. It prints a line of JSON for each layer. `fit` reads such lines,
needs a C++ compiler and no GPU, and rewrites the constants.
"""

import argparse
import ctypes as c
import json
import multiprocessing
import re
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import capi
import cost_layers
import numpy as np
import onnx

Row = dict[str, Any]
CONSTANTS = capi.ROOT / "ir/target/CostConstants.def"
CONSTANT = re.compile(r"^ONNXC_CONSTANT\((\w+), (.*)\)$", re.MULTILINE)
GENERATED = ["--disable", "all"]
# In the order of the cost model's enums.
KINDS, FORMATS = ["matmul", "convolution", "attention"], ["f16", "tf32", "f32"]
RUNNERS = {"library": 0, "tiled": 1, "warps": 1}
# How strongly a constant is held to its old value, so that one which no timing tests stays.
PRIOR = 0.5
BRIDGE = """
#include "ir/target/Cost.cpp"
#include "ir/target/Target.cpp"
using namespace onnxc;
static const Target kH100 = *Target::find("sm_90");
extern "C" void tilings(const cost::Constants *c, const cost::Work *work, int count, double *us) {
  for (int i = 0; i < count; ++i)
    us[i] = cost::microseconds(work[i], kH100, *c);
}
extern "C" void layers(const cost::Constants *c, const double (*row)[6], int count, double *times) {
  for (int i = 0; i < count; ++i) {
    auto [kind, format, runner, hasWarps, products, bytes] = row[i];
    auto pace = cost::paceOf(cost::Layer(kind), cost::Arithmetic(format), cost::Runner(runner),
                             hasWarps ? kH100.portable() : kH100, *c);
    times[i] = pace.start + pace.perProduct * products + pace.perByte * bytes;
  }
}
"""


def output_of(program: str, *arguments: object, text: str | None = None) -> str:
    command = [str(each) for each in (capi.BUILD / "bin" / program, *arguments)]
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def build(folder: Path, most: int, seed: int) -> Row:
    layer = cost_layers.draw(seed)
    onnx.save(layer.model(), model := folder / f"{seed}.onnx")
    flags = ["-j1", "--target", "sm_90", *cost_layers.FLAGS[layer.number_format]]
    kernels = output_of("onnxc", model, "--emit", "kernels", *flags, *GENERATED)
    proposals = output_of("onnxc-opt", "--schedule-kernels=propose", "-o=/dev/null", text=kernels)
    entries = re.findall(r"^(kernel .*\n(?:  .*\n)*?)  # work (.*)", proposals, re.MULTILINE)
    builds: list[tuple[Row, list[object]]] = []
    for number, (entry, work) in enumerate(entries[:most]):
        (schedule := folder / f"{seed}-{number}.txt").write_text(entry)
        [tiling] = re.findall(r"tensorize (.*)", entry)
        about = {"tiling": tiling, "work": [float(word) for word in work.split()]}
        builds.append((about, [model, *flags, *GENERATED, "--schedule", schedule]))
    if layer.kind in KINDS and layer.number_format in FORMATS:
        older = ["-j1", "--target", "sm_80", "--ptx", *flags[3:], *GENERATED]
        builds += [
            ({"runner": "library"}, [model, *flags, "--prefer-libraries"]),
            ({"runner": "tiled"}, [model, *flags, *GENERATED]),
            *[({"runner": "warps"}, [model, *older])] * (seed % 3 == 0),
        ]
    for number, (_, arguments) in enumerate(builds):
        output_of("onnxc", *arguments, "--quiet", "-o", folder / f"{seed}-{number}.bin")
    return {"seed": seed, "timings": [about for about, _ in builds]}


def time_builds(folder: Path, row: Row) -> Row:
    layer, owner = cost_layers.draw(row["seed"]), capi.Model(folder / f"{row['seed']}-0.bin")
    scale = 30 if layer.dtype == "int8" else 1
    noise = (cost_layers.NOISE * scale).astype(layer.dtype)
    inputs = [owner.upload(np.resize(noise, shape)) for shape in layer.inputs.values()]
    result = owner.empty(layer.result, layer.dtype)
    for number, timing in enumerate(row["timings"]):
        model = capi.Model(path := folder / f"{row['seed']}-{number}.bin")
        context = capi.Context(model)
        steps = context.profile(inputs, [result])
        timing |= {"us": 1000 * sum(step.repeated_ms for step in steps), "steps": len(steps)}
        timing["bytes"] = steps[0].bytes
        context.close()
        model.close()
        path.unlink()
    for buffer in (*inputs, result):
        buffer.free()
    owner.close()
    shapes = f"{layer.inputs} -> {layer.result}, {layer.terms} terms"
    about = {"kind": layer.kind, "format": layer.number_format, "products": layer.products}
    return about | {"shapes": shapes} | row


def measure(seeds: range, most: int) -> None:
    # The pool starts before CUDA is touched.
    with tempfile.TemporaryDirectory() as scratch, multiprocessing.Pool() as pool:
        for row in pool.imap_unordered(partial(build, Path(scratch), most), seeds):
            if row["timings"]:
                print(json.dumps(time_builds(Path(scratch), row)), flush=True)


def minimize(
    errors: Callable[[np.ndarray], np.ndarray], start: np.ndarray, free: np.ndarray
) -> np.ndarray:
    """Levenberg and Marquardt's method, on the logarithms of positive numbers."""

    def residuals(logs: np.ndarray) -> np.ndarray:
        return np.concatenate([errors(start * np.exp(logs * free)), PRIOR * logs])

    logs, damping, identity = np.zeros(len(start)), 1.0, np.eye(len(start))
    for _ in range(200):
        here = residuals(logs)
        slopes = np.stack([(residuals(logs + 1e-3 * unit) - here) / 1e-3 for unit in identity], 1)
        trial = logs - np.linalg.solve(slopes.T @ slopes + damping * identity, slopes.T @ here)
        is_better = np.linalg.norm(residuals(trial)) < np.linalg.norm(here)
        logs, damping = (trial, damping / 2) if is_better else (logs, min(damping * 3, 1e6))
    return start * np.exp(logs * free)


class Fit:
    def __init__(self, rows: list[Row], model: c.CDLL) -> None:
        self.model = model
        timed = [(row, each) for row in rows for each in row["timings"] if each["steps"] == 1]
        tilings = [(row["seed"], each) for row, each in timed if "work" in each]
        self.layer = np.unique([seed for seed, _ in tilings], return_inverse=True)[1]
        self.work = np.array([each["work"] for _, each in tilings])
        self.times = np.array([each["us"] for _, each in tilings])
        self.best = np.array([self.times[self.layer == i].min() for i in self.layer])
        whole = [(row, each) for row, each in timed if each.get("runner") in RUNNERS]
        self.rival = np.unique([row["seed"] for row, _ in whole], return_inverse=True)[1]
        self.layer_times = np.array([each["us"] for _, each in whole])
        self.layers = np.array([self.describe(row, each) for row, each in whole], float)

    @staticmethod
    def describe(row: Row, timing: Row) -> list[int]:
        enums = KINDS.index(row["kind"]), FORMATS.index(row["format"]), RUNNERS[timing["runner"]]
        return [*enums, timing["runner"] == "warps", row["products"], timing["bytes"]]

    def predict(self, function: str, rows: np.ndarray, constants: np.ndarray) -> np.ndarray:
        times = np.empty(len(rows))
        self.model[function](constants.ctypes, rows.ctypes, len(rows), times.ctypes)
        return times

    def errors(self, constants: np.ndarray) -> np.ndarray:
        """What counts most is the order of a layer's faster tilings, and of its runners."""
        errors = np.log(self.predict("tilings", self.work, constants) / self.times)
        weights = (self.best / self.times) ** 2
        offsets = np.bincount(self.layer, errors * weights) / np.bincount(self.layer, weights)
        within = 3 * (errors - offsets[self.layer]) * weights
        whole = np.log(self.predict("layers", self.layers, constants) / self.layer_times)
        means = (np.bincount(self.rival, whole) / np.bincount(self.rival))[self.rival]
        # The rates show only in long runs.
        lengths = np.sqrt(np.minimum(self.layer_times, 50))
        return np.concatenate([within, offsets, (whole - means) * lengths, means * lengths / 2])

    def regret(self, constants: np.ndarray) -> float:
        """The chosen tilings' time over the best ones', as a geometric mean."""
        predicted, losses = self.predict("tilings", self.work, constants), self.times / self.best
        layers = [self.layer == i for i in np.unique(self.layer)]
        return float(np.exp(np.mean([np.log(losses[i][predicted[i].argmin()]) for i in layers])))


def fit(files: list[Path], kept: str) -> None:
    rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    text = CONSTANTS.read_text()
    old = np.array([float(value) for _, value in CONSTANT.findall(text)])
    free = np.array([not re.fullmatch(kept, name) for name, _ in CONSTANT.findall(text)])
    with tempfile.NamedTemporaryFile(suffix=".so") as library:
        command = ["c++", "-std=c++20", "-O2", "-shared", "-fPIC", f"-I{capi.ROOT}", "-xc++", "-"]
        subprocess.run([*command, "-o", library.name], input=BRIDGE, text=True, check=True)
        model = c.CDLL(library.name)
    for held in range(3):
        seen = Fit([row for i, row in enumerate(rows) if i % 3 != held], model)
        unseen = Fit(rows[held::3], model)
        before, after = unseen.regret(old), unseen.regret(minimize(seen.errors, old, free))
        print(f"chosen over best, on a third that was held back: {before:.3f} -> {after:.3f}")
    values = iter(minimize(Fit(rows, model).errors, old, free))
    CONSTANTS.write_text(
        CONSTANT.sub(lambda m: f"ONNXC_CONSTANT({m[1]}, {next(values):.3g})", text)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    measuring = commands.add_parser("measure")
    measuring.add_argument("first_seed", type=int)
    measuring.add_argument("last_seed", type=int)
    measuring.add_argument("--candidates", type=int, default=20)
    fitting = commands.add_parser("fit")
    fitting.add_argument("files", nargs="+", type=Path)
    fitting.add_argument("--keep", default="", help="a pattern for the constants to leave alone")
    arguments = parser.parse_args()
    if arguments.command == "fit":
        fit(arguments.files, arguments.keep)
    else:
        measure(range(arguments.first_seed, arguments.last_seed + 1), arguments.candidates)


if __name__ == "__main__":
    main()
