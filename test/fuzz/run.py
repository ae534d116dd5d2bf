"""Runs libFuzzer on onnxc's readers. The corpus and any findings stay in the build folder."""

import argparse
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build-sanitize"
ONNX_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"
RELEASED = ROOT / "test/e2e/released"
MAX_BYTES = 16384
sys.path.append(str(ROOT / "test/e2e"))

from random_graphs import RandomGraph  # noqa: E402
from support import CASES, onnxc  # noqa: E402


def random_models(folder, count):
    for seed in range(count):
        onnx.save(RandomGraph(seed).model, folder / "model.onnx")
        yield folder / "model.onnx"


def model_bin_seeds(folder):
    names = ["if", "loop11", "sequence_insert_at_back", "nonzero_example", "attention_4d_fp16"]
    models = [ONNX_TESTS / f"test_{name}/model.onnx" for name in names]
    for model in [*models, RELEASED / "version1/model.onnx"]:
        onnxc(model, "-o", folder / "model.bin", "--target", "sm_90", "--prefer-libraries")
        yield (folder / "model.bin").read_bytes()


def tensor_seeds(_):
    for dtype in ["?", "i1", ">u2", "<i4", ">i8", "f2", ">f4", "f8"]:
        array = np.arange(6).reshape(2, 3).astype(dtype)
        for save in [np.save, np.savez, np.savez_compressed]:
            save(file := io.BytesIO(), array.T)
            yield file.getvalue()
    for path in ONNX_TESTS.glob("test_cast_*/*/*.pb"):
        yield path.read_bytes()
    for kind in [onnx.TensorProto.FLOAT, onnx.TensorProto.INT4, onnx.TensorProto.UINT64]:
        yield onnx.helper.make_tensor("x", kind, [3], [1, 2, 3]).SerializeToString()


def schedule_seeds(folder):
    kernels = []
    for number, model in enumerate(random_models(folder, 60)):
        flags = [model, "--target", "sm_90", "--disable", "all"]
        flags += ["--precision", "f16"] * (number % 2)
        kernels.append(f"module {{\n{onnxc(*flags, '--emit', 'kernels').stdout}}}\n")
        text = re.sub(r" *#.*", "", onnxc(*flags, "--emit", "schedule").stdout)
        yield from (entry.encode() for entry in re.findall(r"kernel .*\n(?:  .*\n)*", text))
    (folder / "kernels.mlir").write_text("".join(kernels))


def timing_cache_seeds(_):
    for path in RELEASED.glob("*/timings.json"):
        yield path.read_bytes()
        yield path.read_bytes().replace(b'"condition"', b'"tactic": [1, 2], "condition"')
        yield path.read_bytes().replace(b'"true"', b'"n % 8 == 0 && min(n, 4)*2 < (n + 7) / 8"')


def importer_seeds(_):
    for path in [*ONNX_TESTS.glob("*/model.onnx"), *CASES.rglob("*.onnx")]:
        if "expanded" not in path.parent.name and path.stat().st_size <= MAX_BYTES:
            yield path.read_bytes()


SEEDS = {
    "model-bin": model_bin_seeds,
    "tensors": tensor_seeds,
    "schedule": schedule_seeds,
    "timing-cache": timing_cache_seeds,
    "importer": importer_seeds,
}


def fuzz(reader, seconds, flags):
    folder = BUILD / "fuzz" / reader
    if not (folder / "corpus").exists():
        folder.mkdir(parents=True, exist_ok=True)
        seeds = list(SEEDS[reader](folder))
        (folder / "corpus").mkdir()
        for number, seed in enumerate(seeds):
            (folder / f"corpus/seed{number}").write_bytes(seed)
    limits = [f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=4096"]
    settings = {"ONNXC_FUZZ_READER": reader, "ONNXC_FUZZ_KERNELS": str(folder / "kernels.mlir")}
    command = [BUILD / "test/bin/fuzz", *limits, *flags, "corpus"]
    return subprocess.run(command, cwd=folder, env=os.environ | settings).returncode == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to libFuzzer.")
    parser.add_argument("--reader", action="append", choices=SEEDS, help="Default: all")
    parser.add_argument("--seconds", type=int, default=600, help="For each reader")
    arguments, rest = parser.parse_known_args()
    failed = [name for name in arguments.reader or SEEDS if not fuzz(name, arguments.seconds, rest)]
    sys.exit(f"findings in {BUILD}/fuzz: {', '.join(failed)}" if failed else 0)
