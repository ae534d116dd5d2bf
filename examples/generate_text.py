"""Serves several prompts at once with a small language model, whose caches stay on the device.

    pip install torch transformers onnx onnxscript
    python examples/generate_text.py build/smollm "The three primary colours are" "Once upon a time"

Each step gives every row of the batch one token, so a prompt joins as soon as a row is free. The
first run downloads the model and exports it into the folder. At temperature 0 the exit status is 1
unless every token is PyTorch's.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxc
import torch
import transformers
from torch import Tensor

ODDS = 1 << 24


class Caches:
    """What transformers calls with each layer's new keys and values."""

    def __init__(self, tensors: tuple[Tensor, ...], positions: Tensor) -> None:
        self.tensors, self.positions = list(tensors), positions[:, None, :, None]

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any, **__: Any) -> list[Tensor]:
        for at, new in enumerate([keys, values], 2 * layer):
            self.tensors[at] = self.tensors[at].scatter(2, self.positions.expand_as(new), new)
        return self.tensors[2 * layer : 2 * layer + 2]


class Step(torch.nn.Module):
    """Gives each row's next token. `luck` is a random integer below ODDS."""

    def __init__(self, model: torch.nn.Module, temperature: float) -> None:
        super().__init__()
        self.model, self.temperature = model, temperature

    def forward(self, tokens: Tensor, at: Tensor, luck: Tensor, *past: Tensor) -> list[Tensor]:
        caches = Caches(past, at)
        seen = torch.arange(past[0].shape[2]) <= at
        mask = torch.zeros(()).where(seen, -torch.inf)[:, None, None]
        given = {"attention_mask": mask, "position_ids": at, "past_key_values": caches}
        logits = self.model(tokens, **given).logits[:, 0]
        if not self.temperature:
            return [logits.argmax(1), *caches.tensors]
        sums = (logits / self.temperature).softmax(1).cumsum(1)
        return [(sums < luck / ODDS * sums[:, -1:]).sum(1), *caches.tensors]


def export(step: Step, rows: int, room: int, path: Path) -> None:
    tokens = torch.zeros(rows, 1, dtype=torch.int64)
    layers = step.model(tokens, use_cache=True).past_key_values.layers
    past = [x.repeat(1, 1, room, 1) for layer in layers for x in (layer.keys, layer.values)]
    inputs = (tokens, tokens.clone(), tokens.clone(), *past)
    torch.onnx.export(step.eval(), inputs, path, verbose=False)


def serve(model: onnxc.Model, prompts: list[list[int]], count: int) -> Iterator[list[int]]:
    """Appends `count` tokens to each prompt, and yields it as it leaves the batch."""
    rows, random = int(model.inputs[0].shape[0]), np.random.default_rng()
    caches = [model.to_device(np.zeros(list(map(int, p.shape)), p.dtype)) for p in model.inputs[3:]]
    chosen, names = model.empty([rows], np.int64), [port.name for port in model.inputs]
    tokens, at = np.zeros((2, rows, 1), np.int64)
    waiting, running = prompts[::-1], dict[int, tuple[list[int], int]]()
    while waiting or running:
        for row in range(rows):
            if waiting and row not in running:
                running[row], at[row] = (waiting[-1], len(waiting.pop()) + count), 0
        for row, (text, _) in running.items():
            tokens[row] = text[at[row, 0]]
        inputs = [tokens, at, random.integers(ODDS, size=(rows, 1)), *caches]
        model.run(dict(zip(names, inputs, strict=True)), [chosen, *caches])
        following = chosen.numpy().tolist()
        for row, (text, length) in list(running.items()):
            at[row] += 1
            if at[row, 0] == len(text):
                text.append(following[row])
            if len(text) >= length:
                at[row] = 0
                yield running.pop(row)[0]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("prompts", nargs="+")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Llama or the like"
    )
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--rows", type=int, default=2, help="the prompts that run at once")
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--precision", help="such as f16; default: f32")
    parser.add_argument("--target", help="default: this machine's GPU")
    given = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(given.model)
    prompts = tokenizer(given.prompts).input_ids
    if not all(prompts):
        parser.error("a prompt is empty")
    peer = transformers.AutoModelForCausalLM.from_pretrained(given.model, dtype=torch.float32)
    longest = max(map(len, prompts)) + given.tokens
    if longest > (getattr(peer.config, "sliding_window", None) or longest):
        parser.error("a text would outgrow the model's sliding window, which this mask lacks")
    room = (longest + 255) // 256 * 256
    path = given.folder / f"{Path(given.model).name}-{given.rows}x{room}-{given.temperature}.onnx"
    if not path.exists():
        given.folder.mkdir(parents=True, exist_ok=True)
        export(Step(peer.requires_grad_(False), given.temperature), given.rows, room, path)

    narrow = {"precision": given.precision, "io": given.precision} if given.precision else {}
    model, differs = onnxc.compile(path, target=given.target, alias="auto", **narrow), False
    started = time.monotonic()
    texts = list(serve(model, prompts, given.tokens))
    print(f"{len(texts) * given.tokens / (time.monotonic() - started):.0f} tokens a second")
    for ours in texts:
        print(f"onnxc:   {tokenizer.decode(ours)!r}")
        if not given.temperature:
            prompt = torch.tensor([ours[: len(ours) - given.tokens]])
            theirs = peer.generate(prompt, max_new_tokens=given.tokens, do_sample=False)[0].tolist()
            print(f"PyTorch: {tokenizer.decode(theirs)!r}")
            differs |= ours[: len(theirs)] != theirs
    sys.exit(differs)


if __name__ == "__main__":
    main()
