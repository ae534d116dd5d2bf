"""Exports the zoo, compiles it, checks every output, and times onnxc against its peers.

All models go side by side, and each is timed, with the GPU to itself, as soon as it is ready.
OUT gets results.json, results.md and chart.svg. The exit status is 1 if any row failed.
"""

import argparse
import json
import shlex
import shutil
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import processes
from processes import Deadline, StepError, gpu_lock
from report import ORT, Peer, Report, Row, read_peers

HERE = Path(__file__).resolve().parent
RECORDED_PEERS = HERE / "recorded_peers.json"
PEER_PATHS = ["eager", "frozen", "compile", "max-autotune"]
F16 = "--precision f16 --io f16"
VARIANTS = {
    "f16": F16,
    "f16-tuned": f"{F16} --tune",
    "f16-libraries": f"{F16} --prefer-libraries",
    "f16-generated": f"{F16} --disable all",
    "tf32": "--precision tf32",
    "f32": "",
    "f32-generated": "--disable all",
}
# Each export is mostly one thread of Python, and the models go side by side.
FEW_THREADS = {"OMP_NUM_THREADS": "2", "TORCHINDUCTOR_COMPILE_THREADS": "4"}


@dataclass
class Variant:
    """Flags for the compiler, and the models to use them on."""

    name: str
    flags: list[str]
    models: list[str]

    @classmethod
    def parse(cls, text: str) -> "Variant":
        definition, _, models = text.partition("@")
        name, custom, flags = definition.partition("=")
        if not custom and name not in VARIANTS:
            raise argparse.ArgumentTypeError(f"{name} is not one of {', '.join(VARIANTS)}")
        flags = flags if custom else VARIANTS[name]
        return cls(name, shlex.split(flags), models.split(",") if models else [])

    def precision(self) -> str:
        given = "--precision" in self.flags
        return self.flags[self.flags.index("--precision") + 1] if given else "f32"


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.started = time.monotonic()
        self.deadline = Deadline.after(options.time_limit)
        self.variants: list[Variant] = options.variant or [Variant.parse("f16")]
        self.report = Report()
        self.report_lock = threading.Lock()
        if not set(options.peers) - {ORT}:
            self.report.peers_device, self.report.peers = read_peers(options.recorded_peers)
        self.report.rows = [
            Row(model, variant.name, variant.precision())
            for variant in self.variants
            for model in variant.models or options.models
        ]

    def announce(self, message: str) -> None:
        """Also saves the results, so that a run that is cut short leaves them."""
        with self.report_lock:
            print(f"[{time.monotonic() - self.started:4.0f} s] {message}", flush=True)
            self.report.save(self.options.out)

    def script(self, name: str, *arguments: str | Path) -> str:
        command = [sys.executable, HERE / f"{name}.py", *arguments]
        return processes.run(name, command, self.deadline, FEW_THREADS)

    def on_gpu(self, verb: str, *arguments: str | Path, alone: bool) -> Any:
        with gpu_lock(self.options.gpu_lock, alone, self.deadline):
            command = [self.options.onnxc, verb, *arguments, "--json"]
            limit = self.deadline.within(self.options.hang_limit)
            log = self.options.out / "warnings.log"
            return json.loads(processes.run(verb, command, limit, failure_has_output=True, log=log))

    def export(self, model: str) -> Path:
        folder = Path(self.options.exports, model)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=self.options.exports) as scratch:
                self.script("export", scratch, model, *["--check"] * self.options.check_exports)
                Path(scratch, model).rename(folder)
            self.announce(f"{model}: exported")
        return folder

    def compile(self, row: Row, folder: Path) -> Path:
        flags = next(variant.flags for variant in self.variants if variant.name == row.variant)
        binary = folder / f"{row.variant}.bin"
        target = ["--target", self.options.target] if self.options.target else []
        command = [self.options.onnxc, folder / "model.onnx", "-o", binary, *target, *flags]
        stem = self.options.out / f"{row.model}.{row.variant}"
        if "--tune" in flags:
            command += [
                "--gpu-lock",
                self.options.gpu_lock,
                "--timing-cache",
                f"{stem}.timings.json",
            ]
        started = time.monotonic()
        processes.run("compile", command, self.deadline, log=Path(f"{stem}.log"))
        row.compile_s = time.monotonic() - started
        return binary

    def check(self, row: Row, binary: Path, folder: Path) -> None:
        outputs = self.on_gpu("verify", binary, folder, alone=False)["outputs"]
        # No error is given for a wrong shape, or for a NaN in the wrong place.
        errors = [(o["index"], o.get("relative_error", float("inf"))) for o in outputs]
        row.error = max(error for index, error in errors if index == 0)
        row.other_error = max((error for index, error in errors if index > 0), default=None)

    def time(self, row: Row, binary: Path, folder: Path) -> None:
        profile = ["--profile"] * self.options.profile
        result = self.on_gpu("bench", binary, folder / "test_data_set_0", *profile, alone=True)
        self.report.device = result["device"]
        for name in "median_ms", "p99_ms", "calls", "launches", "device_bytes", "first_result_ms":
            setattr(row, name, result[name])
        if profile:
            path = self.options.out / "profiles" / f"{row.model}.{row.variant}.json"
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(result["profile"]))

    def measure_row(self, row: Row, folder: Path) -> None:
        try:
            binary = self.compile(row, folder)
            self.check(row, binary, folder)
            self.time(row, binary, folder)
        except (StepError, json.JSONDecodeError) as error:
            row.failure = str(error)
        self.announce(self.report.line(row))

    def measure_model(self, model: str) -> None:
        rows = [row for row in self.report.rows if row.model == model]
        try:
            folder = self.export(model)
        except StepError as error:
            for row in rows:
                row.failure = str(error)
            self.announce(f"{model}: FAILED: {error}")
            return
        with ThreadPoolExecutor(len(rows)) as pool:
            list(pool.map(lambda row: self.measure_row(row, folder), rows))
        if ORT in self.options.peers:
            for precision in dict.fromkeys(row.precision for row in rows):
                self.measure_peer(model, precision, ORT)

    def measure_peer(self, model: str, precision: str, path: str) -> None:
        label = f"{model} [{'ONNX Runtime' if path == ORT else f'PyTorch {path}'}, {precision}]"
        script = ["ort_peer", str(self.export(model))] if path == ORT else ["peers", model, path]
        try:
            output = self.script(*script, precision, self.options.gpu_lock)
        except StepError as error:
            self.report.peer_failures.append(f"{label}: {error}")
            self.announce(f"{label}: FAILED: {error}")
            return
        peer = Peer(model, precision, **json.loads(output.splitlines()[-1]))
        self.report.peers.append(peer)
        self.announce(f"{label}: {peer.median_ms:.3f} ms, {(peer.device_bytes or 0) / 1e6:.0f} MB")

    def peer_jobs(self) -> list[tuple[str, str, str]]:
        """PyTorch's, which need no export."""
        recorded = read_peers(self.options.recorded_peers)[1]
        best = {peer.model: peer.path for peer in recorded if peer.path != ORT}
        paths = PEER_PATHS if "all" in self.options.peers else self.options.peers
        jobs = [
            (row.model, row.precision, best.get(row.model, "compile") if path == "best" else path)
            for row in self.report.rows
            for path in paths
            if path != ORT
        ]
        return list(dict.fromkeys(jobs))

    def run(self) -> bool:
        models = dict.fromkeys(row.model for row in self.report.rows)
        with ThreadPoolExecutor(self.options.jobs) as pool:
            jobs = [pool.submit(self.measure_model, model) for model in models]
            jobs += [pool.submit(self.measure_peer, *job) for job in self.peer_jobs()]
            for job in jobs:
                job.result()
        print("\n" + self.report.table())
        return not any(map(self.report.problem, self.report.rows))


def parse_options() -> argparse.Namespace:
    timed = list(dict.fromkeys(peer.model for peer in read_peers(RECORDED_PEERS)[1]))
    beside = f"{HERE.parents[1]}/bin:{HERE.parents[1]}/build/bin"
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", default=timed, help="names from zoo.py; default: the 13 workloads")
    add("--out", type=Path, default=Path("build/benchmark"))
    add("--exports", type=Path, help="where exports are kept and reused; default: OUT/models")
    add("--onnxc", default=shutil.which("onnxc", path=beside) or "onnxc")
    add("--target", help="default: the local GPU")
    add(
        "--variant",
        action="append",
        type=Variant.parse,
        metavar="NAME[=FLAGS][@MODEL,...]",
        help=f"repeatable; default: f16. Known names: {', '.join(VARIANTS)}",
    )
    add(
        "--peers",
        nargs="+",
        default=[],
        choices=[*PEER_PATHS, "all", "best", ORT],
        help="time these of PyTorch's paths now; `best` is each model's recorded fastest. "
        f"`{ORT}` adds ONNX Runtime's CUDA provider",
    )
    add("--recorded-peers", type=Path, default=RECORDED_PEERS, help="an earlier results.json")
    add("--profile", action="store_true", help="write each call's time to OUT/profiles")
    add("--check-exports", action="store_true", help="run each export in ONNX Runtime")
    add("--jobs", type=int, default=16, help="models and peers in progress at once")
    add("--time-limit", type=float, default=7200, metavar="S", help="for the whole run")
    add("--hang-limit", type=float, default=60, metavar="S", help="for one check or timing")
    add("--gpu-lock", type=Path, help="a file held with flock while the GPU is in use")
    options = parser.parse_args()
    if not shutil.which(options.onnxc):
        parser.error(f"{options.onnxc} is not a program; build it, or name it with --onnxc")
    options.exports = options.exports or options.out / "models"
    options.gpu_lock = options.gpu_lock or options.out / "gpu.lock"
    return options


def main() -> None:
    options = parse_options()
    for folder in options.out, options.exports:
        folder.mkdir(parents=True, exist_ok=True)
    sys.exit(0 if Benchmark(options).run() else 1)


if __name__ == "__main__":
    main()
