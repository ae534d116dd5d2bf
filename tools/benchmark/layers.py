"""Single layers at sizes that real networks use, drawn by seed."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as f

Pick = Callable[..., int]


@dataclass
class Layer:
    about: str
    model: nn.Module
    inputs: tuple[Tensor, ...]


class Function(nn.Module):
    def __init__(self, function: Callable[..., Tensor], *parts: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


def module(model: nn.Module, *shape: int) -> Layer:
    return Layer(f"{' '.join(str(model).split())} on {shape}", model, (torch.randn(shape),))


def function(about: str, body: Callable[..., Tensor], *inputs: Tensor) -> Layer:
    return Layer(f"{about} on {[tuple(t.shape) for t in inputs]}", Function(body), inputs)


def between(layer: nn.Module, n: int, channels: int, *size: int) -> Layer:
    """Pointwise convolutions on both sides let a compiler choose the layout, as in a network."""
    pointwise = [nn.Conv1d, nn.Conv2d, nn.Conv3d][len(size) - 1]
    after = layer(torch.zeros(1, channels, *(min(extent, 16) for extent in size))).shape[1]
    return module(
        nn.Sequential(pointwise(16, channels, 1), layer, nn.SiLU(), pointwise(after, 16, 1)),
        n,
        16,
        *size,
    )


def grouped_conv(pick: Pick) -> Layer:
    groups, width, size = pick(5, 14, 32), pick(4, 8, 16, 24, 48), pick(14, 28, 56)
    return between(
        nn.Conv2d(groups * width, groups * width, 3, pick(1, 2), 1, groups=groups),
        pick(8, 32),
        groups * width,
        size,
        size,
    )


def depthwise_conv(pick: Pick) -> Layer:
    channels, taps, size = pick(96, 192, 384), pick(3, 7, 13, 31), pick(28, 56)
    return between(
        nn.Conv2d(channels, channels, taps, 1, taps // 2, groups=channels),
        pick(4, 32),
        channels,
        size,
        size,
    )


def dense_conv(pick: Pick) -> Layer:
    (channels, size), dilation = (
        [(48, 320), (128, 256), (320, 64), (640, 32), (1280, 16)][pick(*range(5))],
        pick(1, 1, 6),
    )
    return between(
        nn.Conv2d(channels, channels, 3, 1, dilation, dilation), pick(1, 8), channels, size, size
    )


def odd_conv(pick: Pick) -> Layer:
    channels, size = pick(18, 58, 116, 244), pick(35, 75)
    return between(
        nn.Conv2d(channels, pick(27, 90, 255), 3, 1, 1), pick(1, 16), channels, size, size
    )


def transposed_conv(pick: Pick) -> Layer:
    channels, taps, size = pick(64, 256), pick(2, 4), pick(32, 128)
    return between(
        nn.ConvTranspose2d(channels, channels // 2, taps, 2, taps // 2 - 1),
        pick(1, 8),
        channels,
        size,
        size,
    )


def volume_conv(pick: Pick) -> Layer:
    channels, size = [(32, 96), (64, 48), (256, 12)][pick(0, 1, 2)]
    return between(
        nn.Conv3d(channels, channels, 3, 1, 1, groups=pick(1, 1, channels)),
        pick(1, 2),
        channels,
        size,
        size,
        size,
    )


def sound_conv(pick: Pick) -> Layer:
    channels, (taps, groups) = pick(512, 768), [(3, 1), (31, 0), (127, 16)][pick(0, 1, 2)]
    return between(
        nn.Conv1d(channels, channels, taps, 1, taps // 2, groups=groups or channels),
        pick(1, 16),
        channels,
        pick(499, 1500),
    )


def image_norm(pick: Pick) -> Layer:
    channels, size = [(128, 512), (320, 64), (1280, 16)][pick(0, 1, 2)]
    norm = (
        nn.GroupNorm(pick(1, 32, 32), channels)
        if pick(0, 1, 1)
        else nn.InstanceNorm2d(channels, affine=True)
    )
    return between(norm, pick(1, 2), channels, size, size)


def resample(pick: Pick) -> Layer:
    choices = [
        nn.Upsample(scale_factor=2.0, mode=mode) for mode in ("nearest", "bilinear", "bicubic")
    ]
    choices += [
        nn.PixelShuffle(2),
        nn.MaxPool2d(13, 1, 6),
        nn.AvgPool2d(3, 2, 1),
        nn.AdaptiveAvgPool2d(1),
        nn.ReflectionPad2d(3),
    ]
    size = pick(40, 160)
    return between(choices[pick(*range(len(choices)))], pick(1, 8), pick(64, 256), size, size)


def dense(pick: Pick) -> Layer:
    width = pick(320, 768, 1000, 2048, 4096)
    block = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
    return module(block, pick(3, 24, 77, 600, 4096), width)


def batched_product(pick: Pick) -> Layer:
    batch, rows, depth = [(2048, 27, 128), (256, 100, 32), (8, 900, 256)][pick(0, 1, 2)]
    return function(
        "x @ y.T",
        lambda x, y: x @ y.transpose(1, 2),
        torch.randn(batch, rows, depth),
        torch.randn(batch, rows, depth),
    )


def attention(pick: Pick) -> Layer:
    heads, size = [(8, 40), (8, 80), (8, 160), (4, 36), (16, 128), (8, 256), (1, 512)][
        pick(*range(7))
    ]
    queries = pick(256, 1024, 4096)
    keys = pick(77, queries, queries)
    causal, batch = keys == queries and bool(pick(0, 1)), pick(1, 2)
    q, k, v = (torch.randn(batch, heads, length, size) for length in (queries, keys, keys))
    return function(
        f"attention, causal={causal}",
        lambda *qkv: f.scaled_dot_product_attention(*qkv, is_causal=causal),
        q,
        k,
        v,
    )


def long_decode(pick: Pick) -> Layer:
    batch, heads, keys = pick(1, 4), pick(8, 32), pick(2048, 8192)
    return function(
        "attention",
        f.scaled_dot_product_attention,
        *(torch.randn(batch, heads, n, 128) for n in (1, keys, keys)),
    )


def reduction(pick: Pick) -> Layer:
    bodies = {
        "softmax": lambda x: x.softmax(-1),
        "log_softmax 0": lambda x: x.log_softmax(0),
        "mean": lambda x: x.mean()[None],
    }
    bodies |= {"normalize": f.normalize, "argmax": lambda x: x.gather(-1, x.argmax(-1, True))}
    name, shape = (
        list(bodies)[pick(*range(5))],
        [(1, 151936), (64, 128256), (262144, 21)][pick(0, 1, 2)],
    )
    return function(name, bodies[name], torch.randn(shape))


def selection(pick: Pick) -> Layer:
    rows, length, k = [
        (1, 128256, 50),
        (32, 50257, 10),
        (8, 24000, 300),
        (4096, 64, 8),
        (1, 200000, 2000),
        (4, 32000, 32000),
    ][pick(*range(6))]
    return function(f"topk {k}", lambda x: x.topk(k)[0], torch.randn(rows, length))


def running_sum(pick: Pick) -> Layer:
    shape = [(1, 500000), (64, 32000), (8192, 512)][pick(0, 1, 2)]
    return function("cumsum", lambda x: x.float().cumsum(-1), torch.randn(shape))


def warp(pick: Pick) -> Layer:
    batch, channels, size = [(8, 32, 100), (1, 3, 1024), (2, 256, 64)][pick(0, 1, 2)]
    grid = torch.randint(-64, 64, (batch, size, size, 2)) / 64
    return function(
        "grid_sample",
        lambda x, at: f.grid_sample(x, at, align_corners=False),
        torch.randn(batch, channels, size, size),
        grid,
    )


def lookup(pick: Pick) -> Layer:
    rows, width = pick(20000, 200000), pick(16, 128)
    if pick(0, 1):
        table = nn.Embedding(rows, width)
        return Layer(
            f"bags of 30 from {table}",
            Function(lambda at: table(at).sum(1), table),
            (torch.randint(rows, (4096, 30)),),
        )
    edges = torch.randint(rows, (2, 5 * rows))
    return function(
        "messages",
        lambda x, e: x.scatter_add(0, e[1, :, None].expand(-1, width), x[e[0]]),
        torch.randn(rows, width),
        edges,
    )


def recurrent(pick: Pick) -> Layer:
    width = pick(128, 256, 512)
    cell = [nn.LSTM, nn.GRU][pick(0, 1)](width, width, bidirectional=bool(pick(0, 1)))
    x = torch.randn(pick(50, 400), pick(1, 32), width)
    return Layer(
        f"{cell} on {tuple(x.shape)}", Function(lambda frames: cell(frames)[0], cell), (x,)
    )


def spectrogram(pick: Pick) -> Layer:
    frame = pick(400, 1024, 4096)

    def power(x: Tensor) -> Tensor:
        window = torch.ones(frame, device=x.device)
        return (
            torch.stft(
                x.float(), frame, frame // 4, window=window, center=False, return_complex=False
            )
            .square()
            .sum(-1)
        )

    return function(f"stft {frame}", power, torch.randn(pick(1, 8), 480000) / 64)


def gated(pick: Pick) -> Layer:
    width, rows = pick(576, 2048, 4096), pick(16, 200, 2048)
    hidden = width * pick(8, 11) // 3 // 64 * 64
    gate, up, down = (
        nn.Linear(*sizes, bias=False) for sizes in [(width, hidden)] * 2 + [(hidden, width)]
    )
    model = Function(lambda x: down(f.silu(gate(x)) * up(x)), gate, up, down)
    return Layer(f"SwiGLU of {hidden} on {(rows, width)}", model, (torch.randn(rows, width),))


def token_norm(pick: Pick) -> Layer:
    rows, width = [(200000, 60), (50000, 96), (4096, 1280), (7, 8192)][pick(*range(4))]
    return module(
        nn.Sequential(nn.LayerNorm(width), nn.Linear(width, pick(width, 24))), rows, width
    )


def biased_attention(pick: Pick) -> Layer:
    batch, heads, length, size = [
        (512, 3, 49, 32),
        (256, 6, 64, 10),
        (8, 12, 512, 64),
        (32, 4, 196, 16),
    ][pick(*range(4))]
    q, k, v = (torch.randn(batch, heads, length, size) for _ in range(3))
    bias = torch.randn([(1, heads, length, length), (batch, 1, 1, length)][pick(0, 1)])
    return function("attention with a bias", f.scaled_dot_product_attention, q, k, v, bias)


def patches(pick: Pick) -> Layer:
    channels, taps, stride = [(3, 16, 16), (3, 14, 14), (3, 7, 4), (1, 3, 1), (12, 3, 2)][
        pick(*range(5))
    ]
    return module(
        nn.Conv2d(channels, pick(32, 96, 768) if stride > 4 else pick(32, 64), taps, stride),
        pick(1, 16),
        channels,
        448,
        448,
    )


def rearrangement(pick: Pick) -> Layer:
    bodies: dict[str, Callable[[Tensor], Tensor]] = {
        "channels last": lambda x: x.permute(0, 2, 3, 1).contiguous(),
        "roll": lambda x: x.roll((3, 3), (2, 3)),
        "channel shuffle": lambda x: x.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2),
        "space to depth": lambda x: f.pixel_unshuffle(x, 2),
        "unfold": lambda x: f.unfold(x, 3, padding=1),
        "flip": lambda x: x.flip(-1),
    }
    name, size = list(bodies)[pick(*range(len(bodies)))], pick(14, 150)
    return function(name, bodies[name], torch.randn(pick(2, 16), pick(6, 116), size, size))


FAMILIES = [
    *(grouped_conv, depthwise_conv, dense_conv, odd_conv, transposed_conv, volume_conv, sound_conv),
    *(patches, image_norm, token_norm, resample, rearrangement, dense, gated, batched_product),
    *(attention, biased_attention, long_decode, reduction, selection, running_sum, warp, lookup),
    *(recurrent, spectrogram),
]


def draw(name: str) -> Layer:
    """`name` is a family and a seed, such as attention-3."""
    choose = random.Random(name).choice
    torch.manual_seed(0)
    layer = {family.__name__: family for family in FAMILIES}[name.split("-")[0]](
        lambda *options: choose(options)
    )
    layer.model.eval()
    return layer
