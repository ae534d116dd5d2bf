"""What --precision must leave as it is: masks, small and exact constants, and coordinates."""

import numpy as np
import pytest
from support import F16, PATHS, normal, parse, reference, results

LOWEST = np.finfo(np.float32).min


def check(model, inputs, scratch, *flags):
    """Each element is held to its own size, or to a hundredth of the usual one."""
    for got, want in zip(
        results(model, inputs, scratch, *F16, *flags), reference(model, inputs), strict=True
    ):
        if want.dtype.kind == "f":
            usual = np.median(np.abs(want[np.isfinite(want)]))
            np.testing.assert_allclose(got, want, rtol=0.01, atol=0.01 * usual)
        else:
            np.testing.assert_array_equal(got, want)


def test_logits_keep_their_values_beside_a_softmax(target, tmp_path):
    text = """g (float[1, 4] x, bool[1, 4] m) => (p, q, valid, best) {
      p = Softmax (x) best = ArgMax <axis = 1> (x)
      l = Where (m, x, fill) q = Softmax (l) valid = Greater (l, edge)
    }"""
    inputs = [np.float32([[-30000, -17008, -17009, -20000]]), np.array([[1, 0, 1, 0]], bool)]
    check(parse(text, fill=np.float32(-1e9), edge=np.float32(-1e8)), inputs, tmp_path, *target)


MASKS = {
    "selected": "z = Where (m, s, fill)",
    "added": "b = Where (m, zero, fill) z = Add (s, b)",
    "subtracted": "n = Not (m) c = Cast <to = 1> (n) u = Neg (fill) b = Mul (c, u) z = Sub (s, b)",
    "scaled": "w = Where (m, s, fill) z = Mul (w, half)",
}


def attention(mask, fill):
    text = f"""g (float[2, 2, 40, 16] q, float[2, 2, 40, 16] k, float[2, 2, 40, 16] v,
                  bool[2, 1, 1, 40] m) => (y) {{
      t = Transpose <perm = [0, 1, 3, 2]> (k) s = MatMul (q, t) {MASKS[mask]}
      p = Softmax (z) y = MatMul (p, v)
    }}"""
    model = parse(text, fill=np.float32(fill), zero=np.float32(0), half=np.float32(0.5))
    q, k, v = (normal(2, 2, 40, 16, seed=seed, scale=0.5) for seed in range(3))
    return model, [q, k, v + 1, np.arange(40) < np.reshape([25, 0], (2, 1, 1, 1))]


@pytest.mark.parametrize("path", PATHS[:2])
@pytest.mark.parametrize("fill", [-1e4, -1e9, LOWEST])
@pytest.mark.parametrize("mask", MASKS)
def test_a_row_with_every_key_masked(mask, fill, path, target, tmp_path):
    check(*attention(mask, fill), tmp_path, *target, *path)


@pytest.mark.parametrize("path", PATHS[:2])
def test_a_hidden_key_may_hold_anything(path, target, tmp_path):
    model, inputs = attention("selected", -1e9)
    inputs[1][:, :, 30:] = np.nan
    check(model, inputs, tmp_path, *target, *path)


CONSTANTS = {
    "epsilons": ("r = Relu (p) s = Add (r, c) y = Log (s)", np.logspace(-10, -9, 32)),
    "epsilon as a bias": ("s = Add (p, c) t = Abs (s) y = Log (t)", 1e-9),
    "offset": ("s = Add (p, c) t = Relu (s) y = Sub (t, c)", 30000.3),
    "floor": ("s = Max (p, c) y = Log (s)", 1e-10),
    "small scale": ("y = Mul (p, c)", 1e-7),
    "large scale": ("y = Mul (p, c)", np.logspace(6, 7, 32)),
    "fill": ("n = Greater (x, c) l = Where (n, p, c) y = ReduceMin (l, last)", -1e9),
}


@pytest.mark.parametrize("path", PATHS[:2])
@pytest.mark.parametrize("case", CONSTANTS)
def test_a_constant_beyond_the_narrow_range(case, path, target, tmp_path):
    text, constant = CONSTANTS[case]
    x = np.abs(normal(32, 32)) + 1
    x[0], x[1, 3] = 0, -2e9 if case == "fill" else 1
    weights = {
        "w": np.abs(normal(32, 32, seed=1)),
        "c": np.float32(constant),
        "last": np.array([1]),
    }
    source = "a = Max (x, zero) p = MatMul (a, w)"
    model = parse(
        f"g (float[32, 32] x) => (y) {{ {source} {text} }}", **weights, zero=np.float32(0)
    )
    check(model, [x], tmp_path, *target, *path)


@pytest.mark.parametrize("scale", [1e-8, 1e6])
def test_weights_beyond_the_narrow_range(scale, target, tmp_path):
    model = parse("g (float[32, 32] x) => (y) { y = MatMul (x, w) }", w=normal(32, 32, scale=scale))
    check(model, [normal(32, 32, seed=1)], tmp_path, *target)


def test_an_input_is_standardized_with_all_its_digits(target, tmp_path):
    text = """g (float[32, 16] x) => (y, z) {
      z = MatMul (x, w) s = Sub (x, mean) y = MatMul (s, w)
    }"""
    mean = 2000 + normal(16, scale=10)
    model = parse(text, mean=mean, w=np.abs(normal(16, 16, scale=0.1)))
    check(model, [mean + np.abs(normal(32, 16))], tmp_path, *target)


def test_boxes_are_suppressed_apart_from_other_classes(target, tmp_path):
    """torchvision's batched_nms moves each class's boxes far away."""
    text = """g (float[n, 16] x, float[1, 1, n] s, int64[n, 1] class) => (y) {
      b = MatMul (x, w) c = Cast <to = 1> (class) o = Mul (c, far) m = Add (b, o)
      u = Unsqueeze (m, zero) y = NonMaxSuppression (u, s, most, iou)
    }"""
    rng = np.random.default_rng(0)
    corners = np.repeat(rng.integers(0, 400, (20, 2)), 3, 0) + rng.integers(0, 3, (60, 2))
    x = np.pad(np.hstack([corners, corners + 30]), [(0, 0), (0, 12)]).astype(np.float32)
    weights = {"w": np.eye(16, 4, dtype=np.float32), "far": np.float32(7680)}
    model = parse(text, **weights, zero=np.array([0]), most=np.array([60]), iou=np.float32([0.45]))
    scores = (0.5 + rng.permutation(60).reshape(1, 1, 60) / 1e5).astype(np.float32)
    check(model, [x, scores, np.repeat(rng.integers(0, 80, (20, 1)), 3, 0)], tmp_path, *target)


GRIDS = {
    "flow": """f = Conv (x, w) s = Mul (f, step) m = Add (s, base)
               grid = Transpose <perm = [0, 2, 3, 1]> (m)""",
    "affine": "grid = AffineGrid <align_corners = 1> (theta, size)",
}


@pytest.mark.parametrize("grid", GRIDS)
def test_a_sampling_grid_over_a_wide_image(grid, target, tmp_path):
    text = f"""g (float[1, 16, 2, 1920] x, float[1, 2, 3] theta) => (y) {{
      {GRIDS[grid]} y = GridSample <align_corners = 1, padding_mode = "border"> (x, grid)
    }}"""
    base = np.float32(np.meshgrid(np.linspace(-1, 1, 1920), [-1, 1]))[None]
    weights = {"w": normal(2, 16, 1, 1, scale=0.05), "step": np.float32(2 / 1919), "base": base}
    model = parse(text, **weights, size=np.array([1, 16, 2, 1920]))
    theta = np.float32([[[0.9, 0.01, 0.05], [0, 1, 0]]])
    check(model, [normal(1, 16, 2, 1920), theta], tmp_path, *target)


@pytest.mark.parametrize("path", PATHS[:2])
@pytest.mark.parametrize(("taps", "stride"), [(7, 2), (3, 2), (6, 2), (5, 4), (4, 4), (2, 3)])
def test_a_nan_reaches_only_the_windows_that_hold_it(taps, stride, path, target, tmp_path):
    text = f"""g (float[1, 3, h, w] x) => (y) {{
      y = Conv <strides = [{stride}, {stride}], pads = [1, 2, 1, 0]> (x, weight)
    }}"""
    x = np.abs(normal(1, 3, 23, 26))
    x[0, 1, 8, 9] = x[0, 2, 15, 20] = np.nan
    check(parse(text, weight=np.abs(normal(16, 3, taps, taps))), [x], tmp_path, *target, *path)


@pytest.mark.parametrize("scale", [1e-8, 1e-6, 1e5])
@pytest.mark.parametrize(
    "middle",
    [
        "p = MatMul (x, w) s = Mul (p, scale)",
        "p = MatMul (x, scaled) s = Relu (p)",
        "p = MatMul (x, w) t = Div (p, inverse) u = MatMul (t, w) s = Relu (u)",
    ],
    ids=["factor", "weights", "two_layers"],
)
def test_a_scale_between_products_is_not_lost(middle, scale, target, tmp_path):
    text = f"g (float[8, 32] x) => (y) {{ {middle} q = MatMul (s, w) y = Mul (q, inverse) }}"
    w = np.abs(normal(32, 32, scale=0.2))
    constants = {"scale": scale, "inverse": 1 / scale, "w": w, "scaled": w * scale}
    model = parse(text, **{name: np.float32(value) for name, value in constants.items()})
    check(model, [np.abs(normal(8, 32))], tmp_path, *target)


def test_positions_that_a_product_looks_up_keep_their_digits(target, tmp_path):
    text = """g (float[8, 64] x) => (y) {
      h = Hardmax (x) p = MatMul (h, positions) y = Cast <to = 7> (p)
    }"""
    model = parse(text, positions=np.arange(3000, 3064, dtype=np.float32)[:, None])
    check(model, [normal(8, 64)], tmp_path, *target)
