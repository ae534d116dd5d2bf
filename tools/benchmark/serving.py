"""Times examples/generate_text.py on a model of SmolLM2-135M's shape, with random weights, in f16.

    python tools/benchmark/serving.py FOLDER

The time is the wall clock's, so it includes the example's Python. Exports are kept in the folder.
"""

import runpy
import sys
import time
from pathlib import Path

import onnxc
import transformers

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/generate_text.py"))
USERS, ROOM, TOKENS, TEMPERATURE = [1, 32], 256, 255, 0.8


def export(users: int, path: Path) -> None:
    config = transformers.LlamaConfig(
        num_hidden_layers=30,
        hidden_size=576,
        intermediate_size=1536,
        num_attention_heads=9,
        num_key_value_heads=3,
        vocab_size=49152,
        tie_word_embeddings=True,
    )
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    EXAMPLE["export"](EXAMPLE["Step"](model, TEMPERATURE), users, ROOM, path)


def tokens_a_second(model: onnxc.Model, users: int) -> float:
    """Each user's prompt is one token."""
    rates = []
    for _ in range(3):
        started = time.monotonic()
        texts = list(EXAMPLE["serve"](model, [[user] for user in range(users)], TOKENS))
        rates.append(len(texts) * TOKENS / (time.monotonic() - started))
    return sorted(rates)[1]


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    print("| users | tokens a second |\n| --- | --- |")
    for users in USERS:
        if not (path := folder / f"step-{users}.onnx").exists():
            export(users, path)
        model = onnxc.compile(path, alias="auto", precision="f16", io="f16")
        print(f"| {users} | {tokens_a_second(model, users):.0f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
