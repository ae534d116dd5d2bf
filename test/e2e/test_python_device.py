"""What the Python package does on a GPU's streams and memory, tried on the stand-in driver too."""

import numpy as np
import onnxc
import pytest
from onnxc import _arrays, _core, triton
from standin import count, on_stand_in
from streams import Stream
from support import normal, parse
from test_dlpack import header_of

# Its first product lies in the arena, which a context has only once it is warm.
GRAM = parse(
    """g (float[n, 300] x) => (y) {
        t = Transpose (x)
        square = MatMul (x, t)
        y = MatMul (square, x) }"""
)
X = normal(4, 300, scale=0.1)


@pytest.fixture(params=["stand-in", pytest.param("gpu", marks=pytest.mark.gpu)])
def on_device(request):
    """Calls a function with whether kernels compute."""
    return lambda f: f(True) if request.param == "gpu" else on_stand_in(f, False)


def capture_on_another_stream(computes):
    model, stream = onnxc.compile(GRAM, disable="all"), Stream()
    x, y = model.to_device(X), model.empty(X.shape, X.dtype)

    class OwnStream(_arrays.Library):
        def stream(self):
            return stream.handle.value

    def record():
        model._run([x], [y], OwnStream(model._model))

    def refuse():
        with pytest.raises(onnxc.Error, match="call it, or `warm`"):
            record()

    stream.capture(refuse)
    model.warm(X.shape)
    graphs = [stream.capture(record), stream.capture(record)]
    # This lets go of every context but the one that the graphs use.
    model.seed(1)
    for graph in graphs:
        stream.launch(graph)
    if computes:
        np.testing.assert_allclose(y.numpy(), X @ X.T @ X, atol=1e-4)


def test_a_capture_takes_over_the_context_that_was_warmed(on_device):
    on_device(capture_on_another_stream)


def allocations_after_warming():
    model = onnxc.compile(GRAM, disable="all")
    x, y = model.to_device(X), model.empty(X.shape, X.dtype)
    model.warm(x=x)
    before = count("Mappings"), count("Allocations")
    model.run({"x": x}, out=[y])
    assert (count("Mappings"), count("Allocations")) == before
    with pytest.raises(onnxc.Error, match="dimension 1 must be 300"):
        model.warm(np.zeros((4, 7)))


def test_a_warm_shape_needs_no_more_memory():
    on_stand_in(allocations_after_warming)


def join_requests(computes):
    model = onnxc.compile(parse("g (float[n, 3] x) => (y) { y = Neg (x) }"))
    parts = [normal(1, 3), normal(2, 3), normal(3, 3)]
    arrays = [_core.Array.of(parts[0]), *(model.to_device(x)._array for x in parts[1:])]
    results = triton.run_on_device(model, [{"x": array} for array in arrays])
    for x, result in zip(parts, results, strict=True):
        values = _arrays.download(model._model, result["y"].copied(model._model, True))
        assert values.shape == x.shape
        if computes:
            np.testing.assert_array_equal(values, -x)


def test_a_batch_is_joined_from_the_cpu_and_the_gpu(on_device):
    on_device(join_requests)


def checksums(computes):
    model, stream = onnxc.compile(GRAM), Stream()
    values = np.random.default_rng(0).integers(256, size=20_000_003, dtype=np.uint8)
    array = model.to_device(values)
    start = header_of(array.__dlpack__(max_version=(1, 0))).data
    checksum = _core.GpuChecksum([(start + 1, len(values) - 1), (start, 0)], 0)

    def take():
        checksum.follow(0)
        checksum.start()
        return checksum.finish()

    seen = [take()]
    assert take() == seen[0]
    for place in 1, 16, len(values) // 2, -1:
        values[place] ^= 1
        model._model.upload(array._array, values)
        seen.append(take())
    assert len(set(seen)) == (5 if computes else 1)

    def beside_a_capture():
        assert not _core.is_idle(0, stream.handle.value)
        checksum.start()
        assert checksum.finish() == seen[-1]

    stream.capture(beside_a_capture)
    assert _core.is_idle(0, stream.handle.value)


def test_a_checksum_sees_each_byte_and_leaves_a_capture_valid(on_device):
    on_device(checksums)
