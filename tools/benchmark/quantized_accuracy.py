"""What `onnxc quantize` and `--samples` do to pretrained models, on real inputs.

    pip install torch transformers onnx onnxruntime pillow scikit-image scikit-learn
    python tools/benchmark/quantized_accuracy.py FOLDER [NAME:FORMAT...] [-- QUANTIZE_FLAG...]

The images are random crops of the photographs that scikit-image and scikit-learn ship, and the text
is Python's reference manual, from pydoc_data. No calibration sample is judged. The float results
are ONNX Runtime's. The first run exports the models into the folder, and later ones need no hub.
The exit status is 1 if a model misses its bar.
"""

import argparse
import importlib.util
import os
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnxruntime

ONNXC = os.environ.get("ONNXC", "onnxc")
Feed = dict[str, np.ndarray]
PHOTOGRAPHS = {
    "skimage": ("data", ["astronaut.png", "camera.png", "chelsea.png", "coffee.png",
                         "motorcycle_left.png", "rocket.jpg"]),
    "sklearn": ("datasets/images", ["china.jpg", "flower.jpg"]),
}  # fmt: skip


def crops(count: int, mean: list[float], deviation: list[float]) -> list[Feed]:
    from PIL import Image

    images = []
    for package, (folder, files) in PHOTOGRAPHS.items():
        spec = importlib.util.find_spec(package)
        if not spec or not spec.origin:
            sys.exit(f"the photographs come from {package}, which is not installed")
        images += [Image.open(Path(spec.origin).parent / folder / f).convert("RGB") for f in files]
    random, feeds = np.random.default_rng(0), []
    for number in range(count):
        image = images[number % len(images)]
        side = min(image.size) * random.uniform(0.6, 1)
        left, top = (random.uniform(0, size - side) for size in image.size)
        crop = image.resize(
            (224, 224), Image.Resampling.BICUBIC, (left, top, left + side, top + side)
        )
        pixels = (np.asarray(crop)[:, :: random.choice([1, -1])] / 255 - mean) / deviation
        feeds.append({"pixel_values": pixels.transpose(2, 0, 1)[None].astype(np.float32)})
    return feeds


def prose() -> list[str]:
    blocks = {" ".join(block.split()) for text in topics.values() for block in text.split("\n\n")}
    kept = sorted(block for block in blocks if re.fullmatch(r"[A-Z][^|=*>]{200,}\.", block))
    return [kept[index] for index in np.random.default_rng(0).permutation(len(kept))]


def tokens(repository: str, names: list[str], count: int) -> list[Feed]:
    from transformers import AutoTokenizer

    tokenizer, feeds = AutoTokenizer.from_pretrained(repository), []
    for paragraph in prose()[:count]:
        ids = np.array([tokenizer(paragraph)["input_ids"][:128]])
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        feeds.append({name: known[name] for name in names})
    return feeds


def export(kind: str, repository: str, feed: Feed, path: Path) -> None:
    import torch
    import transformers

    class FirstResult(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = getattr(transformers, kind).from_pretrained(
                repository, dtype=torch.float32
            )
            self.model.config.use_cache = False

        def forward(self, *inputs: Any) -> Any:
            return self.model(**dict(zip(feed, inputs, strict=True)))[0]

    axes = {name: {0: "batch"} | ({1: "length"} if x.ndim == 2 else {}) for name, x in feed.items()}
    inputs = tuple(map(torch.from_numpy, feed.values()))
    torch.onnx.export(
        FirstResult().eval(), inputs, path, input_names=list(feed), dynamic_axes=axes, dynamo=False
    )


Results = list[np.ndarray]


def same_top_class(got: Results, expected: Results, _: list[Feed]) -> tuple[str, bool]:
    share = np.mean([y.argmax() == e.argmax() for y, e in zip(got, expected, strict=True)])
    return f"keeps the top class on {share:.1%}", bool(share >= 0.95)


def cosine(got: Results, expected: Results, _: list[Feed]) -> tuple[str, bool]:
    pairs = [(y.mean((0, 1)), e.mean((0, 1))) for y, e in zip(got, expected, strict=True)]
    cosines = [y @ e / np.linalg.norm(y) / np.linalg.norm(e) for y, e in pairs]
    return f"cosine {np.mean(cosines):.4f}, least {min(cosines):.4f}", bool(min(cosines) >= 0.99)


def perplexity(got: Results, expected: Results, feeds: list[Feed]) -> tuple[str, bool]:
    def of(results: Results) -> float:
        losses = []
        for logits, feed in zip(results, feeds, strict=True):
            scores = logits[0, :-1] - logits[0, :-1].max(-1, keepdims=True)
            chosen = np.take_along_axis(scores, feed["input_ids"][0, 1:, None], -1)[:, 0]
            losses.append(np.log(np.exp(scores).sum(-1)) - chosen)
        return float(np.exp(np.concatenate(losses).mean()))

    ours, theirs = of(got), of(expected)
    return f"perplexity {ours:.2f} for {theirs:.2f}, {ours / theirs - 1:+.1%}", ours < 1.03 * theirs


def error_of(got: Results, expected: Results) -> float:
    y, e = (np.concatenate([x.ravel() for x in results]) for results in (got, expected))
    return float(np.linalg.norm(y - e) / np.linalg.norm(e))


def is_close(got: Results, expected: Results, _: list[Feed]) -> tuple[str, bool]:
    error = error_of(got, expected)
    return f"relative error {error:.2g}", error < 0.01


@dataclass
class Case:
    kind: str
    repository: str
    feeds: Callable[[int], list[Feed]]
    judge: Callable[[Results, Results, list[Feed]], tuple[str, bool]]


def text_case(kind: str, repository: str, names: list[str], judge: Any) -> Case:
    return Case(kind, repository, partial(tokens, repository, names), judge)


IMAGENET = partial(crops, mean=[0.485, 0.456, 0.406], deviation=[0.229, 0.224, 0.225])
CENTRED = partial(crops, mean=[0.5] * 3, deviation=[0.5] * 3)
CLASSIFIER, IDS = "AutoModelForImageClassification", ["input_ids", "attention_mask"]
CASES = {
    "resnet50": Case(CLASSIFIER, "microsoft/resnet-50", IMAGENET, same_top_class),
    "vit": Case(CLASSIFIER, "google/vit-base-patch16-224", CENTRED, same_top_class),
    "minilm": text_case("AutoModel", "sentence-transformers/all-MiniLM-L6-v2", IDS, cosine),
    "smollm2": text_case(
        "AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct", IDS, perplexity
    ),
    "flan-t5": text_case("T5EncoderModel", "google/flan-t5-small", IDS, is_close),
}
DEFAULT = ["resnet50:int8", "vit:int8", "vit:fp8", "minilm:int8", "smollm2:fp8", "flan-t5:f16"]


def onnxc(*arguments: str | Path) -> None:
    subprocess.run([ONNXC, *arguments], check=True)


def in_onnx_runtime(model: Path, feeds: list[Feed]) -> Results:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return [session.run(None, feed)[0] for feed in feeds]


def in_onnxc(model: Path, files: list[Path], *flags: str | Path) -> Results:
    binary, results = model.with_suffix(".bin"), []
    onnxc(model, "-o", binary, *flags)
    for file in files:
        subprocess.run(
            [ONNXC, "run", binary, file, "-o", model.parent], check=True, capture_output=True
        )
        results.append(np.load(model.parent / "output_0.npy"))
    return results


def prepare(case: Case, folder: Path, count: int) -> list[Path]:
    files = [folder / f"sample_{number}.npz" for number in range(count)]
    if not files[-1].exists() or not (folder / "model.onnx").exists():
        folder.mkdir(parents=True, exist_ok=True)
        feeds = case.feeds(count)
        for file, feed in zip(files, feeds, strict=True):
            np.savez(file, allow_pickle=False, **feed)
        if not (folder / "model.onnx").exists():
            export(case.kind, case.repository, feeds[0], folder / "model.onnx")
    return files


def measure(name: str, to: str, arguments: argparse.Namespace, flags: list[str]) -> bool:
    case, folder = CASES[name], arguments.folder / name
    files = prepare(case, folder, arguments.judged + arguments.samples)
    judged, samples = files[: arguments.judged], files[arguments.judged :]
    feeds = [dict(np.load(file)) for file in judged]
    model = folder / "model.onnx"
    expected = in_onnx_runtime(model, feeds)
    target = ["--target", "host", "--prefer-libraries"] if arguments.host else []
    if to == "f16":
        got = in_onnxc(model, judged, *target, "--precision", "f16", "--samples", *samples)
        verdict, passed = case.judge(got, expected, feeds)
    else:
        quantized = folder / f"{to}.onnx"
        onnxc("quantize", model, *samples, "--to", to, "-o", quantized, *target[:2], *flags)
        theirs = in_onnx_runtime(quantized, feeds)
        # The host target is too slow for more.
        ours = in_onnxc(quantized, judged[: 2 if arguments.host else None], *target)
        verdict, passed = case.judge(theirs if arguments.host else ours, expected, feeds)
        verdict += f"; relative error {error_of(theirs, expected):.2g}"
        verdict += f"; ONNX Runtime and onnxc differ by {error_of(ours, theirs[: len(ours)]):.2g}"
    print(
        f"{name} in {to}, on {len(feeds)} inputs: {verdict}{'' if passed else ': MISSED'}",
        flush=True,
    )
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=DEFAULT, metavar="NAME:FORMAT")
    parser.add_argument("--samples", type=int, default=64, help="to calibrate on")
    parser.add_argument("--judged", type=int, default=200)
    parser.add_argument("--host", action="store_true", help="judge in ONNX Runtime, with no GPU")
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    arguments, flags = parser.parse_args(words[:split]), words[split + 1 :]
    cases = [case.partition(":") for case in arguments.cases]
    passed = [measure(name, to, arguments, flags) for name, _, to in cases]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
