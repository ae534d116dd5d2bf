"""Norms whose statistics the product after them takes."""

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
    "layer": "n = LayerNormalization (h, gain, shift)",
    "no_shift": "n = LayerNormalization (h, gain)",
    "rms": "n = SimplifiedLayerNormalization (h, gain)",
    "spelled": """m = ReduceMean (h, last) c = Sub (h, m) p = Pow (c, two) v = ReduceMean (p, last)
        e = Add (v, tiny) d = Sqrt (e) z = Div (c, d) s = Mul (z, gain) n = Add (s, shift)""",
    "spelled_rms": """p = Pow (h, two) v = ReduceMean (p, last) e = Add (v, tiny) d = Sqrt (e)
        i = Reciprocal (d) z = Mul (h, i) n = Mul (gain, z)""",
}
ENDS = {
    "layer": "a = MatMul (n, up) y = Add (a, bias)",
    "gated": "a = MatMul (n, up) b = MatMul (n, gate) t = Sigmoid (b) y = Mul (a, t)",
    "before_a_residual": "a = MatMul (n, up) t = Relu (a) b = MatMul (t, down) y = Add (b, h)",
    "as_a_residual": "a = MatMul (n, up) t = Relu (a) b = MatMul (t, down) y = Add (b, n)",
}


def block(norm=NORMS["layer"], end=ENDS["layer"], shape="2, 15", seed=0, **changed):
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
    model = block(end=ENDS["as_a_residual"], shape="b, s")
    folder_with_reference(tmp_path, model, *(inputs(*n) for n in [(1, 1), (2, 0), (3, 301)]))
    flags = ["--precision", precision, "--io", precision, *GENERATED, *FEW]
    check_folder(
        tmp_path, tmp_path, *target, *flags, tolerance=0.002 if precision == "f16" else 0.02
    )
    assert set(rules(tmp_path, *HOST, *flags)) == {"tensor-matmul"}


@pytest.mark.parametrize("gpu", ["sm_75", "sm_80", "sm_86", "sm_120"])
def test_other_gpus_take_the_statistics_too(gpu, tmp_path):
    folder_with_reference(tmp_path, block(end=ENDS["as_a_residual"]), inputs(2, 15))
    check_folder(tmp_path, tmp_path, "--target", f"host:{gpu}", *FLAGS, tolerance=0.002)
    assert set(rules(tmp_path, "--target", gpu, *FLAGS)) == {"tensor-matmul"}


def with_residual(rows, target, scratch):
    """Ours and the right results, where the norm's input is `rows`, as f16 has them."""
    model = block("n = LayerNormalization <epsilon = 1e-12> (h, gain, shift)", shape=len(rows))
    given = [np.zeros_like(rows, np.float16), rows.astype(np.float16)]
    (ours,) = results(model, given, scratch, *target, *FLAGS)
    return ours, reference(model, [each.astype(np.float32) for each in given])[0]


@pytest.mark.parametrize("mean", [0, 3, 30, 300])
def test_a_large_mean_costs_less_than_rounding_the_input_did(mean, target, tmp_path):
    ours, right = with_residual(normal(32, WIDTH) + np.float32(mean), target, tmp_path)
    assert np.linalg.norm(ours - right) / np.linalg.norm(right) < 6e-4 + mean * 2**-14


def test_rows_that_are_constant_huge_or_not_finite_keep_their_results(target, tmp_path):
    rows = normal(32, WIDTH)
    rows[:4] = np.float32([[0], [1], [-0.3], [60000]])
    rows[4] *= 15000
    rows[5] *= 1e-4
    rows[6, 7], rows[7, 70] = np.nan, np.inf
    ours, right = with_residual(rows, target, tmp_path)
    assert np.isnan(ours[6:8]).all()
    np.testing.assert_allclose(ours[:4], [right[0]] * 4, atol=1e-3)
    kept = [4, 5, *range(8, 32)]
    np.testing.assert_allclose(ours[kept], right[kept], atol=5e-3)


@pytest.mark.parametrize(
    ("changed", "end"),
    [
        ({"gain": np.arange(WIDTH, dtype=np.float32) / WIDTH}, ENDS["layer"]),
        ({}, "a = MatMul (n, up) t = Transpose <perm = [0, 2, 1]> (n) y = MatMul (t, a)"),
        ({}, "a = MatMul (n, up) b = MatMul (x, up) y = Add (a, b)"),
    ],
    ids=["zero_gain", "stored_anyway", "shared_weight"],
)
def test_a_norm_that_cannot_move_keeps_its_kernel(changed, end, tmp_path):
    folder_with_reference(tmp_path, block(end=end, **changed), inputs(2, 15))
    check_folder(tmp_path, tmp_path, *HOST, *FLAGS, tolerance=0.002)
    assert "row-reduction" in rules(tmp_path, *HOST, *FLAGS)


def test_a_refit_folds_the_new_weights_alike(tmp_path):
    for seed in 0, 1:
        onnx.save(block(end=ENDS["as_a_residual"], seed=seed), tmp_path / f"{seed}.onnx")
        compile_model(tmp_path / f"{seed}.onnx", tmp_path / f"{seed}.bin", *HOST, *FLAGS)
    onnxc("refit", tmp_path / "0.bin", tmp_path / "1.onnx", "-o", tmp_path / "refitted.bin")
    np.savez(tmp_path / "inputs.npz", *(each.astype(np.float16) for each in inputs(2, 15)))
    for name in "1", "refitted":
        onnxc("run", tmp_path / f"{name}.bin", tmp_path / "inputs.npz", "-o", tmp_path / name)
    fresh, refitted = (np.load(tmp_path / name / "output_0.npy") for name in ("1", "refitted"))
    np.testing.assert_array_equal(refitted, fresh)
