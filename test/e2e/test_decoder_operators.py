"""The operators of language models from ONNX Runtime's GenAI builder: caches and experts."""

import json
import math
import re

import numpy as np
import onnx
import pytest
from contrib import check, codes, softmax
from support import HOST, compile_model, normal, onnxc, parse, reference, results, write_folder

TABLES = {"cosines": np.cos(normal(40, 8)), "sines": np.sin(normal(40, 8))}


def grouped(attributes, more="", cache="float", width=16, **weights):
    text = f"""g (float[n, s, 64] q, float[n, s, 32] k, float[n, s, 32] v,
        {cache}[n, 2, p, {width}] old_k, {cache}[n, 2, p, {width}] old_v, int32[n] last,
        int32 total) => (y, all_k, all_v) {{
      y, all_k, all_v = com.microsoft.GroupQueryAttention
          <num_heads = 4, kv_num_heads = 2, do_rotary = 1, {attributes}>
          (q, k, v, old_k, old_v, last, total, cosines, sines{more}) }}"""
    return parse(text, **TABLES, **weights)


def rules(binary):
    return [call["rule"] for call in json.loads(onnxc("inspect", binary, "--json").stdout)["calls"]]


def step(fresh, past, batch=1):
    new = [normal(batch, fresh, width, seed=seed) for seed, width in enumerate([64, 32, 32])]
    caches = [normal(batch, 2, past, 16, seed=seed) for seed in (3, 4)]
    return [*new, *caches, np.full(batch, past + fresh - 1, "i4"), np.array(past + fresh, "i4")]


@pytest.mark.parametrize(
    ("attributes", "more"), [("smooth_softmax = 1", ""), ("local_window_size = 3", ", , , sinks")]
)
def test_a_score_without_a_value(attributes, more, target, tmp_path):
    model = grouped(attributes, more, sinks=normal(4))
    check(model, [step(5, 0, batch=2), step(1, 6, batch=2)], tmp_path, target)


def test_a_sliding_cache_holds_the_latest_positions(target, tmp_path):
    def held(cache):
        """Of 5 places. With a window of 3, it drops 3 positions at a time."""
        kept = cache[:, :, 3 * math.ceil(max(cache.shape[2] - 5, 0) / 3) :]
        return np.pad(kept, [(0, 0), (0, 0), (0, 5 - kept.shape[2]), (0, 0)])

    steps, outputs = [], []
    for fresh, past in [(7, 0), (1, 2), (1, 8), (1, 9), (3, 4)]:
        inputs = step(fresh, past)
        y, *caches = reference(grouped("local_window_size = 3"), inputs)
        steps.append([*inputs[:3], *map(held, inputs[3:5]), *inputs[5:]])
        outputs.append([y, *map(held, caches)])
    model = grouped("local_window_size = 3, sliding_window_cache = 1")
    check(model, steps, tmp_path, target, like=lambda *_: outputs.pop(0))


def paged(attributes="", more="", cache="float", **weights):
    text = f"""g (float[t, 64] q, float[t, 32] k, float[t, 32] v, {cache}[b, 4, 2, 16] old_k,
        {cache}[b, 4, 2, 16] old_v, int32[m] starts, int32[n] past, int32[n, w] table)
        => (y, all_k, all_v) {{
      y, all_k, all_v = com.microsoft.PagedAttention
          <num_heads = 4, kv_num_heads = 2, do_rotary = 1{attributes}>
          (q, k, v, old_k, old_v, starts, past, table, cosines, sines{more}) }}"""
    return parse(text, **TABLES, **weights)


def pages():
    """A prompt, a step, an idle sequence and a later chunk. What is not in use is NaN."""
    starts, past = np.int32([0, 5, 6, 6, 9]), np.int32([0, 4, 1, 6])
    table = np.int32([[7, 2, -1], [0, 5, -1], [8, -1, -1], [3, 6, 1]])
    caches = np.full((2, 9, 4, 2, 16), np.nan, "f4")
    for row, length in zip(table, past, strict=True):
        at = np.arange(length)
        caches[:, row[at // 4], at % 4] = normal(2, length, 2, 16)
    new = [normal(9, width, seed=seed) for seed, width in enumerate([64, 32, 32])]
    return [*new, *caches, starts, past, table]


def one_by_one(model):
    """PagedAttention's results, from this GroupQueryAttention on each sequence."""

    def wanted(q, k, v, old_k, old_v, starts, past, table):
        y, caches = np.empty_like(q), [old_k.copy(), old_v.copy()]
        for first, end, length, row in zip(starts, starts[1:], past, table, strict=False):
            at = np.arange(length + end - first)
            slots = row[at // 4], at % 4
            inputs = [x[None, first:end] for x in (q, k, v)]
            inputs += [cache[slots][None, :length].swapaxes(1, 2) for cache in caches]
            if end > first:
                last = np.int32([len(at) - 1])
                y[first:end], *grown = reference(model, [*inputs, last, np.array(len(at), "i4")])
                for cache, own in zip(caches, grown, strict=True):
                    cache[slots] = own[0].swapaxes(0, 1)
        return [y, *caches]

    return wanted


@pytest.mark.parametrize("options", ["scale = 0.3", "local_window_size = 3, softcap = 2.0"])
def test_paged_attention_with_mixed_prompts_and_steps(options, target, tmp_path):
    like = one_by_one(grouped(options, ", , , sinks", sinks=normal(4)))
    check(
        paged(", " + options, ", , sinks", sinks=normal(4)), [pages()], tmp_path, target, like=like
    )


@pytest.mark.parametrize("options", ["scale = 0.3", "local_window_size = 3"])
@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_flash_attention_reads_the_pages_in_place(options, precision, target, tmp_path):
    flags, like = [*target, "--precision", precision], one_by_one(grouped(options))
    tolerance = 1e-2 if precision == "f16" else None
    check(paged(", " + options), [pages()], tmp_path, flags, like=like, tolerance=tolerance)
    assert {"attention", "tensor-attention"} & set(rules(tmp_path / "model.bin"))


@pytest.mark.parametrize(
    ("number", "at", "value", "message"),
    [
        (7, (1, 0), 9, "the block 9 must be one of the 9 in its cache"),
        (6, 1, -1, "the length -1 in its past_seqlens is negative"),
        (5, 0, 1, "must rise from 0 to its 9 tokens"),
        (5, 2, 3, "must rise from 0 to its 9 tokens"),
        (5, 4, 10, "must rise from 0 to its 9 tokens"),
    ],
)
def test_a_place_outside_the_pages_is_an_error(number, at, value, message, target, tmp_path):
    inputs = pages()
    inputs[number][at] = value
    write_folder(tmp_path, paged(), [(inputs, [])])
    binary = compile_model(tmp_path / "model.onnx", tmp_path / "m.bin", *target)
    error = onnxc(
        "run", binary, tmp_path / "test_data_set_0", "-o", tmp_path / "y", status=1
    ).stderr
    assert message in error


def test_a_cache_of_codes_acts_as_one_of_their_values(target, tmp_path):
    scales = abs(normal(2, 1, 16)) / 50 + 0.02
    kinds = 'k_quant_type = "PER_CHANNEL", v_quant_type = "PER_CHANNEL"'
    model = paged(", " + kinds, ", , , , , scales, scales", "int8", scales=scales)
    for node in model.graph.node:
        next(a for a in node.attribute if a.name == "do_rotary").i = 0
    plain = grouped("scale = 0.25")
    next(a for a in plain.graph.node[0].attribute if a.name == "do_rotary").i = 0
    steps = scales[:, 0]

    def encoded(x):
        return np.nan_to_num(x.reshape(-1, 2, 16) / steps).round().astype("i1")

    def wanted(q, k, v, old_k, old_v, *places):
        k, v = ((encoded(x) * steps).reshape(x.shape) for x in (k, v))
        y, *caches = one_by_one(plain)(q, k, v, old_k * steps, old_v * steps, *places)
        return [y, *(encoded(x).reshape(x.shape) for x in caches)]

    inputs = pages()
    inputs[1:3] = [x.clip(-2, 2) for x in inputs[1:3]]
    inputs[3:5] = [codes(9, 4, 2, 16, dtype="i1", seed=seed) for seed in (0, 1)]
    check(model, [inputs], tmp_path, target, like=wanted)


def experts(op, attributes, operands, hidden=32, count=6, **weights):
    text = f"""g (float[t, {hidden}] x, float[t, {count}] scores) => (y) {{
      y = com.microsoft.{op} <k = 2, {attributes}> (x, scores, {operands}) }}"""
    return parse(text, **weights)


ROUTED = [[normal(tokens, 32), normal(tokens, 6)] for tokens in (7, 1)]
SWIGLU = 'activation_type = "swiglu", swiglu_fusion = 1, activation_alpha = 1.7'
SWIGLU += ", activation_beta = 1.0, swiglu_limit = 2.0, normalize_routing_weights = 1"


@pytest.mark.parametrize(("attributes", "rows"), [('activation_type = "gelu"', 16), (SWIGLU, 32)])
def test_a_mixture_of_experts(attributes, rows, target, tmp_path):
    weights = {"up": normal(6, rows, 32, scale=0.3), "a": normal(6, rows)}
    weights |= {"down": normal(6, 32, 16), "b": normal(6, 32, seed=1)}
    check(experts("MoE", attributes, "up, a, down, b", **weights), ROUTED, tmp_path, target)


def test_experts_with_a_third_layer_and_a_sparse_mixer(target, tmp_path):
    up, down, third = normal(6, 16, 32), normal(6, 32, 16), normal(6, 16, 32, seed=1)

    def wanted(x, scores):
        y = np.zeros_like(x)
        for token, row in enumerate(scores.copy()):
            for _ in range(2):
                best = row.argmax()
                is_near = row[best] - row <= 0.02 * np.maximum(abs(scores[token]), row[best])
                gate = up[best] @ x[token]
                hidden = gate / (1 + np.exp(-gate)) * (third[best] @ x[token])
                y[token] += softmax(np.where(is_near, row, -np.inf))[best] * down[best] @ hidden
                row[best] = -np.inf
        return [y]

    attributes = 'activation_type = "silu", use_sparse_mixer = 1'
    model = experts("MoE", attributes, "up, , down, , third", up=up, down=down, third=third)
    check(model, [[normal(7, 32), normal(7, 6, scale=0.1) + 5]], tmp_path, target, like=wanted)


@pytest.mark.parametrize(("bits", "blocks"), [(4, ()), (8, ()), (4, (2,))])
def test_quantized_experts(bits, blocks, target, tmp_path):
    weights = {"up": codes(6, 64, 4 * bits), "s": normal(6, 64, *blocks, scale=0.5**bits)}
    weights |= {"down": codes(6, 32, 4 * bits), "t": normal(6, 32, *blocks, scale=0.5**bits)}
    attributes, operands = f"{SWIGLU}, expert_weight_bits = {bits}", "up, s, a, down, t"
    if blocks:
        attributes, operands = attributes + ", block_size = 16", operands + ", , , , , y0, y1"
        weights |= {"y0": codes(6, 64, 1), "y1": codes(6, 32, 1)}
    model = experts("QMoE", attributes, operands, a=normal(6, 64), **weights)
    check(model, ROUTED, tmp_path, target)


@pytest.mark.parametrize("op", ["MoE", "QMoE"])
@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_tokens_are_sorted_into_tiles_of_one_expert(op, precision, target, tmp_path):
    if op == "MoE":
        weights = {"up": normal(6, 128, 64, scale=0.1), "down": normal(6, 64, 64, scale=0.1)}
        model = experts(op, SWIGLU, "up, , down", 64, **weights)
    else:
        weights = {"up": codes(6, 128, 32), "s": normal(6, 128, 2, scale=0.02)}
        weights |= {"down": codes(6, 64, 32), "t": normal(6, 64, 2, scale=0.02)}
        model = experts(op, SWIGLU + ", block_size = 32", "up, s, , down, t", 64, **weights)
    # Scores are far apart, so that f16 routes as f32 does. In the last, two experts get all.
    ranks = np.random.default_rng(0).permuted(np.tile(np.arange(6, dtype="f4"), (150, 1)), axis=1)
    scores = [ranks[:1], ranks[:20], ranks, ranks[[0] * 150]]
    flags = [*target, "--precision", precision]
    inputs = [[normal(len(each), 64), each] for each in scores]
    check(model, inputs, tmp_path, flags, tolerance=2e-2 if precision == "f16" else None)
    assert rules(tmp_path / "model.bin").count("tensor-matmul") == 4


@pytest.mark.parametrize("tokens", [1, 40])
@pytest.mark.parametrize(
    ("op", "dtype", "first", "second", "size"),
    [
        ("QMoE", "f4", [1e-9, 1e-9], 0.02, 1.0),
        ("QMoE", "f4", [0.02, 2e-8], 0.02, [1e-4, 1e4]),
        ("QMoE", "f4", [2e4, 2e4], 0.02, 1e-2),
        ("QMoE", "f2", [0.02, 2e-8], 0.02, [1e-4, 1e4]),
        ("QMoE", "f2", [2e4, 2e4], 1e-6, 1e-2),
        ("MoE", "f4", [1e-9, 1e-9], 0.02, 1.0),
    ],
)
def test_experts_whose_weights_f16_cannot_hold(
    op, dtype, first, second, size, tokens, target, tmp_path
):
    """`first` and `size` are for each half of the input's channels."""
    packed = {"up": codes(3, 64, 32), "down": codes(3, 64, 32, seed=1)}
    spread = 1 + np.abs(normal(3, 64, 2))
    scales = {"s": np.float32(spread * first), "t": np.float32(spread * second)}
    up, down = (
        (np.stack([q & 15, q >> 4], -1).reshape(3, 64, 64) - 8.0) * scale.repeat(32, -1)
        for q, scale in zip(packed.values(), scales.values(), strict=True)
    )
    if op == "MoE":
        operands, weights = "up, , down", {"up": np.float32(up), "down": np.float32(down)}
    else:
        operands, weights = "up, s, , down, t", packed | scales
    element = {"f4": "float", "f2": "float16"}[dtype]
    text = f"""g ({element}[{tokens}, 64] x, {element}[{tokens}, 3] scores) => (y) {{
      y = com.microsoft.{op} <k = 1, activation_type = "silu", normalize_routing_weights = 1>
          (x, scores, {operands}) }}"""
    x = (normal(tokens, 64) * np.resize(size, 2).repeat(32)).astype("f2")
    chosen = np.arange(tokens) % 3
    inputs = [x.astype(dtype), np.eye(3, dtype=dtype)[chosen]]
    flags = [*target, "--precision", "f16"] if dtype == "f4" else target
    [y] = results(parse(text, **weights), inputs, tmp_path, *flags)
    hidden = np.einsum("tnk,tk->tn", up[chosen], x)
    wanted = np.einsum("tnk,tk->tn", down[chosen], hidden * (1 + np.tanh(hidden / 2)) / 2)
    assert np.linalg.norm(y - wanted) <= 2e-3 * np.linalg.norm(wanted)


@pytest.mark.parametrize(("count", "tokens"), [(300, 100), (40, 1100), (3, 17000)])
def test_routing_of_many_experts_or_many_tokens(count, tokens, target, tmp_path):
    weights = {"up": normal(count, 8, 4), "down": normal(count, 4, 4)}
    model = experts("MoE", SWIGLU, "up, , down", 4, count, **weights)
    inputs = [[normal(tokens, 4), normal(tokens, count)]]
    check(model, inputs, tmp_path, [*target, "--dim", f"t={tokens}"])


def test_routing_by_constant_scores(tmp_path):
    weights = {"up": normal(6, 8, 4), "down": normal(6, 4, 4), "scores": normal(150, 6)}
    text = f"""g (float[150, 4] x) => (y) {{
      y = com.microsoft.MoE <k = 2, {SWIGLU}> (x, scores, up, , down) }}"""
    check(parse(text, **weights), [[normal(150, 4)]], tmp_path, HOST)
    assert "routine" not in rules(tmp_path / "model.bin")


def test_routing_is_three_kernels_in_a_chain(tmp_path):
    weights = {"up": normal(64, 128, 64), "down": normal(64, 64, 64)}
    onnx.save(experts("MoE", SWIGLU, "up, , down", 64, 64, **weights), path := tmp_path / "m.onnx")
    calls = onnxc(path, "--target", "sm_90", "--dim", "t=32768", "--emit", "calls").stdout
    kernels = re.findall(r"kernel ([a-z]+)_.* on stream 0:", calls)
    assert kernels == ["sort", "reduce", "group", "map", "matmul", "matmul", "reduce"]


def test_spare_tiles_are_skipped(target, tmp_path):
    weights = {"up": normal(6, 1024, 256, scale=0.05), "down": normal(6, 256, 512, scale=0.05)}
    model = experts("MoE", SWIGLU, "up, , down", 256, **weights)
    ranks = np.random.default_rng(0).permuted(np.tile(np.arange(6, dtype="f4"), (300, 1)), axis=1)
    flags = ["--precision", "f16", "--dim", "t=300"]
    onnx.save(model, path := tmp_path / "m.onnx")
    kernels = onnxc(path, *flags, "--target", "sm_90", "--emit", "kernels").stdout
    assert len(re.findall(r'store .* if "\$i0 < \$s\d"', kernels)) == 3
    # The smallest tiles, so that persistent blocks take several each.
    tiling = "tma-matmul rows=128 columns=64 depth=64 stages=3 groups=1 persistent=1"
    schedule = onnxc(path, *flags, *target, "--emit", "schedule").stdout
    (tmp_path / "schedule").write_text(
        re.sub(
            r"tensorize (tma-)?matmul .*",
            f"tensorize {tiling} multicast=1 split=1 window=0 swapped=0",
            schedule,
        )
    )
    inputs = [[normal(300, 256), each] for each in (ranks, ranks[[0] * 300])]
    flags += [*target, "--schedule", tmp_path / "schedule"]
    check(model, inputs, tmp_path, flags, tolerance=2e-2)


@pytest.mark.parametrize("tokens", [1, 32])
def test_experts_weights_are_neither_copied_nor_widened(tokens, tmp_path):
    weights = {"up": codes(8, 2048, 1024), "s": normal(8, 2048, 64)}
    weights |= {"down": codes(8, 2048, 512), "t": normal(8, 2048, 32)}
    model = experts("QMoE", SWIGLU + ", block_size = 32", "up, s, , down, t", 2048, 8, **weights)
    onnx.save(model, tmp_path / "m.onnx")
    binary = compile_model(tmp_path / "m.onnx", tmp_path / "m.bin", *HOST, "--dim", f"t={tokens}")
    facts = json.loads(onnxc("inspect", binary, "--json").stdout)
    given = sum(x.nbytes for x in weights.values())
    assert facts["weight_bytes"] < 1.1 * given
    assert facts["arena_bytes"] < 0.2 * given
