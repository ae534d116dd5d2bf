"""The Python package."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxc
import onnxc.backend
import pytest
from layers import decode_step
from support import normal, parse, reference

LAYER = parse(
    "g (float[n, 32] x, int64[n] at) => (y, z) { y = MatMul (x, w) z = Gather (y, at) }",
    w=normal(32, 32),
)
INPUTS = [normal(5, 32), np.array([4, 0, 0, 2, 1])]
POSITIVE = parse("g (float[n, 32] x) => (y) { r = Relu (x) y = NonZero (r) }")


def build(model, target, **options):
    return onnxc.compile(model, target="host" if target else None, **options)


def assert_close(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-4, strict=True)


def test_inputs_go_by_position_or_name_in_any_layout(target):
    model, (x, at) = build(LAYER, target), INPUTS
    assert model.inputs[0].shape == ("n", 32)
    assert_close(model(x, at=at), reference(LAYER, INPUTS))
    assert_close(model(at=at.astype(">i4"), x=np.asfortranarray(x, float)), model(x, at))


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        (INPUTS[:1], "inputs are"),
        ([INPUTS[0], np.zeros(5)], '"at" has float64 values'),
        ([normal(5, 31), INPUTS[1]], "dimension 1 must be 32"),
    ],
)
def test_a_wrong_input_raises_with_its_cause(inputs, cause):
    with pytest.raises(onnxc.Error, match=cause):
        onnxc.compile(LAYER, target="host")(*inputs)


def test_the_compiler_s_message_is_the_exception_s():
    with pytest.raises(onnxc.Error, match="unsupported operator: Mystery"):
        onnxc.compile(parse("g (float[2] x) => (y) { y = Mystery (x) }"), target="host")


def test_threads_share_a_model(target):
    model = build(LAYER, target)
    cases = [[normal(n, 32), np.arange(n)[::-1].copy()] for n in range(1, 40)]
    with ThreadPoolExecutor(8) as pool:
        for case, results in zip(cases, pool.map(lambda case: model(*case), cases), strict=True):
            assert_close(results, reference(LAYER, case))


def test_a_cache_grows_in_place_on_the_device(target):
    model = build(decode_step(), target, alias={"present_*": "past_*"})
    caches = [model.empty((1, 2, 6, 32), np.float32) for _ in range(2)]
    y, past = model.empty((1, 2, 2, 32), np.float32), [normal(1, 2, 0, 32)] * 2
    for length in range(6):
        x = normal(1, 256, seed=length)
        keys, values = (cache.narrow(2, length) for cache in caches)
        out = [y, *(cache.narrow(2, length + 1) for cache in caches)]
        model.run({"x": x, "past_key": keys, "past_value": values}, out)
        expected, *past = reference(decode_step(), [x, *past])
        assert_close([y.numpy()], [expected])
    assert_close([cache.numpy() for cache in caches], past)


def test_the_onnx_backend_runs_a_model():
    assert_close(onnxc.backend.run_model(LAYER, INPUTS), reference(LAYER, INPUTS))


def check_library(send, fetch):
    results = onnxc.compile(LAYER)(*map(send, INPUTS))
    assert type(results[0]) is type(send(INPUTS[0]))
    assert_close(map(fetch, results), reference(LAYER, INPUTS))
    found = onnxc.compile(POSITIVE)(send(INPUTS[0]))
    assert_close([fetch(found)], reference(POSITIVE, INPUTS[:1]))


@pytest.mark.gpu
def test_pytorch_tensors_on_a_stream_of_their_own():
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        check_library(lambda x: torch.from_numpy(x).cuda(), lambda x: x.cpu().numpy())


@pytest.mark.gpu
def test_cupy_arrays():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream():
        check_library(cupy.asarray, cupy.asnumpy)


@pytest.mark.gpu
def test_jax_arrays(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    check_library(jax.numpy.asarray, np.asarray)


def test_an_output_has_the_name_of_the_dimensions_that_it_broadcasts():
    model = parse("g (float[n, 4] x, float[n, 1] gain) => (y) { y = Mul (x, gain) }")
    assert onnxc.compile(model, target="host").outputs[0].shape == ("n", 4)
