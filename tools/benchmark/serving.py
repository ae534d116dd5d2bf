"""Times examples/generate_text.py on a model of SmolLM2-135M's shape, with random weights, in f16.

The time is the wall clock's, so it includes the example's Python. Exports are kept in the folder.
"""

import argparse
import runpy
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxc
import tokenizers
import transformers

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/generate_text.py"))
USERS, ROOM, TOKENS, TEMPERATURE = [1, 32], 256, 255, 0.8


def language_model() -> transformers.LlamaForCausalLM:
    config = transformers.LlamaConfig(
        num_hidden_layers=30,
        hidden_size=576,
        intermediate_size=1536,
        num_attention_heads=9,
        num_key_value_heads=3,
        vocab_size=49152,
        tie_word_embeddings=True,
    )
    return transformers.LlamaForCausalLM(config).requires_grad_(False)


def ours(folder: Path, users: int) -> Callable[[], object]:
    """Each user's prompt is one token."""
    if not (path := folder / f"step-{users}.onnx").exists():
        EXAMPLE["export"](EXAMPLE["Step"](language_model(), TEMPERATURE), users, ROOM, path)
    model = onnxc.compile(path, alias="auto", precision="f16", io="f16")
    return lambda: list(EXAMPLE["serve"](model, [[user] for user in range(users)], TOKENS))


def genai(folder: Path, users: int) -> Callable[[], object]:
    """Its own builder's export, with a CUDA graph, and its default of sampling among the top 50."""
    import onnxruntime_genai as og

    source, built = folder / "source", folder / "genai"
    if not (built / "genai_config.json").exists():
        language_model().save_pretrained(source)
        # The builder wants a tokenizer, which nothing here uses.
        empty = tokenizers.Tokenizer(tokenizers.models.BPE())
        transformers.PreTrainedTokenizerFast(tokenizer_object=empty).save_pretrained(source)
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "fp16"]
        flags = ["-e", "cuda", "--extra_options", "enable_cuda_graph=true", "hf_token=false"]
        folders = ["-i", str(source), "-o", str(built), "-c", str(folder / "cache")]
        subprocess.run([*builder, *folders, *flags], check=True, stdout=sys.stderr)
    model = og.Model(str(built))
    settings = og.GeneratorParams(model)
    settings.set_search_options(
        batch_size=users, min_length=ROOM, max_length=ROOM, do_sample=True, temperature=TEMPERATURE
    )

    def serve() -> None:
        generator = og.Generator(model, settings)
        generator.append_tokens(np.arange(3, 3 + users, dtype=np.int32)[:, None])
        for _ in range(TOKENS):
            generator.generate_next_token()
            generator.get_next_tokens()

    return serve


def tokens_a_second(serve: Callable[[], object], users: int) -> float:
    rates = []
    for _ in range(3):
        started = time.monotonic()
        serve()
        rates.append(users * TOKENS / (time.monotonic() - started))
    return sorted(rates)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--genai", action="store_true", help="also time onnxruntime-genai-cuda")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    servers = {"onnxc": ours} | ({"onnxruntime-genai": genai} if given.genai else {})
    print("| server | users | tokens a second |\n| --- | --- | --- |")
    for name, prepare in servers.items():
        for users in USERS:
            rate = tokens_a_second(prepare(given.folder, users), users)
            print(f"| {name} | {users} | {rate:.0f} |", flush=True)


if __name__ == "__main__":
    main()
