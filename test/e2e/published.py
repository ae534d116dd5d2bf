"""Downloads or exports real models, and writes each as an ONNX test folder with two input sizes.

    python test/e2e/published.py FOLDER [NAME...]

It needs torch, transformers, onnxscript and onnxruntime. `onnxc verify` then checks each folder.
"""

import functools
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download

RANDOM = np.random.default_rng(0)


def ids(high, *shape):
    return RANDOM.integers(1, high, shape)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def download(repository, file, folder):
    (folder / "model.onnx").unlink(missing_ok=True)
    (folder / "model.onnx").symlink_to(hf_hub_download(repository, file))


def minilm(file, folder):
    download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx", folder)
    return [[ids(30000, *s), ids(2, *s), ids(2, *s) - 1] for s in [(1, 9), (3, 40)]]


def piper(folder):
    download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", folder)
    without_noise = np.float32([0, 1, 0])
    return [[ids(100, 1, n), np.array([n]), without_noise] for n in (9, 30)]


def kokoro(folder):
    download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", folder)
    return [[ids(150, 1, n), np.zeros((1, 256), np.float32), np.float32([2])] for n in (8, 12)]


def kokoro_without_noise(folder):
    """Its generator takes the phase of bins that hold only rounding noise, so ONNX Runtime's own
    waveform changes wholly with its optimizer. Here the spectrum is an output, and the generator
    gets zeros in its place."""
    data_sets = kokoro(folder)
    model = onnx.load(folder / "model.onnx")
    spectrum = "/decoder/decoder/generator/STFT_output_0"
    for node in model.graph.node:
        if node.name.endswith(("generator/Where_1", "generator/Sqrt")):
            real = next(n.input[1] for n in model.graph.node if n.name.endswith("generator/Div"))
            node.CopyFrom(onnx.helper.make_node("Sub", [real, real], node.output))
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(spectrum))
    (folder / "model.onnx").unlink()
    onnx.save(model, folder / "model.onnx")
    return data_sets


class Call(torch.nn.Module):
    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model.eval().requires_grad_(False), function

    def forward(self, *inputs):
        return self.function(self.model, *inputs)


def export(module, data_sets, axes, dynamo, folder):
    inputs = tuple(map(torch.from_numpy, data_sets[0]))
    names = [f"input_{index}" for index in range(len(inputs))]
    shapes = torch.export.ShapesCollection()
    for tensor, own in zip(inputs, axes, strict=True):
        shapes[tensor] = own
    dynamic = (
        {"dynamic_shapes": shapes.dynamic_shapes(module, inputs)}
        if dynamo
        else {"dynamic_axes": dict(zip(names, axes, strict=True))}
    )
    torch.onnx.export(
        module.eval(),
        inputs,
        folder / "model.onnx",
        input_names=names,
        dynamo=dynamo,
        verbose=False,
        **dynamic,
    )
    return data_sets


def whisper_encoder(dynamo, folder):
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    data_sets = [[floats(n, 80, 3000)] for n in (2, 1)]
    return export(Call(model, lambda m, x: m(x)[0]), data_sets, [{0: "batch"}], dynamo, folder)


def whisper_decoder(dynamo, folder):
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").decoder
    module = Call(model, lambda m, x, heard: m(x, torch.ones_like(x), heard, use_cache=False)[0])
    data_sets = [[ids(50000, n, length), floats(n, 1500, 384)] for n, length in [(2, 7), (1, 3)]]
    return export(module, data_sets, [{0: "batch", 1: "length"}, {0: "batch"}], dynamo, folder)


def gpt2_step(model, tokens, *past):
    cache = transformers.DynamicCache()
    for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
        cache.update(keys[:, :, :0], values[:, :, :0], layer)
        cache.layers[layer].keys, cache.layers[layer].values = keys, values
    logits = model(tokens, past_key_values=cache, use_cache=True).logits
    return logits, *(t for layer in cache.layers for t in (layer.keys, layer.values))


def gpt2(dynamo, folder):
    model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
    data_sets = [
        [ids(50000, 1, fresh), *(floats(1, 12, past, 64) for _ in range(24))]
        for fresh, past in [(3, 5), (1, 20)]
    ]
    return export(
        Call(model, gpt2_step), data_sets, [{1: "fresh"}, *[{2: "past"}] * 24], dynamo, folder
    )


def vit(dynamo, folder):
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    data_sets = [[floats(n, 3, 224, 224)] for n in (2, 1)]
    return export(Call(model, lambda m, x: m(x)[0]), data_sets, [{0: "batch"}], dynamo, folder)


MODELS = {
    "minilm": functools.partial(minilm, "model"),
    "minilm-quantized": functools.partial(minilm, "model_quantized"),
    "piper": piper,
    "kokoro": kokoro,
    "kokoro-without-noise": kokoro_without_noise,
    **{
        f"{make.__name__}-{exporter}": functools.partial(make, exporter == "dynamo")
        for make in (whisper_encoder, whisper_decoder, gpt2, vit)
        for exporter in ("dynamo", "torchscript")
    },
}


def write(name, folder):
    folder.mkdir(parents=True, exist_ok=True)
    data_sets = MODELS[name](folder)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    for number, inputs in enumerate(data_sets):
        feed = {value.name: x for value, x in zip(session.get_inputs(), inputs, strict=True)}
        data = folder / f"test_data_set_{number}"
        data.mkdir(exist_ok=True)
        for role, arrays in ("input", inputs), ("output", session.run(None, feed)):
            for index, array in enumerate(arrays):
                onnx.save_tensor(onnx.numpy_helper.from_array(array), data / f"{role}_{index}.pb")


if __name__ == "__main__":
    for name in sys.argv[2:] or MODELS:
        write(name, Path(sys.argv[1], name))
