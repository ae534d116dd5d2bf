"""Arrays come and go as the DLPack protocol says."""

import ctypes as c
import gc

import numpy as np
import onnxc
import pytest
from onnxc import _arrays
from standin import on_stand_in
from streams import Stream
from support import normal, parse

NEGATE = parse("g (float[n, 4] x) => (y) { y = Neg (x) }")
X = normal(3, 4)
CPU, IS_COPIED = (1, 0), 2


@pytest.fixture
def model(target):
    return onnxc.compile(NEGATE, target="host" if target else None)


@pytest.fixture(scope="module")
def on_host():
    return onnxc.compile(NEGATE, target="host")


class Header(c.Structure):
    """The start of a DLManagedTensorVersioned."""

    _fields_ = (
        ("version", c.c_uint32 * 2),
        ("private", c.c_void_p * 2),
        ("flags", c.c_uint64),
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
    )


def header_of(capsule):
    prototype = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)
    address = prototype(("PyCapsule_GetPointer", c.pythonapi))(capsule, b"dltensor_versioned")
    return Header.from_buffer_copy(Header.from_address(address))


class Foreign:
    """Another library's tensor, which keeps what it was asked."""

    def __init__(self, array):
        self.array, self.asked = array, None

    def __dlpack__(self, **keywords):
        self.asked = keywords
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldForeign(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


def test_a_capsule_has_the_version_that_was_asked_for(model):
    array = model.to_device(X)
    for old in (None, (0, 8)):
        assert '"dltensor"' in repr(array.__dlpack__(max_version=old))
    for new in [(1, 0), (7, 0)]:
        assert header_of(array.__dlpack__(max_version=new)).version[0] == 1


def test_only_a_copy_has_other_memory_and_says_so(model):
    array = model.to_device(X)
    capsules = [array.__dlpack__(max_version=(1, 0), copy=copy) for copy in (None, False, True)]
    default, shared, copied = map(header_of, capsules)
    assert default.data == shared.data != copied.data
    assert (default.flags, shared.flags, copied.flags) == (0, 0, IS_COPIED)
    assert tuple(copied.device) == array.__dlpack_device__()


@pytest.mark.parametrize("part", [(0, 3), (0, 2), (1, 3), (1, 0)])
def test_a_copy_on_the_cpu_is_its_taker_s_own(part, model):
    array = model.to_device(X)
    taken = np.from_dlpack(array.narrow(*part), device="cpu", copy=True)
    np.testing.assert_array_equal(taken, X.take(range(part[1]), part[0]))
    taken[...] = 0
    np.testing.assert_array_equal(array.numpy(), X)


def test_shared_memory_outlives_its_array(on_host):
    array = on_host.to_device(X)
    taken = np.from_dlpack(array, copy=False)
    taken[0] = 5
    assert (array.numpy()[0] == 5).all()
    del array
    gc.collect()
    np.testing.assert_array_equal(taken[1:], X[1:])


def test_a_device_that_it_cannot_give_is_refused(model):
    array = model.to_device(X)
    array.__dlpack__(dl_device=array.__dlpack_device__(), copy=False)
    for device in [(2, 77), (10, 0)]:
        with pytest.raises(BufferError, match="device"):
            array.__dlpack__(dl_device=device)


@pytest.mark.gpu
def test_only_a_copy_reaches_the_cpu():
    array = onnxc.compile(NEGATE).to_device(X)
    np.testing.assert_array_equal(np.from_dlpack(array, device="cpu"), X)
    with pytest.raises(BufferError, match="copy"):
        array.__dlpack__(dl_device=CPU, copy=False)


@pytest.mark.parametrize("kind", [Foreign, OldForeign])
def test_tensors_of_any_version_are_used_in_place(kind, model):
    x, y = kind(model.to_device(X)), kind(model.empty(X.shape, X.dtype))
    model.run({"x": x}, [y])
    np.testing.assert_array_equal(y.array.numpy(), -X)
    if kind is Foreign:
        assert x.asked["max_version"] >= (1, 0)
        assert x.asked["stream"] == (None if x.__dlpack_device__() == CPU else 1)
        assert y.asked["copy"] is False


def test_a_read_only_tensor_is_an_input_but_no_output(on_host):
    fixed = np.from_dlpack(on_host.to_device(X))
    fixed.flags.writeable = False
    np.testing.assert_array_equal(on_host(Foreign(fixed)).numpy(), -X)
    with pytest.raises(onnxc.Error, match="read-only"):
        on_host.run({"x": on_host.to_device(X)}, [Foreign(fixed)])
    np.testing.assert_array_equal(fixed, X)


def order_streams():
    model, writer, reader = onnxc.compile(NEGATE), Stream().handle.value, Stream().handle.value
    take_wait = c.CFUNCTYPE(c.c_bool, c.c_size_t, c.c_size_t)(
        ("standInTakeWait", c.CDLL("libcuda.so.1"))
    )

    class OnWriter(_arrays.Library):
        def stream(self):
            return writer

    _arrays.LIBRARIES[__name__] = OnWriter
    x, y, z = (model.to_device(X) for _ in range(3))
    model.run({"x": Foreign(x)}, [y])
    assert take_wait(writer, 0)
    for wait, stream in [
        (y.numpy, 0),
        (lambda: y.narrow(0, 2).__dlpack__(stream=reader), reader),
        (lambda: y.__dlpack__(stream=1), 1),
        (lambda: y.__dlpack__(dl_device=CPU), 0),
        (y.__dlpack__, 0),
        (lambda: model(y), 0),
    ]:
        assert not take_wait(stream, writer)
        wait()
        assert take_wait(stream, writer)
    y.__dlpack__(stream=-1)
    assert not take_wait(0, writer)

    # What a stream reads may be read by others, and is written only after it.
    model._libraries[onnxc.DeviceArray] = OnWriter(model._model)
    model(z)
    model._libraries.clear()
    z.numpy()
    assert not take_wait(0, writer)
    model.run({"x": x}, [z])
    assert take_wait(0, writer)

    np.testing.assert_array_equal(np.from_dlpack(x, device="cpu"), X)
    with pytest.raises(BufferError, match="copy"):
        x.__dlpack__(dl_device=CPU, copy=False)


def test_each_user_is_ordered_after_the_stream_that_wrote():
    on_stand_in(order_streams)


@pytest.mark.gpu
@pytest.mark.parametrize("reader", ["numpy", "copy", "another stream", "a run"])
def test_readers_wait_for_the_stream_that_writes(reader):
    torch = pytest.importorskip("torch")
    model, x = onnxc.compile(NEGATE), torch.from_numpy(X).cuda()
    y, z, writer = model.to_device(0 * X), model.to_device(0 * X), torch.cuda.Stream()
    model.run({"x": y}, [z])
    torch.cuda.synchronize()
    with torch.cuda.stream(writer):
        model(x)  # Making a context may wait for the GPU.
        torch.cuda._sleep(500_000_000)
        model.run({"x": x}, [y])
    if reader == "another stream":
        with torch.cuda.stream(torch.cuda.Stream()):
            seen = torch.from_dlpack(y).cpu().numpy()
    elif reader == "a run":
        seen = -model.run({"x": y}, [z])["y"].numpy()
    else:
        seen = y.numpy() if reader == "numpy" else np.from_dlpack(y, device="cpu")
    np.testing.assert_array_equal(seen, -X)
