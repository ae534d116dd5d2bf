"""RMSNorms whose squares the product after them sums."""

import numpy as np
import onnx
import pytest
from support import (
    GENERATED,
    HOST,
    calls,
    check_folder,
    compile_model,
    folder_with_reference,
    normal,
    onnxc,
    parse,
    reference,
    results,
)

FLAGS = ["--precision", "f16", "--io", "f16", *GENERATED]
FEW = ["--dim", "b=1..8:2", "--dim", "s=0..400:9"]
WIDTH = 72
NORMS = {
    "op": "n = SimplifiedLayerNormalization (h, gain)",
    "reciprocal": """p = Pow (h, two) v = ReduceMean (p, last) e = Add (v, tiny) d = Sqrt (e)
        i = Reciprocal (d) z = Mul (h, i) n = Mul (gain, z)""",
    "no_gain": "d = ReduceL2 (h, last) e = Max (d, tiny) n = Div (h, e)",
    "quotient": """p = Mul (h, h) v = ReduceMean (p, last) e = Add (v, tiny) d = Sqrt (e)
        z = Div (h, d) n = Mul (z, gain)""",
}
ENDS = {
    "layer": "a = MatMul (n, up) y = Add (a, bias)",
    "gated": "a = MatMul (n, up) b = MatMul (n, gate) t = Sigmoid (b) y = Mul (a, t)",
    "residual": "a = MatMul (n, up) t = Relu (a) b = MatMul (t, down) y = Add (b, h)",
}


def block(norm=NORMS["op"], end=ENDS["layer"], shape="2, 15", seed=0, **changed):
    text = f"""g (float[{shape}, {WIDTH}] x, float[{shape}, {WIDTH}] r) => (y) {{
      f = MatMul (x, first) h = Add (f, r) {norm} {end}
    }}"""
    sizes = {"first": (WIDTH, WIDTH), "up": (WIDTH, 104), "gate": (WIDTH, 104)}
    sizes |= {"down": (104, WIDTH), "gain": (WIDTH,), "shift": (WIDTH,), "bias": (104,)}
    weights = {
        name: normal(*size, seed=10 * seed + i, scale=0.12) + np.float32(name == "gain")
        for i, (name, size) in enumerate(sizes.items())
    }
    weights |= {"last": np.array([-1]), "two": np.float32(2), "tiny": np.float32(1e-5)} | changed
    return parse(text, **{name: value for name, value in weights.items() if name in text})


def inputs(*rows):
    return [normal(*rows, WIDTH), normal(*rows, WIDTH, seed=1) + np.float32(0.7)]


def rules(folder, *flags):
    return [call["rule"] for call in calls(folder / "model.onnx", folder, *flags)]


@pytest.mark.parametrize("end", ENDS)
@pytest.mark.parametrize("norm", NORMS)
def test_a_norm_between_products_needs_no_call(norm, end, target, tmp_path):
    folder_with_reference(tmp_path, block(NORMS[norm], ENDS[end]), inputs(2, 15))
    check_folder(tmp_path, tmp_path, *target, *FLAGS, tolerance=0.002)
    assert set(rules(tmp_path, *HOST, *FLAGS)) == {"tensor-matmul"}


@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_the_rows_may_be_any_number(precision, target, tmp_path):
    model = block(end=ENDS["residual"], shape="b, s")
    folder_with_reference(tmp_path, model, *(inputs(*n) for n in [(1, 1), (2, 0), (3, 301)]))
    flags = ["--precision", precision, "--io", precision, *GENERATED, *FEW]
    check_folder(
        tmp_path, tmp_path, *target, *flags, tolerance=0.002 if precision == "f16" else 0.02
    )
    assert set(rules(tmp_path, *HOST, *flags)) == {"tensor-matmul"}


@pytest.mark.parametrize("gpu", ["sm_75", "sm_80", "sm_86", "sm_120"])
def test_other_gpus_sum_the_squares_too(gpu, tmp_path):
    folder_with_reference(tmp_path, block(end=ENDS["residual"]), inputs(2, 15))
    check_folder(tmp_path, tmp_path, "--target", f"host:{gpu}", *FLAGS, tolerance=0.002)
    assert set(rules(tmp_path, "--target", gpu, *FLAGS)) == {"tensor-matmul"}


def with_residual(model, rows, target, scratch):
    """Ours and the right results, where the norm's input is `rows`, as f16 has them."""
    given = [np.zeros_like(rows, np.float16), rows.astype(np.float16)]
    (ours,) = results(model, given, scratch, *target, *FLAGS)
    return ours, reference(model, [each.astype(np.float32) for each in given])[0]


@pytest.mark.parametrize("norm", [NORMS["op"], "n = LayerNormalization (h, gain)"])
def test_a_large_mean_costs_no_digits(norm, target, tmp_path):
    """ONNX Runtime's LayerNorm takes its variance in one pass, and so is no judge here."""
    rows = (normal(32, WIDTH) + 1000).astype(np.float16).astype(np.float64)
    gain, up = normal(WIDTH) + np.float32(4), normal(WIDTH, 104, scale=0.1)
    model = block(norm, "y = MatMul (n, up)", shape=32, gain=gain, up=up)
    ours, _ = with_residual(model, rows, target, tmp_path)
    if norm != NORMS["op"]:
        rows -= rows.mean(1, keepdims=True)
    right = rows / np.sqrt((rows**2).mean(1, keepdims=True) + 1e-5) * gain @ up
    assert np.linalg.norm(ours - right) / np.linalg.norm(right) < 1e-3


def test_rows_that_are_zero_huge_or_not_finite_keep_their_results(target, tmp_path):
    rows = normal(32, WIDTH)
    rows[:4] *= np.float32([[0], [15000], [1e-4], [1e-2]])
    rows[4, 7], rows[5, 70] = np.nan, np.inf
    ours, right = with_residual(block(shape=32), rows, target, tmp_path)
    assert np.isnan(ours[4:6]).all()
    np.testing.assert_allclose(ours, right, atol=5e-3)


def test_small_gains_leave_small_weights_their_digits(target, tmp_path):
    up = normal(WIDTH, 104, scale=3e-4)
    up[:, 0] *= 1000
    gain = (normal(WIDTH, scale=0.1) + 1) * np.float32(0.02)
    end = "a = MatMul (n, up) t = Sin (a) y = Mul (t, large)"
    model = block(end=end, shape=32, up=up, gain=gain, large=np.float32(100))
    ours, right = (y[:, 1:] for y in with_residual(model, normal(32, WIDTH), target, tmp_path))
    assert np.linalg.norm(ours - right) / np.linalg.norm(right) < 1e-3


@pytest.mark.parametrize(
    ("changed", "end"),
    [
        ({"gain": np.arange(WIDTH, dtype=np.float32) / WIDTH}, ENDS["layer"]),
        ({}, "a = MatMul (n, up) t = Transpose <perm = [0, 2, 1]> (n) y = MatMul (t, a)"),
        ({}, "a = MatMul (n, up) b = MatMul (a, down) y = Add (b, n)"),
        ({}, "a = MatMul (n, up) b = MatMul (x, up) y = Add (a, b)"),
    ],
    ids=["zero_gain", "stored_anyway", "residual", "shared_weight"],
)
def test_a_norm_that_cannot_move_keeps_its_kernel(changed, end, tmp_path):
    folder_with_reference(tmp_path, block(end=end, **changed), inputs(2, 15))
    check_folder(tmp_path, tmp_path, *HOST, *FLAGS, tolerance=0.002)
    assert "row-reduction" in rules(tmp_path, *HOST, *FLAGS)


def test_a_refit_folds_the_new_weights_alike(tmp_path):
    for seed in 0, 1:
        onnx.save(block(end=ENDS["residual"], seed=seed), tmp_path / f"{seed}.onnx")
        compile_model(tmp_path / f"{seed}.onnx", tmp_path / f"{seed}.bin", *HOST, *FLAGS)
    onnxc("refit", tmp_path / "0.bin", tmp_path / "1.onnx", "-o", tmp_path / "refitted.bin")
    np.savez(tmp_path / "inputs.npz", *(each.astype(np.float16) for each in inputs(2, 15)))
    for name in "1", "refitted":
        onnxc("run", tmp_path / f"{name}.bin", tmp_path / "inputs.npz", "-o", tmp_path / name)
    fresh, refitted = (np.load(tmp_path / name / "output_0.npy") for name in ("1", "refitted"))
    np.testing.assert_array_equal(refitted, fresh)
