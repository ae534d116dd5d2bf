"""Workloads beyond classifiers and single-token decoding."""

import torch
import torchvision
import transformers
from torch import Tensor, nn
from torch.nn import functional
from workloads import LastHiddenState, Workload, padded_tokens


def attend(qkv: Tensor, heads: int) -> Tensor:
    q, k, v = (t.unflatten(-1, (heads, -1)).transpose(1, 2) for t in qkv.chunk(3, -1))
    return functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


class DiffusionBlock(nn.Module):
    """A transformer block whose norms are shifted, scaled and gated by a conditioning vector."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.modulation = nn.Linear(width, 6 * width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        shift, scale, gate, shift2, scale2, gate2 = self.modulation(functional.silu(condition))[
            :, None
        ].chunk(6, -1)
        h = functional.layer_norm(x, x.shape[-1:]) * (1 + scale) + shift
        x = x + gate * self.out(attend(self.qkv(h), self.heads))
        return x + gate2 * self.mlp(functional.layer_norm(x, x.shape[-1:]) * (1 + scale2) + shift2)


class DiffusionTransformer(nn.Module):
    """Eight of DiT-XL/2's 28 blocks: 16 heads of size 72."""

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(4, 1152, 2, 2)
        self.blocks = nn.ModuleList(DiffusionBlock(1152, 16) for _ in range(8))
        self.head = nn.Linear(1152, 32)

    def forward(self, latent: Tensor, condition: Tensor) -> Tensor:
        x = self.patches(latent).flatten(2).transpose(1, 2)
        for block in self.blocks:
            x = block(x, condition)
        return self.head(x)


class GroupNormBlock(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(nn.GroupNorm(32, before), nn.SiLU(), nn.Conv2d(before, after, 3, padding=1)),
            *(nn.GroupNorm(32, after), nn.SiLU(), nn.Conv2d(after, after, 3, padding=1)),
        )
        self.skip = nn.Identity() if before == after else nn.Conv2d(before, after, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.skip(x) + self.body(x)


class ImageAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.qkv, self.out = (
            nn.GroupNorm(32, width),
            nn.Linear(width, 3 * width),
            nn.Linear(width, width),
        )

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.qkv(self.norm(x).flatten(2).transpose(1, 2))
        return x + self.out(attend(tokens, 1)).transpose(1, 2).reshape(x.shape)


def image_decoder() -> Workload:
    """The shape of Stable Diffusion's VAE decoder: a 64x64 latent becomes 512x512 pixels."""
    layers = [
        nn.Conv2d(4, 512, 3, padding=1),
        GroupNormBlock(512, 512),
        ImageAttention(512),
        GroupNormBlock(512, 512),
    ]
    for before, after in (512, 512), (512, 512), (512, 256), (256, 128):
        layers += [
            GroupNormBlock(before, after),
            GroupNormBlock(after, after),
            GroupNormBlock(after, after),
        ]
        if after > 128:
            layers += [nn.Upsample(scale_factor=2.0), nn.Conv2d(after, after, 3, padding=1)]
    layers += [nn.GroupNorm(32, 128), nn.SiLU(), nn.Conv2d(128, 3, 3, padding=1)]
    return Workload(nn.Sequential(*layers), (torch.randn(1, 4, 64, 64),))


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = (
            nn.LSTM(80, 512, num_layers=3, bidirectional=True),
            nn.Linear(1024, 128),
        )

    def forward(self, frames: Tensor) -> Tensor:
        return self.head(self.lstm(frames)[0])


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = torchvision.models.segmentation.deeplabv3_resnet50(weights_backbone=None)

    def forward(self, image: Tensor) -> Tensor:
        return self.model(image)["out"]


def diffusion_transformer() -> Workload:
    return Workload(DiffusionTransformer(), (torch.randn(2, 4, 64, 64), torch.randn(2, 1152)))


def batched_decoder(work: Workload, batch: int, past: int) -> Workload:
    caches = [torch.randn(batch, t.shape[1], past, t.shape[3]) for t in work.inputs[1:]]
    return Workload(work.model, (torch.randint(30000, (batch, 1)), *caches))


def bert_large(batch: int, length: int) -> Workload:
    config = transformers.BertConfig(
        hidden_size=1024, num_hidden_layers=24, num_attention_heads=16, intermediate_size=4096
    )
    return Workload(
        LastHiddenState(transformers.BertModel(config, add_pooling_layer=False)),
        padded_tokens(batch, length),
    )
