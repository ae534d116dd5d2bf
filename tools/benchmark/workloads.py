"""Public architectures with seeded weights, so that nothing is downloaded."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import torch
import torchvision
import transformers
from torch import Tensor, nn


@dataclass
class Workload:
    """A float32 model in eval mode, and inputs for it."""

    model: nn.Module
    inputs: tuple[Tensor, ...]
    axes: list[dict[int, str]] = field(default_factory=list)  # Each input's dynamic dimensions.
    other_sizes: list[tuple[Tensor, ...]] = field(default_factory=list)


class LastHiddenState(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(*inputs).last_hidden_state


class DecodeStep(nn.Module):
    """One token of a language model: (token, past keys and values) -> (logits, present ones)."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, token: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys[:, :, :0], values[:, :, :0], layer)
            cache.layers[layer].keys, cache.layers[layer].values = keys, values
        logits = self.model(token, past_key_values=cache, use_cache=True).logits
        return logits, *(t for layer in cache.layers for t in (layer.keys, layer.values))


class LastLogits(DecodeStep):
    """A whole prompt: tokens -> (the last one's logits, keys and values)."""

    def forward(self, token: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        result = self.model(token, use_cache=True, logits_to_keep=1)
        layers = result.past_key_values.layers
        return result.logits, *(t for layer in layers for t in (layer.keys, layer.values))


def randomize(work: Workload) -> Workload:
    """Gives biases, scales and batch statistics ordinary values: zeros and ones would hide bugs."""
    with torch.no_grad():
        for name, parameter in work.model.named_parameters():
            if name.endswith("layer_scale"):
                parameter.uniform_(0.1, 0.3)
            elif not parameter.any():
                parameter.normal_(0, 0.02)
            elif (parameter == 1).all():
                parameter.uniform_(0.7, 1.1)
        work.model.eval()
        norms = [m for m in work.model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
        for norm in norms:
            norm.bias.uniform_(0.2, 1.0)
            norm.momentum = 1.0
            norm.train()
        if norms:
            work.model(torch.randn(4, *work.inputs[0].shape[1:]))
    work.model.eval().requires_grad_(False)
    return work


def vision(name: str, *shape: int) -> Workload:
    return Workload(torchvision.models.get_model(name), (torch.randn(shape),))


def padded_tokens(batch: int, seq: int) -> tuple[Tensor, ...]:
    lengths = torch.randint(seq * 3 // 4, seq, (batch, 1))
    return torch.randint(30000, (batch, seq)), (torch.arange(seq) < lengths).long()


def bert(batch: int) -> Workload:
    model = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
    return Workload(LastHiddenState(model), padded_tokens(batch, 128))


def whisper_encoder() -> Workload:
    encoder = transformers.WhisperModel(transformers.WhisperConfig()).encoder
    return Workload(LastHiddenState(encoder), (torch.randn(1, 80, 3000),))


def vocoder(frames: int) -> Workload:
    config = transformers.SpeechT5HifiGanConfig(normalize_before=False, initializer_range=0.02)
    return Workload(transformers.SpeechT5HifiGan(config), (torch.randn(1, frames, 80),))


def language_model(config: transformers.LlamaConfig) -> nn.Module:
    """Draws each weight once and side by side; the usual way takes a minute for a billion."""
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
    model.to_empty(device="cpu").requires_grad_(False)
    model.lm_head.weight = model.model.embed_tokens.weight
    model.model.rotary_emb = type(model.model.rotary_emb)(config)

    def draw(seed: int, weight: Tensor) -> None:
        if weight.dim() == 1:
            weight.fill_(1)
        else:
            weight.normal_(
                0, config.initializer_range, generator=torch.Generator().manual_seed(seed)
            )

    with ThreadPoolExecutor() as pool:
        list(pool.map(draw, itertools.count(), model.parameters()))
    return model


def llama(layers: int, width: int, mlp: int, heads: int, kv_heads: int, vocab: int) -> Workload:
    config = transformers.LlamaConfig(
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=mlp,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        vocab_size=vocab,
        tie_word_embeddings=True,
    )
    past = [torch.randn(1, kv_heads, 255, width // heads) for _ in range(2 * layers)]
    token = torch.randint(vocab, (1, 1))
    return Workload(DecodeStep(language_model(config)), (token, *past))


def prefill(work: Workload, tokens: int) -> Workload:
    return Workload(LastLogits(work.model.model), (torch.randint(30000, (1, tokens)),))


# The exporters trace `inputs`, so no dynamic dimension is 1 there.
def dynamic_bert() -> Workload:
    others = [padded_tokens(1, 128), padded_tokens(32, 128), padded_tokens(2, 7)]
    return Workload(bert(1).model, padded_tokens(3, 50), [{0: "batch", 1: "seq"}] * 2, others)


def dynamic_vocoder() -> Workload:
    work = vocoder(200)
    return Workload(
        work.model, work.inputs, [{1: "frames"}], [(torch.randn(1, n, 80),) for n in (37, 1)]
    )


def dynamic_decoder(work: Workload) -> Workload:
    token, *past = work.inputs
    _, heads, _, width = past[0].shape
    others = [(token, *(torch.randn(1, heads, n, width) for _ in past)) for n in (1, 2000)]
    return Workload(work.model, work.inputs, [{}] + [{2: "past"}] * len(past), others)
