"""One value, one rounding: all readers of a tensor see the same bits."""

import numpy as np
import pytest
from support import F16, PATHS, normal, parse, results

PRECISIONS = [
    pytest.param(np.float16, [], id="float16"),
    pytest.param(np.float32, F16, id="narrowed"),
    pytest.param(np.float32, ["--precision", "bf16"], id="bf16"),
    pytest.param(np.float32, [], id="float32"),
]


def typed(text, dtype):
    return text.replace("real", "float16" if dtype == np.float16 else "float")


@pytest.mark.parametrize(("dtype", "flags"), PRECISIONS)
@pytest.mark.parametrize("source", ["Mul (x, x)", "MatMul (x, w)"])
def test_indices_agree_with_values(source, dtype, flags, target, tmp_path):
    text = f"""g (real[30, 64] x) => (s, best, place, top, places, wins) {{
      p = {source} s = Div (p, t)
      best = ReduceMax (s, last) place = ArgMax <axis = 1> (s)
      top, places = TopK (s, k) wins = Equal (s, best)
    }}"""
    weights = {"w": normal(64, 64).astype(dtype), "t": dtype(0.7)}
    model = parse(typed(text, dtype), **weights, last=np.array([1]), k=np.array([9]))
    s, best, place, top, places, wins = results(
        model, [normal(30, 64).astype(dtype)], tmp_path, *target, *flags
    )
    order = np.argsort(-s, axis=1, kind="stable")[:, :9]
    np.testing.assert_array_equal(best, s.max(1, keepdims=True))
    np.testing.assert_array_equal(place, order[:, :1])
    np.testing.assert_array_equal(places, order)
    np.testing.assert_array_equal(top, np.take_along_axis(s, order, 1))
    np.testing.assert_array_equal(wins, s == best)


@pytest.mark.parametrize(("dtype", "flags"), PRECISIONS)
def test_a_pool_finds_the_maximum_of_values_that_are_never_stored(dtype, flags, target, tmp_path):
    text = """g (real[1, 2, 8, 6] x) => (v, i) {
      s = Div (x, t) v, i = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (s)
    }"""
    x = (np.random.default_rng(0).permutation(96).reshape(1, 2, 8, 6) + 1).astype(dtype)
    _, i = results(parse(typed(text, dtype), t=dtype(0.7)), [x], tmp_path, *target, *flags)
    np.testing.assert_array_equal(x.ravel()[i], x.reshape(1, 2, 4, 2, 3, 2).max((3, 5)))


def test_unique_tells_apart_what_the_input_does(target, tmp_path):
    x = np.tile(1 + np.arange(50, dtype=np.float32) / 20000, 60)
    (unique,) = results(
        parse("g (float[3000] x) => (y) { y = Unique (x) }"), [x], tmp_path, *target, *F16
    )
    np.testing.assert_array_equal(unique, x[:50])


@pytest.mark.parametrize("length", [100, 70001])
def test_a_product_is_rounded_before_its_maximum_is_subtracted(length, target, tmp_path):
    text = f"g (float[2, {length}] x) => (y) {{ s = Mul (x, scale) y = Softmax (s) }}"
    x = np.full((2, length), np.finfo(np.float32).min)
    (y,) = results(parse(text, scale=np.float32(128**-0.5)), [x], tmp_path, *target)
    np.testing.assert_allclose(y, 1 / length, rtol=1e-5)


@pytest.mark.parametrize("path", PATHS)
def test_a_shift_that_rounds_is_not_merged_with_the_bias(path, target, tmp_path):
    text = """g (float[2, 2] x) => (y) {
      p = MatMul (x, w) s = Add (p, b) t = Add (s, big) y = Sub (t, big)
    }"""
    bias, x = np.float32([0.1, 0.2]), np.float32([[0.45, -1.2], [2.6, 1.35]])
    model = parse(text, w=np.eye(2, dtype=np.float32), b=bias, big=np.float32(1.5 * 2**23))
    (y,) = results(model, [x], tmp_path, *target, *path)
    np.testing.assert_array_equal(y, np.round(x + bias))


@pytest.mark.parametrize("flags", [[], F16], ids=["f32", "f16"])
@pytest.mark.parametrize("source", ["Identity (x)", "MatMul (x, w)"])
def test_a_whole_quotient_is_its_own_floor(source, flags, target, tmp_path):
    """Heads find a peak's row so, from its flat position."""
    text = f"g (float[3, 16] x) => (y) {{ p = {source} q = Div (p, width) y = Floor (q) }}"
    rows = np.arange(48, dtype=np.float32).reshape(3, 16)
    model = parse(text, w=np.eye(16, dtype=np.float32), width=np.float32(41))
    np.testing.assert_array_equal(results(model, [rows * 41], tmp_path, *target, *flags)[0], rows)


def test_a_narrow_result_is_one_value_for_a_user_that_widens_it(target, tmp_path):
    text = """g (float16[16, 8, 5] x) => (y) {
      l = LogSoftmax <axis = 0> (x) m = ReduceMax (l, last) y = Sub (l, m)
    }"""
    x = normal(16, 8, 5).astype(np.float16)
    (y,) = results(parse(text, last=np.int64([-1])), [x], tmp_path, *target)
    np.testing.assert_array_equal(y.max(-1), 0)


def test_a_function_is_as_exact_in_each_kernel_that_computes_it(target, tmp_path):
    """The division makes the first kernel exact, and the second computes the sigmoid again."""
    text = """g (float[512, 3] x, float[512, 3] gate) => (top, is_top, gated) {
      third = Div (x, three) gated = Mul (third, gate) s = Sigmoid (gated)
      top = ReduceMax (s, last) is_top = Equal (s, top)
    }"""
    model = parse(text, three=np.float32(3), last=np.int64([1]))
    _, is_top, _ = results(model, [normal(512, 3), normal(512, 3, seed=1)], tmp_path, *target, *F16)
    assert is_top.any(axis=1).all()


def test_sine_and_cosine_of_every_f16_are_rounded_well(target, tmp_path):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    model = parse("g (float16[65536] x) => (s, c) { s = Sin (x)  c = Cos (x) }")
    for got, wave in zip(results(model, [x], tmp_path, *target), (np.sin, np.cos), strict=True):
        with np.errstate(invalid="ignore"):
            exact = wave(x.astype(np.float64))
        np.testing.assert_allclose(got, exact, rtol=2**-11 * 1.001, atol=2**-25)
