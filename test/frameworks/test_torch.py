"""torch.compile with onnxc as its backend."""

import onnxc
import onnxc.torch
import pytest
import torch
from torch import nn

pytestmark = pytest.mark.filterwarnings("error:onnxc leaves")


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    with torch.no_grad():
        yield


@pytest.fixture
def device(target):
    return "cpu" if target else "cuda"


@pytest.fixture
def compilations(monkeypatch):
    made, original = [], onnxc.compile

    def record(*arguments, **options):
        made.append(original(*arguments, **options))
        return made[-1]

    monkeypatch.setattr(onnxc, "compile", record)
    return made


def build(function, device="cpu", dynamic=None, **options):
    options |= {"target": "host"} if device == "cpu" else {}
    return torch.compile(function, backend="onnxc", dynamic=dynamic, options=options)


def convnet(device):
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(288, 5)).to(device).eval()


def assert_close(result, expected):
    torch.testing.assert_close(result, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("freeze", [False, True])
def test_changed_weights_count(freeze, device, compilations):
    net, x = convnet(device), torch.randn(2, 3, 8, 8, device=device)
    fast = build(net, device, freeze=freeze)
    assert_close(fast(x), net(x))
    assert_close(fast(x * 2), net(x * 2))
    assert (len(compilations[0].inputs) == 1) == freeze
    net[1].running_mean.add_(1)
    assert_close(fast(x), net(x))
    assert len(compilations) == 1 + freeze


def swap_two_rows(data):
    data[[0, 1]] = data[[1, 0]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_frozen_weights_notice_writes_that_pytorch_does_not_count(dtype, device, compilations):
    # Of odd lengths, and one of them larger than a block's share of the checksum.
    net = nn.Sequential(nn.Linear(131, 129), nn.Linear(129, 3)).to(device, dtype)
    x, fast = torch.randn(2, 131).to(device, dtype), build(net, device, freeze=True)
    elsewhere = torch.from_dlpack(net[1].weight.detach())
    writes = [
        lambda: None,
        lambda: net[0].weight.data.neg_(),
        lambda: swap_two_rows(net[0].weight.data),
        lambda: net[1].bias.data[-1].add_(1),
        lambda: elsewhere[2, 128].add_(3),
    ]
    for count, write in enumerate(writes, 1):
        write()
        for _ in range(2):
            torch.testing.assert_close(fast(x), net(x), atol=5e-3, rtol=5e-3)
        assert len(compilations) == count


def test_a_frozen_weight_may_be_a_view_or_made_for_inference(device, compilations):
    with torch.inference_mode():
        net, x = nn.Linear(6, 5, bias=False), torch.randn(2, 6, device=device)
        net.weight = nn.Parameter(torch.randn(6, 7, device=device)[:, 1:6].T)
        fast = build(net, device, freeze=True)
        assert_close(fast(x), net(x))
        net.weight[-1, -1] += 1
        assert_close(fast(x), net(x))
    assert len(compilations) == 2


def test_one_compilation_serves_every_size(device, compilations):
    def attend(x):
        heads = x.view(x.shape[0], x.shape[1], 2, -1).transpose(1, 2)
        mixed = nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return mixed.sum(1) / x.shape[1], x.argmax(-1)

    fast = build(attend, device, dynamic=True)
    for batch, length in [(3, 5), (2, 9), (4, 33)]:
        x = torch.randn(batch, length, 16, device=device)
        assert_close(fast(x), attend(x))
    assert len(compilations) == 1


def test_views_and_unused_inputs_are_taken(device):
    def combine(a, unused, b):
        return a * b + 1

    a, b = torch.randn(6, 4, device=device).T, torch.randn(7, device=device)[1:]
    assert_close(build(combine, device)(a, a, b), combine(a, a, b))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.add_(1) * 2, "in place"),
        (lambda x: (x[1:], x + 1), "view"),
        (lambda x: x + torch.rand_like(x), "random"),
        (lambda x: torch.linalg.eigvalsh(x @ x.T), "onnxc leaves"),
    ],
)
def test_pytorch_keeps_what_would_change_meaning(function, reason):
    x = torch.randn(4, 4)
    ours, theirs = x.clone(), x.clone()
    with pytest.warns(match=reason), torch.random.fork_rng():
        result = build(function)(ours)
    assert_close(result, function(theirs))
    assert_close(ours, theirs)


def test_a_token_past_the_table_is_an_error(device):
    net = nn.Embedding(10, 4).to(device)
    fast = build(net, device)

    def embed(*tokens):
        result = fast(torch.tensor(tokens, device=device)).cpu()
        onnxc.torch.check()
        return result

    with pytest.raises(onnxc.Error, match="the index 10 "):
        embed(3, 10)
    assert_close(embed(3, 9), net.weight[[3, 9]].cpu())


def test_training_still_gets_gradients():
    net = nn.Linear(4, 1)
    with torch.enable_grad(), pytest.warns(match="gradients"):
        build(net)(torch.ones(3, 4)).sum().backward()
    assert_close(net.weight.grad, torch.full((1, 4), 3.0))
