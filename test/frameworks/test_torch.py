"""torch.compile with onnxc as its backend."""

import gc
import weakref
from functools import partial

import onnxc
import onnxc.torch
import pytest
import torch
from onnxc import _cache, _frozen
from torch import nn

pytestmark = pytest.mark.filterwarnings("error:onnxc leaves")


@pytest.fixture(autouse=True)
def fresh(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXC_CACHE_DIR", str(tmp_path / "cache"))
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


@pytest.mark.parametrize("has_exchange", [True, False])
def test_frozen_weights_notice_another_view_of_their_bytes(has_exchange, device, monkeypatch):
    net, x = nn.Linear(4, 4).to(device), torch.randn(2, 4, device=device)
    if not has_exchange:
        monkeypatch.setattr(onnxc._core, "Exchange", lambda *_: None)
    fast = build(net, device, freeze=True)
    for data in net.weight.data, net.weight.data.T, net.weight.data + 1:
        net.weight.data = data
        for _ in range(4):
            assert_close(fast(x), net(x))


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


def test_a_compile_is_kept_on_disk(device, compilations, tmp_path):
    def call(net, **options):
        torch.compiler.reset()
        assert_close(build(net, device, freeze=True, **options)(x), net(x))
        return len(compilations)

    net, x = nn.Sequential(nn.Linear(4, 3), nn.LeakyReLU(0.1)).to(device), torch.randn(2, 4)
    x = x.to(device)
    assert [call(net), call(net)] == [1, 1]
    assert (tmp_path / "cache").stat().st_mode & 0o077 == 0
    (file,) = (tmp_path / "cache").iterdir()
    file.write_bytes(file.read_bytes()[:100])
    assert [call(net), call(net)] == [2, 2]
    net[1].negative_slope = 0.2
    assert call(net) == 3
    net[0].bias.data[0] += 1
    assert [call(net), call(net, disable="all"), call(net, cache=False)] == [4, 5, 6]


def test_the_cache_is_bounded_and_may_be_unusable(tmp_path, monkeypatch):
    monkeypatch.setattr(_cache, "MAX_BYTES", 1)
    x = torch.randn(3)
    for function in lambda x: x + 1, lambda x: x * 2:
        build(function)(x)
    assert len(list((tmp_path / "cache").iterdir())) == 1
    (tmp_path / "file").touch()
    with pytest.warns(match="cannot keep compiled graphs"):
        assert_close(build(lambda x: x - 1, cache=tmp_path / "file")(x), x - 1)


def test_a_function_whose_code_the_graph_does_not_show_is_not_cached():
    x = torch.randn(3)
    for factor in 2, 3:
        torch.compiler.reset()
        opaque = torch.compiler.allow_in_graph(lambda x, by=factor: x * by)
        assert_close(build(lambda x, f=opaque: f(x) + 1)(x), x * factor + 1)


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
def test_a_mode_freezes(mode, device, compilations):
    options = {"target": "host"} if device == "cpu" else {"tune_budget": 1}
    net, x = nn.Linear(4, 3).to(device), torch.randn(2, 4, device=device)
    fast = torch.compile(net, backend=partial(onnxc.torch.backend, options=options), mode=mode)
    assert_close(fast(x), net(x))
    assert len(compilations[0].inputs) == 1
    with pytest.raises(Exception, match="there is no mode 'fastest'"):
        torch.compile(lambda x: x + 1, backend=onnxc.torch.backend, mode="fastest")(x)


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("called_under", [torch.no_grad, torch.inference_mode])
def test_a_model_may_be_made_for_inference(freeze, called_under, device):
    with torch.inference_mode():
        net, x = convnet(device), torch.randn(2, 3, 8, 8, device=device)
    with called_under():
        assert_close(build(net, device, freeze=freeze)(x), net(x))


@pytest.mark.parametrize("is_enabled", [False, True])
def test_a_grad_mode_that_a_graph_sets_outlasts_it(is_enabled):
    def switch(x):
        y = x + 1
        torch.set_grad_enabled(is_enabled)
        return y * 2

    fast, x = build(switch), torch.randn(3)
    for _ in range(2):
        with torch.set_grad_enabled(not is_enabled):
            assert_close(fast(x), (x + 1) * 2)
            assert torch.is_grad_enabled() == is_enabled


def test_modules_that_share_a_graph_are_each_frozen_once(device, compilations):
    nets = [nn.Sequential(nn.Linear(4, 3)).to(device) for _ in range(2)]
    fast, x = build(lambda net, x: net(x), device, freeze=True), torch.randn(2, 4, device=device)
    for net in [*nets, *nets, *[nets[0]] * 5, nets[1]]:
        assert_close(fast(net, x), net(x))
    assert len(compilations) == 2
    model = weakref.ref(compilations.pop())
    del nets[1], net
    gc.collect()
    assert model() is None


@pytest.fixture
def starts(monkeypatch):
    """For each run of a frozen graph, whether it began before the graph was called."""
    early, is_called = [], []
    start, call = _frozen.Frozen.start, onnxc.torch.Compiled.run

    def record_start(self, *arguments):
        early.append(not is_called)
        return start(self, *arguments)

    def record_call(self, arguments):
        is_called.append(True)
        try:
            return call(self, arguments)
        finally:
            is_called.pop()

    monkeypatch.setattr(_frozen.Frozen, "start", record_start)
    monkeypatch.setattr(onnxc.torch.Compiled, "run", record_call)
    return early


def test_a_run_that_starts_before_the_guards_counts_only_if_they_hold(device, starts):
    def settle():
        for seed in range(8):
            # Copying the result waits, so that the next call finds the GPU idle.
            x = torch.full((2, 4), seed - 4.0).to(device)
            expected = net(x).cpu()
            assert_close(fast(x).cpu(), expected)
        assert starts[-1]
        return x

    net = nn.Sequential(nn.Linear(4, 3), nn.LeakyReLU(0.1)).to(device)
    fast = build(net, device, dynamic=False, freeze=True)
    x = -settle()
    net[0].weight.data.neg_()
    expected = net(x).cpu()
    assert_close(fast(x).cpu(), expected)
    settle()
    net[1].negative_slope = 0.5
    expected = net(x).cpu()
    assert_close(fast(x).cpu(), expected)
    assert_close(fast(x[:1]), net(x[:1]))


def test_the_fault_of_a_run_started_in_vain_is_nobody_s(device, starts):
    small, large = nn.Embedding(4, 3).to(device), nn.Embedding(9, 3).to(device)
    fast = build(lambda table, at: table(at), device, freeze=True)
    for table, token in [(large, 8), *[(small, 3)] * 5, (large, 8), (small, 2), (small, 1)]:
        assert_close(
            fast(table, torch.tensor([token]).to(device)).cpu()[0], table.weight.cpu()[token]
        )
        onnxc.torch.check()
    assert any(starts)


@pytest.mark.gpu
@pytest.mark.parametrize("freeze", [False, True])
def test_a_call_is_captured_on_the_graph_s_own_stream(freeze):
    net, x = convnet("cuda"), torch.randn(2, 3, 8, 8, device="cuda")
    fast, graph = build(net, "cuda", freeze=freeze), torch.cuda.CUDAGraph()
    for _ in range(5):
        fast(x)
    with torch.cuda.graph(graph):
        y = fast(x)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_close(y, net(x))
        assert_close(fast(x + 1), net(x + 1))


def test_training_still_gets_gradients():
    net = nn.Linear(4, 1)
    with torch.enable_grad(), pytest.warns(match="gradients"):
        build(net)(torch.ones(3, 4)).sum().backward()
    assert_close(net.weight.grad, torch.full((1, 4), 3.0))
