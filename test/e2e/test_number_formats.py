"""Split f32, int8, fp8 and weights of few bits, on tensor cores."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support import (
    F16,
    GENERATED,
    calls,
    check_folder,
    folder_with_reference,
    normal,
    onnxc,
    parse,
    reference,
    results,
)

OTHER_GPUS = [["--target", f"host:{gpu}"] for gpu in ("sm_75", "sm_80", "sm_89")]


def maths(folder):
    listed = json.loads(onnxc("inspect", folder / "model.bin", "--json").stdout)["calls"]
    return [call["math"] for call in listed]


def product(x, w, scratch, *flags):
    text = f"""g (float{list(x.shape)} x, float{list(w.T.shape)} t) => (y) {{
      w = Transpose (t) y = MatMul (x, w) }}"""
    [y] = results(parse(text), [x, w.T.copy()], scratch, *flags, *GENERATED)
    assert maths(scratch) == ["split-f32"]
    return y


def worst_error(y, x, w):
    """Each result's, against the sizes of its own terms."""
    x, w = x.astype(np.float64), w.astype(np.float64)
    return (np.abs(y - x @ w) / (np.abs(x) @ np.abs(w))).max()


SCALES = np.float32(10.0 ** np.linspace(-30, 30, 256))
RANGES = {
    "ordinary": lambda x, w: (x, w),
    "one_sign": lambda x, w: (np.abs(x), np.abs(w)),
    "tiny": lambda x, w: (x * np.float32(1e-37), w * np.float32(1e30)),
    "huge": lambda x, w: (np.sign(x) * np.finfo(np.float32).max, w * np.float32(1e-10)),
    "mixed": lambda x, w: (x * SCALES, w / SCALES[:, None]),
}


@pytest.mark.parametrize("values", RANGES)
def test_split_f32_keeps_its_digits_over_the_whole_range(values, target, tmp_path):
    x, w = RANGES[values](normal(70, 256), normal(256, 48))
    assert worst_error(product(x, w, tmp_path, *target), x, w) < 5e-7


def test_a_long_sum_of_one_sign_does_not_drift(target, tmp_path):
    x, w = np.abs(normal(16, 16384)), np.abs(normal(16384, 16))
    assert worst_error(product(x, w, tmp_path, *target), x, w) < 1e-6


@pytest.mark.parametrize("gpu", [None, "host:sm_80"])
def test_split_f32_keeps_infinities_and_nan_in_their_places(gpu, target, tmp_path):
    x, w = normal(40, 64), normal(64, 32, scale=1e4)
    x[1, 5], x[2, 5], x[3, 9], x[4, 7], x[5, 7] = np.inf, -np.inf, np.nan, np.inf, 0
    w[7, 3], w[5, 4], w[5, 6], w[20, 8] = -np.inf, 0, 2, np.nan
    with np.errstate(invalid="ignore"):
        expected = (x[:, :, None].astype(np.float64) * w).sum(1)
    y = product(x, w, tmp_path, *(["--target", gpu] if gpu else target))
    np.testing.assert_allclose(y, expected, rtol=1e-5, atol=0.1)


def test_f32_layers_use_tensor_cores_with_no_flags(target, tmp_path):
    text = """g (float[2, 3, 24, 24] x) => (y) {
      a = Conv <pads = [1, 1, 1, 1]> (x, u) r = Relu (a) c = Conv <pads = [1, 1, 1, 1]> (r, v)
      y = Attention <is_causal = 1> (c, c, c)
    }"""
    model = parse(text, 23, u=normal(32, 3, 3, 3, scale=0.2), v=normal(16, 32, 3, 3, scale=0.05))
    folder_with_reference(tmp_path, model, [normal(2, 3, 24, 24)])
    check_folder(tmp_path, tmp_path, *target, *GENERATED, tolerance=2e-6)
    assert maths(tmp_path).count("split-f32") == 3


def test_f32_stays_on_ordinary_cores_where_those_are_faster(tmp_path):
    model = parse("g (float[64, 64] x) => (y) { y = MatMul (x, w) }", w=normal(64, 64))
    onnx.save(model, tmp_path / "m.onnx")
    [call] = calls(tmp_path / "m.onnx", tmp_path, "--target", "sm_86", *GENERATED)
    assert call["math"] == "f32"


def test_tf32_factors_are_rounded_and_not_cut_off(target, tmp_path):
    x, w = np.abs(normal(256, 256)), np.abs(normal(256, 128))
    model = parse("g (float[256, 256] x) => (y) { y = MatMul (x, w) }", w=w)
    [y] = results(model, [x], tmp_path, *target, *GENERATED, "--precision", "tf32")
    assert maths(tmp_path) == ["tf32"]
    assert abs((y / (x @ w)).mean() - 1) < 3e-5


def codes(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max + 1, shape).astype(dtype)


def type_name(dtype):
    return np.dtype(dtype).name


@pytest.mark.parametrize("zeros", [(0, 0), (7, 0), (-3, 100)], ids=str)
@pytest.mark.parametrize("types", [(np.uint8, np.int8), (np.int8, np.uint8)], ids=["ui", "iu"])
@pytest.mark.parametrize(
    "op", ["MatMulInteger", "ConvInteger <pads = [1, 0, 1, 2], strides = [1, 2]>"]
)
def test_integer_products_are_exact(op, types, zeros, target, tmp_path):
    is_conv = op.startswith("Conv")
    x = codes(types[0], *((2, 32, 9, 11) if is_conv else (50, 176)))
    w = codes(types[1], *((24, 32, 3, 3) if is_conv else (176, 40)), seed=1)
    zx, zw = (np.int64(zero).astype(dtype) for zero, dtype in zip(zeros, types, strict=True))
    text = f"g ({type_name(x.dtype)}{list(x.shape)} x) => (y) {{ y = {op} (x, w, zx, zw) }}"
    [y] = results(parse(text, w=w, zx=zx, zw=zw), [x], tmp_path, *target)
    floats = f"g (float{list(x.shape)} x) => (y) {{ y = {op.replace('Integer', '')} (x, w) }}"
    [exact] = reference(parse(floats, w=np.float32(w) - zw), [np.float32(x) - zx])
    np.testing.assert_array_equal(y, exact)
    assert "int8" in maths(tmp_path)


def pair(name, source, scale, zero):
    return (
        f"{name}_q = QuantizeLinear ({source}, {scale}, {zero}) "
        f"{name} = DequantizeLinear ({name}_q, {scale}, {zero}) "
    )


def residual_block(zero, rectified_zero, trained=False):
    """Two convolutions with a residual, a pool and a concat, all between pairs."""
    weights = {"s": 0.04, "t": 0.03, "b": normal(32), "ws": 0.002 + np.abs(normal(32)) / 4000}
    weights = {name: np.float32(value) for name, value in weights.items()}
    weights |= {"z": zero, "p": rectified_zero, "wz": np.zeros(32, np.int8)}
    text = pair("x1", "x", "s", "z")
    for seed, name in enumerate("uv"):
        exact = normal(32, 32, 3, 3, scale=0.06, seed=seed)
        if trained:
            weights[f"{name}f"] = exact
            text += f"{name}q = QuantizeLinear <axis = 0> ({name}f, ws, wz) "
        else:
            weights[f"{name}q"] = np.rint(exact / 0.0022).clip(-127, 127).astype(np.int8)
        text += f"{name} = DequantizeLinear <axis = 0> ({name}q, ws, wz) "
    text += f"""a = Conv <pads = [1, 1, 1, 1]> (x1, u, b) r = Relu (a) {pair("r1", "r", "t", "p")}
      c = Conv <pads = [1, 1, 1, 1]> (r1, v) d = Add (c, x1) e = Relu (d)
      {pair("e1", "e", "t", "p")}
      m = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (e1) {pair("m1", "m", "t", "p")}
      j = Concat <axis = 1> (m1, r1) {pair("j1", "j", "t", "p")}
      last = DequantizeLinear (lq, s) y = Conv (j1, last)"""
    weights["lq"] = codes(np.int8, 16, 64, 1, 1)
    return parse(f"g (float[2, 32, 12, 12] x) => (y) {{ {text} }}", 21, **weights)


BLOCKS = {
    "symmetric": lambda: residual_block(np.int8(0), np.uint8(0)),
    "shifted": lambda: residual_block(np.int8(-9), np.int8(-128)),
    "unsigned": lambda: residual_block(np.uint8(128), np.uint8(3)),
    "trained": lambda: residual_block(np.int8(0), np.int8(0), trained=True),
}


@pytest.mark.parametrize("flags", [[], F16], ids=["f32", "f16"])
@pytest.mark.parametrize("block", BLOCKS)
def test_codes_are_what_is_stored_between_layers(block, flags, target, tmp_path):
    folder_with_reference(tmp_path, BLOCKS[block](), [normal(2, 32, 12, 12)])
    check_folder(tmp_path, tmp_path, *target, *flags, tolerance=1e-3)
    assert maths(tmp_path).count("int8") == 3
    kernels = onnxc(
        tmp_path / "model.onnx", "--emit", "kernels", "--target", "sm_90", *flags
    ).stdout
    written = {line for line in kernels.splitlines() if "plan.temporary" in line}
    assert written
    assert not any("f32" in line or "f16" in line for line in written)


def fp8_layer():
    text = f"""g (float[80, 256] x) => (y) {{
      {pair("x1", "x", "s", "z")} q = QuantizeLinear <axis = 1> (exact, ws, wz)
      w = DequantizeLinear <axis = 1> (q, ws, wz) m = MatMul (x1, w) {pair("y", "m", "s", "z")}
    }}"""
    scales = np.float32(1e-3 + np.abs(normal(48)) / 1e4)
    model = parse(text, 21, s=np.float32(2**-7), ws=scales, exact=normal(256, 48, scale=0.06))
    for name, shape in ("z", []), ("wz", [48]):
        zeros = helper.make_tensor(name, TensorProto.FLOAT8E4M3FN, shape, [0] * int(np.prod(shape)))
        model.graph.initializer.append(zeros)
    return model


@pytest.mark.parametrize(("gpu", "math"), [(None, "fp8"), ("sm_89", "fp8"), ("sm_80", "f16")])
def test_fp8_runs_on_tensor_cores_or_else_in_f16(gpu, math, target, tmp_path):
    folder_with_reference(tmp_path, fp8_layer(), [normal(80, 256)])
    flags = ["--target", f"host:{gpu}"] if gpu else target
    check_folder(tmp_path, tmp_path, *flags, tolerance=0.01)
    assert math in maths(tmp_path)


def packed(name, dtype, values):
    flat = (values.reshape(-1) & 15).astype(np.uint8)
    return helper.make_tensor(
        name, dtype, values.shape, (flat[::2] | flat[1::2] << 4).tobytes(), True
    )


def blocked(dtype, has_zeros, is_transposed=False, rows="n"):
    shape = (2, 80) if not is_transposed else (80, 2)
    use = "y = Gemm <transB = 1> (x, w)" if is_transposed else "y = MatMul (x, w)"
    text = f"""g (float[{rows}, 192] x) => (y) {{
      w = DequantizeLinear <axis = {int(is_transposed)}, block_size = 96> (q, s{", z" * has_zeros})
      {use}
    }}"""
    model = parse(text, 21, s=np.float32(0.01 + np.abs(normal(*shape)) / 100))
    tensors = {"q": (80, 192) if is_transposed else (192, 80)} | ({"z": shape} if has_zeros else {})
    for name, size in tensors.items():
        if dtype in (TensorProto.INT4, TensorProto.UINT4):
            tensor = packed(name, dtype, codes(np.uint8, *size))
        else:
            tensor = onnx.numpy_helper.from_array(
                codes(helper.tensor_dtype_to_np_dtype(dtype), *size), name
            )
        model.graph.initializer.append(tensor)
    return model


def n_bits(bits, block):
    blocks = 192 // block
    text = f"""g (float[n, 192] x) => (y) {{
      y = com.microsoft.MatMulNBits <K = 192, N = 80, bits = {bits}, block_size = {block}>
        (x, q, s, z)
    }}"""
    return parse(
        text,
        q=codes(np.uint8, 80, blocks, block * bits // 8),
        s=np.float32(0.01 + np.abs(normal(80 * blocks)) / 100),
        z=codes(np.uint8, 80 * ((blocks * bits + 7) // 8)),
    )


WEIGHTS = {
    "nbits_4": lambda: n_bits(4, 32),
    "nbits_4_short_blocks": lambda: n_bits(4, 16),
    "nbits_8": lambda: n_bits(8, 64),
    "int4": lambda: blocked(TensorProto.INT4, False),
    "uint4_zeros": lambda: blocked(TensorProto.UINT4, True),
    "int4_zeros_transposed": lambda: blocked(TensorProto.INT4, True, is_transposed=True),
    "int8_zeros": lambda: blocked(TensorProto.INT8, True),
}


@pytest.mark.parametrize("weights", WEIGHTS)
def test_weights_are_widened_in_registers_at_every_batch_size(weights, target, tmp_path):
    folder_with_reference(tmp_path, WEIGHTS[weights](), *([normal(n, 192)] for n in (1, 20, 300)))
    flags = [*F16, "--io", "f16", "--dim", "n=1..4096:300"]
    check_folder(tmp_path, tmp_path, *target, *flags, tolerance=0.002)
    assert len(maths(tmp_path)) == 1
    schedule = onnxc(tmp_path / "model.onnx", "--emit", "schedule", "--target", "sm_90", *flags)
    assert "tile.widen" in schedule.stdout


@pytest.mark.parametrize("flags", OTHER_GPUS, ids=lambda flags: flags[1])
def test_other_gpus_run_the_same_files(flags, tmp_path):
    folder_with_reference(tmp_path, BLOCKS["shifted"](), [normal(2, 32, 12, 12)])
    check_folder(tmp_path, tmp_path, *flags, tolerance=1e-3)
    folder_with_reference(tmp_path, WEIGHTS["uint4_zeros"](), [normal(70, 192)])
    check_folder(tmp_path, tmp_path, *flags, *F16, "--dim", "n=70", tolerance=0.002)


@pytest.mark.parametrize("flags", [[], F16], ids=["f32", "f16"])
def test_layers_that_differ_only_in_their_scales_share_their_code(flags, target, tmp_path):
    layers = "".join(
        f"q{i} = QuantizeLinear (x{i}, s{i}, zero) d{i} = DequantizeLinear (q{i}, s{i}, zero) "
        f"p{i} = MatMul (d{i}, w) x{i + 1} = Mul (p{i}, t{i}) "
        for i in range(5)
    )
    text = f"g (float[24, 32] x0) => (x5) {{ w = DequantizeLinear (c, one) {layers} }}"
    # Powers of two keep every sum exact, so that no rounding can differ.
    scales = {f"s{i}": np.float32(2**i * 4) for i in range(5)}
    scales |= {f"t{i}": np.float32(0.5 / 2 ** (i % 3)) for i in range(5)}
    weights = np.int8(normal(32, 32) * 0.8)
    model = parse(text, c=weights, one=np.float32(1), zero=np.int8(0), **scales)
    folder_with_reference(tmp_path, model, [np.round(normal(24, 32) * 20)])
    check_folder(tmp_path, tmp_path, *target, *flags, "--disable", "all")
    code = onnxc(
        tmp_path / "model.onnx", "--emit", "cuda", "--target", "sm_90", *flags, "--disable", "all"
    )
    assert code.stdout.count("ONNXC_KERNEL") <= 3


@pytest.mark.parametrize("scale", [1e-8, 1e3])
def test_weights_beyond_f16_are_widened_to_f32(scale, target, tmp_path):
    text = """g (float[24, 128] x) => (y) {
      y = com.microsoft.MatMulNBits <K = 128, N = 40, bits = 8, block_size = 32> (x, q, s)
    }"""
    scales = np.float32(scale * (1 + np.abs(normal(160))))
    model = parse(text, q=codes(np.uint8, 40, 4, 32), s=scales)
    folder_with_reference(tmp_path, model, [normal(24, 128, scale=1e3 if scale < 1 else 1e-3)])
    check_folder(tmp_path, tmp_path, *target, *F16, tolerance=0.002)


@pytest.mark.parametrize("rows", [1, 24])
@pytest.mark.parametrize(("bits", "terms"), [(4, 128), (4, 112), (8, 128), (8, 112)])
def test_columns_of_tiny_scales_keep_their_digits(bits, terms, rows, target, tmp_path):
    """Each column is judged by itself. The last case has no packed form."""
    scales = np.float32(0.01 * (1 + np.abs(normal(40, 4))) * np.logspace(0, -7, 40)[:, None])
    scales[3] = 0
    header = f"g (float[{rows}, {terms}] x) => (y)"
    if bits == 4:
        node = f"com.microsoft.MatMulNBits <K = {terms}, N = 40, bits = 4, block_size = 32>"
        model = parse(
            f"{header} {{ y = {node} (x, q, s) }}", q=codes(np.uint8, 40, 4, 16), s=scales
        )
    else:
        nodes = "w = DequantizeLinear <axis = 0, block_size = 32> (q, s) y = MatMul (x, w)"
        model = parse(f"{header} {{ {nodes} }}", 21, q=codes(np.int8, terms, 40), s=scales.T)
    x = normal(rows, terms, scale=10)
    [y] = results(model, [x], tmp_path, *target, *F16)
    typical = 10 * np.sqrt(terms) * 2 ** (bits - 2) * scales.max(axis=1)
    assert (np.abs(y - reference(model, [x])[0]) <= 0.004 * typical).all()


@pytest.mark.parametrize("rows", [1, 24])
@pytest.mark.parametrize(
    ("dtype", "bits", "tiny"), [("f4", 4, 2e-8), ("f4", 4, 5e-6), ("f4", 8, 5e-6), ("f2", 4, 2e-7)]
)
def test_tiny_blocks_of_an_ordinary_column_keep_their_digits(
    dtype, bits, tiny, rows, target, tmp_path
):
    """They meet the only inputs that are large."""
    scales = ((1 + np.abs(normal(40, 4))) * [0.002, tiny, 0.002, 0.002]).astype(dtype)
    x = (normal(rows, 4, 32) * np.array([[1e-4], [1e4], [1e-4], [1e-4]])).astype("f2")
    q = codes(np.uint8, 40, 4, 4 * bits)
    text = f"""g ({"float" if dtype == "f4" else "float16"}[{rows}, 128] x) => (y) {{
      y = com.microsoft.MatMulNBits <K = 128, N = 40, bits = {bits}, block_size = 32>
          (x, q, s) }}"""
    inputs = [x.reshape(rows, 128).astype(dtype)]
    [y] = results(parse(text, q=q, s=scales), inputs, tmp_path, *target, *F16)
    whole = q if bits == 8 else np.stack([q & 15, q >> 4], -1).reshape(40, 4, 32)
    weights = (whole - 2.0 ** (bits - 1)) * scales[..., None]
    wanted = np.einsum("rbk,nbk->rn", x.astype("f8"), weights)
    assert np.linalg.norm(y - wanted) <= 1e-3 * np.linalg.norm(wanted)
