"""Which keys each of the attention operators lets a query see."""

import numpy as np
import onnxc
import pytest
from support import normal, parse, reference


def build(model, target):
    return onnxc.compile(model, target="host" if target else None)


def assert_close(result, wanted):
    tolerance = 3e-3 if result.dtype == np.float16 else 1e-5
    np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=tolerance)


def weights_of(q, k, is_open, bias=0):
    k = np.repeat(k, q.shape[1] // k.shape[1], 1).astype(float)
    scores = np.where(is_open, q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]) + bias, -np.inf)
    total = np.exp(scores).sum(3, keepdims=True)
    return np.exp(scores) / np.where(total == 0, 1, total)


def attend(q, k, v, is_open, bias=0):
    return weights_of(q, k, is_open, bias) @ np.repeat(v, q.shape[1] // v.shape[1], 1)


def operands(queries, keys, dtype="f4"):
    shapes = [(3, 4, queries, 16), (3, 2, keys, 16), (3, 2, keys, 16)]
    return [normal(*shape, seed=seed).astype(dtype) for seed, shape in enumerate(shapes)]


def signature(name):
    return f"{name}[n, 4, s, 16] q, {name}[n, 2, t, 16] k, {name}[n, 2, t, 16] v"


TYPES = pytest.mark.parametrize(("name", "dtype"), [("float", "f4"), ("float16", "f2")])


@TYPES
@pytest.mark.parametrize("causal", [0, 1])
def test_causality_counts_back_from_the_valid_length(causal, name, dtype, target):
    text = f"""g ({signature(name)}, int64[n] valid) => (y) {{
        y = Attention <is_causal = {causal}> (q, k, v, , , , valid) }}"""
    model = build(parse(text, 24), target)
    for queries, valid in [(1, [4, 9, 1]), (3, [9, 2, 0])]:
        q, k, v = operands(queries, 9, dtype)
        end = np.reshape(valid, (3, 1, 1, 1))
        last = end - 1 - causal * np.arange(queries)[::-1, None]
        wanted = attend(q, k, v, np.arange(9) <= last)
        unwritten = np.where(np.arange(9)[:, None] < end, k, np.nan) if dtype == "f4" else k
        assert_close(model(q, unwritten, v, valid), wanted)


@TYPES
@pytest.mark.parametrize("opset", [23, 24])
@pytest.mark.parametrize("flags", [True, False], ids=["bool", "added"])
def test_a_query_that_sees_no_key_gives_zeros(flags, opset, name, dtype, target):
    text = f"""g ({signature(name)}, {"bool" if flags else name}[s, t] mask) => (y) {{
        y = Attention <is_causal = 1> (q, k, v, mask) }}"""
    q, k, v = operands(5, 5, dtype)
    is_open = np.ones((5, 5), bool)
    is_open[1, :2] = is_open[3] = False
    bias = 0 if flags else normal(5, 5).astype(dtype)
    y = build(parse(text, opset), target)(
        q, k, v, is_open if flags else np.where(is_open, bias, -np.inf)
    )
    assert_close(y, attend(q, k, v, np.tril(is_open), bias))
    assert not y[:, :, [1, 3]].any()


def test_a_short_mask_hides_the_rest_and_only_hidden_rows_lose_a_nan(target):
    text = f"""g ({signature("float")}, bool[s, m] mask) => (y, w) {{
        y, , , w = Attention <qk_matmul_output_mode = 3> (q, k, v, mask) }}"""
    q, k, v = operands(3, 6)
    q[0, 0, :2, 0] = np.nan
    mask = np.array([[0, 0, 0, 0], [1, 0, 1, 1], [0, 0, 0, 1]], bool)
    is_open = np.pad(mask, [(0, 0), (0, 2)])
    y, weights = build(parse(text, 24), target)(q, k, v, mask)
    assert np.isnan(y[0, 0, 1]).all()
    assert_close(y, attend(q, k, v, is_open))
    assert_close(weights, weights_of(q, k, is_open))


@pytest.mark.parametrize("has_past", [False, True])
def test_unidirectional_with_unequal_lengths(has_past, target):
    past = ", float[n, 2, p, 8] old_k, float[n, 2, p, 8] old_v" if has_past else ""
    text = f"""g (float[n, s, 16] q, float[n, t, 16] k, float[n, t, 16] v{past}) => (y) {{
        y, all_k, all_v = com.microsoft.MultiHeadAttention <num_heads = 2, unidirectional = 1>
            (q, k, v{", , , , old_k, old_v" if has_past else ""}) }}"""
    model = build(parse(text), target)
    for queries, keys in [(5, 3), (2, 5), (4, 6), (1, 4), (3, 3)]:
        inputs = [normal(2, queries, 16), *(normal(2, keys, 16, seed=seed) for seed in (1, 2))]
        inputs += [normal(2, 2, 3, 8, seed=seed) for seed in (3, 4) if has_past]
        assert_close(model(*inputs), reference(parse(text), inputs)[0])


def test_grouped_query_positions_in_a_first_prompt_and_after_it(target):
    text = """g (float[n, s, 32] q, float[n, s, 16] k, float[n, s, 16] v, float[n, 1, p, 16] old_k,
        float[n, 1, p, 16] old_v, int32[n] lengths, int32 total, int64[n, s] at) => (y, all_k) {
      y, all_k, all_v = com.microsoft.GroupQueryAttention
          <num_heads = 2, kv_num_heads = 1, do_rotary = 1>
          (q, k, v, old_k, old_v, lengths, total, cosines, sines, at) }"""
    source = parse(text, cosines=np.cos(normal(40, 8)), sines=np.sin(normal(40, 8)))
    model = build(source, target)
    for past, at in [(0, [[3, 9, 1, 7], [0, 2, 4, 6]]), (4, [[11], [5]]), (4, [[9, 2, 30]])]:
        batch, fresh = np.shape(at)
        inputs = [normal(batch, fresh, width, seed=s) for s, width in enumerate([32, 16, 16])]
        inputs += [normal(batch, 1, past, 16, seed=seed) for seed in (3, 4)]
        total = np.array(past + fresh, np.int32)
        inputs += [np.full(batch, total - 1), total, np.array(at)]
        for result, wanted in zip(model(*inputs), reference(source, inputs), strict=True):
            assert_close(result, wanted)


@pytest.mark.parametrize("window", [-1, 2])
def test_grouped_queries_do_not_see_a_prompt_s_padding(window, target):
    text = f"""g (float[n, s, 16] q, float[n, s, 16] k, float[n, s, 16] v, int32[n] last) => (y) {{
      y, all_k, all_v = com.microsoft.GroupQueryAttention
          <num_heads = 1, kv_num_heads = 1, local_window_size = {window}>
          (q, k, v, , , last, total) }}"""
    q, k, v = (normal(2, 5, 16, seed=seed) for seed in range(3))
    last, behind = np.int32([4, 1]), np.arange(5)[:, None] - np.arange(5)
    is_open = (behind >= 0) & (behind < window % 99) & (np.arange(5) <= last.reshape(2, 1, 1, 1))
    y = build(parse(text, total=np.array(5, np.int32)), target)(q, k, v, last)
    assert_close(y, attend(q[:, None], k[:, None], v[:, None], is_open)[:, 0])
