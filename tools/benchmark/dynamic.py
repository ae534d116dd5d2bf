"""Measures what new shapes cost, on exports of the zoo's dynamic models and their static twins."""

import argparse
import ctypes
import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from capi import ROOT, Buffer, Context, Model, describe

MODELS = [
    "hifigan-dynamic",
    "bert-dynamic",
    "bert-b1",
    "bert-b32",
    "smollm135m-dynamic",
    "smollm135m-decode",
]
ONNXC = next(p for p in (ROOT / "bin/onnxc", ROOT / "build/bin/onnxc") if p.exists())
SAMPLES_PER_FRAME = 256


def onnxc(*arguments: str | Path) -> str:
    return subprocess.run([ONNXC, *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout


def signature(binary: Path) -> Any:
    return json.loads(onnxc("inspect", binary, "--json"))


def build(folder: Path, name: str = "dynamic", *flags: str) -> Path:
    binary = folder / f"{name}.bin"
    onnxc(folder / "model.onnx", "-o", binary, "-q", "--precision", "f16", "--io", "f16", *flags)
    return binary


def steady_ms(binary: Path, data_set: int = 0) -> float:
    inputs = binary.parent / f"test_data_set_{data_set}"
    return json.loads(onnxc("bench", binary, inputs, "--json"))["median_ms"]


def errors(binary: Path) -> list[float]:
    """Of the first output, in each data set."""
    outputs = json.loads(onnxc("verify", binary, binary.parent, "--json"))["outputs"]
    return [output["relative_error"] for output in outputs if output["index"] == 0]


def latency_ms(
    model: Model, context: Context, inputs: list[Buffer], outputs: list[Buffer]
) -> float:
    """From the call until its result is there, by the CPU's clock."""
    tensors = (*describe(inputs), *describe(outputs))
    started = time.perf_counter()
    context.run_described(tensors)
    model.synchronize()
    return (time.perf_counter() - started) * 1e3


def vocoder(binary: Path) -> dict[str, float]:
    started = time.perf_counter()
    model = Model(binary)
    context = Context(model)
    mel = model.upload(np.random.default_rng(0).standard_normal((1, 500, 80)).astype(np.float16))
    audio = model.empty((1, 500 * SAMPLES_PER_FRAME), np.float16)
    context.warm([mel])
    load_ms, queries = (time.perf_counter() - started) * 1e3, context.statistics().property_queries

    def run(frames: int) -> float:
        return latency_ms(
            model, context, [mel.start(1, frames, 80)], [audio.start(1, frames * SAMPLES_PER_FRAME)]
        )

    lengths = np.random.default_rng(0).choice(np.arange(100, 500), 200, replace=False).tolist()
    new = [run(frames) for frames in lengths]
    known = [[run(frames) for _ in range(3)][-1] for frames in lengths]
    return {
        "load_and_warm_ms": load_ms,
        "new_length_ms": float(np.mean(new)),
        "worst_new_length_ms": max(new),
        "known_length_ms": float(np.mean(known)),
        "later_property_queries": context.statistics().property_queries - queries,
    }


def generate(binary: Path, shares_cache: bool, tokens: int = 1024) -> dict[str, float]:
    """Steps are enqueued back to back, as when sampling is on the GPU."""
    tensors = signature(binary)
    _, heads, _, width = tensors["inputs"][1]["shape"]
    model = Model(binary)
    context = Context(model)
    token = model.upload(np.ones((1, 1), np.int64))
    logits = model.empty(tensors["outputs"][0]["shape"], np.float16)
    caches = [
        [model.empty((1, heads, tokens, width), np.float16) for _ in tensors["inputs"][1:]]
        for _ in range(1 if shares_cache else 2)
    ]

    def cache_at(length: int) -> list[Buffer]:
        view = Buffer.corner if shares_cache else Buffer.start
        return [view(whole, 1, heads, length, width) for whole in caches[length % len(caches)]]

    steps = [
        (*describe([token, *cache_at(n)]), *describe([logits, *cache_at(n + 1)]))
        for n in range(tokens)
    ]
    group, ms = 32, []
    for first in range(0, tokens, group):
        started = time.perf_counter()
        for step in steps[first : first + group]:
            context.run_described(step)
        model.synchronize()
        ms.append((time.perf_counter() - started) * 1e3 / group)
    if not np.isfinite(logits.read()).all():
        raise SystemExit(f"{binary}: the last logits are not finite")
    return {
        "steps_224_to_287_ms": float(np.mean(ms[7:9])),
        "last_32_steps_ms": ms[-1],
        "graphs_built": context.statistics().graphs_built,
    }


def memory_mb() -> dict[str, float]:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    ctypes.CDLL("libcuda.so.1").cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return {"host": round(resident / 1e6), "device": round((total.value - free.value) / 1e6)}


def churn(binary: Path, runs: int = 10_000) -> list[dict[str, float]]:
    """Memory after each fifth of many random shapes."""
    model = Model(binary)
    context = Context(model)
    cuda, primary = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(primary), model.device.id)
    cuda.cuCtxSetCurrent(primary)
    ones, states = (
        model.upload(np.ones((16, 256), np.int64)),
        model.empty((16, 256, 768), np.float16),
    )
    context.warm([ones, ones])
    rng, readings = np.random.default_rng(0), []
    for run in range(1, runs + 1):
        shape = int(rng.integers(1, 17)), int(rng.integers(1, 257))
        context.run([ones.start(*shape)] * 2, [states.start(*shape, 768)])
        if run % (runs // 5) == 0:
            model.synchronize()
            readings.append(memory_mb() | {"graphs": context.statistics().graphs})
    return readings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", type=Path, help=f"export.py's folder, with {' '.join(MODELS)}")
    folders = [parser.parse_args().exports / name for name in MODELS]
    with ThreadPoolExecutor() as pool:
        hifigan, bert, bert_1, bert_32, decoder, static_decoder = pool.map(build, folders)
    tensors = signature(decoder)
    pairs = zip(tensors["outputs"][1:], tensors["inputs"][1:], strict=True)
    shared = build(
        decoder.parent, "shared", *(f"--alias={o['name']}={i['name']}" for o, i in pairs)
    )

    def report(name: str, figures: object) -> None:
        print(f"{name}: {json.dumps(figures)}", flush=True)

    report(
        "errors", {f"{b.parent.name}/{b.stem}": errors(b) for b in (hifigan, bert, decoder, shared)}
    )
    report("hifigan", vocoder(hifigan))
    report("bert 1x128, dynamic and static ms", [steady_ms(bert, 1), steady_ms(bert_1)])
    report("bert 32x128, dynamic and static ms", [steady_ms(bert, 2), steady_ms(bert_32)])
    report("decoder at 255, dynamic and static ms", [steady_ms(decoder), steady_ms(static_decoder)])
    report("generating, copying the cache", generate(decoder, shares_cache=False))
    report("generating, with --alias", generate(shared, shares_cache=True))
    report("memory in MB over 10,000 shapes", churn(bert))


if __name__ == "__main__":
    main()
