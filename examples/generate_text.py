"""Generates text greedily with a small language model, whose cache stays on the device.

    pip install torch transformers onnx onnxscript
    python examples/generate_text.py build/smollm "The three primary colours are"

The first run downloads the model and exports it into the folder. The exit status is 1 unless every
token is PyTorch's.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import onnxc
import torch
import transformers


class Step(torch.nn.Module):
    """(tokens, past keys and values) -> (the last token's logits, present keys and values)"""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys[:, :, :0], values[:, :, :0], layer)
            cache.layers[layer].keys, cache.layers[layer].values = keys, values
        logits = self.model(tokens, past_key_values=cache, use_cache=True).logits[:, -1]
        return logits, *(t for layer in cache.layers for t in (layer.keys, layer.values))


def export(model: transformers.PreTrainedModel, path: Path) -> None:
    tokens = torch.zeros(1, 3, dtype=torch.int64)
    layers = model(tokens, use_cache=True).past_key_values.layers
    past = [tensor.clone() for layer in layers for tensor in (layer.keys, layer.values)]
    inputs, shapes = (tokens[:, :2].clone(), *past), torch.export.ShapesCollection()
    for tensor in inputs:
        shapes[tensor] = {1: "fresh"} if tensor.dim() == 2 else {2: "past"}
    step = Step(model).eval()
    torch.onnx.export(
        step,
        inputs,
        path,
        input_names=["tokens", *(f"past.{i}" for i in range(len(past)))],
        output_names=["logits", *(f"present.{i}" for i in range(len(past)))],
        dynamic_shapes=shapes.dynamic_shapes(step, inputs),
        verbose=False,
    )


def generate(model: onnxc.Model, prompt: list[int], count: int) -> list[int]:
    ports, tokens, past = model.inputs[1:], list(prompt), 0
    room = len(prompt) + count
    caches = [model.empty((1, int(p.shape[1]), room, int(p.shape[3])), p.dtype) for p in ports]
    logits = model.empty([int(size) for size in model.outputs[0].shape], model.outputs[0].dtype)
    while len(tokens) < room:
        inputs = {p.name: cache.narrow(2, past) for p, cache in zip(ports, caches, strict=True)}
        out = [logits, *(cache.narrow(2, len(tokens)) for cache in caches)]
        model.run({"tokens": np.array([tokens[past:]]), **inputs}, out)
        past = len(tokens)
        tokens.append(int(logits.numpy().argmax()))
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("prompt")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--target", help="default: this machine's GPU")
    arguments = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    peer = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    path = arguments.folder / f"{Path(arguments.model).name}.onnx"
    if not path.exists():
        arguments.folder.mkdir(parents=True, exist_ok=True)
        export(peer.requires_grad_(False), path)

    model = onnxc.compile(
        path, target=arguments.target, alias={"present.*": "past.*"}, dims={"fresh": "?:1"}
    )
    prompt = tokenizer(arguments.prompt).input_ids
    ours = generate(model, prompt, arguments.tokens)
    theirs = peer.generate(
        torch.tensor([prompt]), max_new_tokens=arguments.tokens, do_sample=False
    )[0].tolist()
    print(
        f"onnxc:   {tokenizer.decode(ours[: len(theirs)])!r}\nPyTorch: {tokenizer.decode(theirs)!r}"
    )
    sys.exit(ours[: len(theirs)] != theirs)


if __name__ == "__main__":
    main()
