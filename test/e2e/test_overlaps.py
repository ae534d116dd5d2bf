"""An output that shares memory with another tensor is refused, unless --alias joins them."""

from dataclasses import replace

import numpy as np
import onnx
import onnxc
import pytest
from capi import Context, Model, RuntimeFailure
from layers import decode_step
from support import compile_model, normal, parse, reference

INVALID_ARGUMENT = 1
FLIP = "g (float[8, 8] a, float[8, 8] b) => (y, z) { y = Transpose (a) z = Add (a, b) }"
# A random number makes the model a flow of segments.
WITH_FLOW = FLIP.replace("z = Add (a, b)", "r = RandomUniformLike (b) z = Add (a, r)")


def load(model, scratch, *flags):
    onnx.save(model, scratch / "m.onnx")
    return Model(compile_model(scratch / "m.onnx", scratch / "m.bin", *flags))


@pytest.mark.parametrize("text", [FLIP, WITH_FLOW], ids=["plain", "flow"])
def test_an_overlap_is_refused_before_anything_is_written(text, target, tmp_path):
    model = load(parse(text), tmp_path, *target)
    values = normal(4, 64)
    context, memory = Context(model), model.upload(values)

    def run(*starts):
        a, b, y, z = (replace(memory, address=memory.address + 4 * i, shape=(8, 8)) for i in starts)
        context.run([a, b], [y, z])

    for starts, cause in [
        ((0, 64, 0, 192), 'output "y" overlaps input "a"'),
        ((0, 64, 192, 124), 'output "z" overlaps input "b"'),
        ((60, 128, 0, 192), 'output "y" overlaps input "a"'),
        ((0, 0, 128, 188), 'output "z" overlaps output "y"'),
    ]:
        with pytest.raises(RuntimeFailure, match=cause) as refusal:
            run(*starts)
        assert refusal.value.status == INVALID_ARGUMENT
    np.testing.assert_array_equal(memory.read(), values)

    run(0, 4, 68, 132)  # Inputs may overlap, and tensors may touch.
    np.testing.assert_array_equal(memory.read().ravel()[68:132], values[0].reshape(8, 8).T.ravel())


def test_an_empty_tensor_overlaps_nothing(target, tmp_path):
    text = "g (float[n] a, float[4] b) => (y, z) { y = Neg (a) z = Neg (b) }"
    model = load(parse(text), tmp_path, *target)
    b, z = model.upload(normal(4)), model.empty((4,), np.float32)
    Context(model).run([z.start(0), b], [b.start(0), z])
    np.testing.assert_array_equal(z.read(), -normal(4))


def test_an_alias_excuses_only_its_own_pair(target, tmp_path):
    step = decode_step()
    model = load(step, tmp_path, *target, "--alias", "present_*=past_*")
    context, y = Context(model), model.empty((1, 2, 2, 32), np.float32)
    values = normal(1, 2, 8, 32)
    x, cache = normal(1, 256), model.upload(values)
    # Each head's keys take the first half of its rows, and its values the second.
    halves = [cache, replace(cache, address=cache.address + 4 * 32 * 4)]

    def run(length):
        past, present = ([h.corner(1, 2, n, 32) for h in halves] for n in (length, length + 1))
        context.run([model.upload(x), *past], [y, *present])

    run(3)
    expected = reference(step, [x, values[:, :, :3], values[:, :, 4:7]])
    np.testing.assert_allclose(cache.read(), np.concatenate(expected[1:], 2), atol=1e-5)
    with pytest.raises(RuntimeFailure, match=r'output "present_\w+" overlaps'):
        run(4)


def test_python_refuses_an_overlapping_out(target):
    model = onnxc.compile(parse(FLIP), target="host" if target else None)
    a, b, y = (model.to_device(normal(8, 8, seed=seed)) for seed in range(3))
    with pytest.raises(onnxc.Error, match='output "z" overlaps input "b"'):
        model.run({"a": a, "b": b}, out=[y, b])
    with pytest.raises(onnxc.Error, match="overlaps output"):
        model.run({"a": a, "b": b}, out=[y, y])
    np.testing.assert_array_equal(b.numpy(), normal(8, 8, seed=1))
