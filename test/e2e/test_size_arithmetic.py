"""Arithmetic on sizes wraps and rounds as its type does, and stays off the GPU."""

import numpy as np
import onnxc
import pytest
from support import normal, parse, reference

LARGE = [5, 2**24, 2**24 + 1, 2**24 + 3, 2**25 + 2, 2**25 + 6, 50_331_651, 3 * 2**29 + 65]
FLOAT_STEPS = {
    "round trip": "r = Identity (f)",
    "half": "r = Mul (f, half)",
    "sum": "p = Mul (f, three) r = Add (p, half)",
    "third": "r = Div (f, three)",
    "third, up": "p = Div (f, three) r = Ceil (p)",
    "negative": "p = Sub (three, f) q = Div (p, three) u = Floor (q) r = Mul (u, minus)",
    "float64": "p = Cast <to = 11> (h) q = Mul (p, p) u = Cast <to = 1> (q) r = Div (u, big)",
}
NUMBERS = {"half": 0.5, "three": 3, "minus": -1, "big": 2**24}


def hollow(n):
    """A size with no memory behind it."""
    return [np.zeros((n, 0), np.uint8)]


def check(model, input_lists, target):
    compiled = onnxc.compile(model, target="host" if target else None)
    for inputs in input_lists:
        results = compiled.run(dict(zip((p.name for p in compiled.inputs), inputs, strict=True)))
        for result, wanted in zip(results.values(), reference(model, inputs), strict=True):
            np.testing.assert_array_equal(result, wanted, strict=True)
    return compiled


def model_of(steps, use, **weights):
    """`steps` make the int64 `s` of the size `h`."""
    uses = {
        "data": "y = Identity (s)",
        "size": "t = Concat <axis = 0> (s, zero) y = ConstantOfShape (t)",
    }
    text = f"g (uint8[n, 0] x) => (y) {{ h = Shape <end = 1> (x) {steps} {uses[use]} }}"
    return parse(text, zero=np.array([0]), **weights)


@pytest.mark.parametrize("use", ["data", "size"])
@pytest.mark.parametrize("name", FLOAT_STEPS)
def test_float32_rounds_a_size(name, use, target):
    steps = f"f = Cast <to = 1> (h) {FLOAT_STEPS[name]} s = Cast <to = 7> (r)"
    model = model_of(steps, use, **{key: np.float32([x]) for key, x in NUMBERS.items()})
    sizes = LARGE[:-1] if name == "float64" else LARGE
    compiled = check(model, map(hollow, sizes), target)
    assert not compiled._depends_on_data


@pytest.mark.parametrize("use", ["data", "size"])
@pytest.mark.parametrize(
    "steps",
    [
        "q = Mul (i, i) r = Mod (q, k)",
        "q = Mul (i, k) p = Div (q, k) r = Abs (p)",
        "p = Concat <axis = 0> (i, i) q = ReduceProd (p) r = Mod (q, k)",
        "q = Mul (i, i) p = Less (q, k) r = Cast <to = 6> (p)",
    ],
)
def test_int32_wraps_a_size(steps, use, target):
    model = model_of(
        f"i = Cast <to = 6> (h) {steps} s = Cast <to = 7> (r)", use, k=np.int32([1000])
    )
    compiled = onnxc.compile(model, target="host" if target else None)
    for n in (7, 46_341, 70_000, 5_000_000):
        i, k = np.int32([n]), np.int32(1000)
        wanted = (
            np.abs(np.trunc(i * k / k))
            if "Div" in steps
            else i * i < k
            if "Less" in steps
            else i * i % k
        )
        y = compiled(*hollow(n))
        assert (y[0] if use == "data" else len(y)) == wanted[0]


@pytest.mark.parametrize(("code", "dtype"), [(2, "u1"), (5, "i2"), (6, "i4"), (12, "u4")])
def test_a_size_wraps_in_a_narrow_type(code, dtype, target):
    steps = f"i = Cast <to = {code}> (h) q = Sub (i, k) s = Cast <to = 7> (q)"
    model = model_of(steps, "data", k=np.array([9], dtype))
    check(model, map(hollow, [3, 40_000, 2**31 + 20, 2**32 + 5]), target)


def test_int64_wraps_a_size(target):
    model = model_of("q = Mul (h, k) s = Mod (q, k)", "data", k=np.array([6364136223846793005]))
    check(model, map(hollow, [1, 2, 70_000]), target)


@pytest.mark.parametrize(
    "steps",
    [
        "i = Cast <to = 6> (h) p = ReduceProd (i) s = Cast <to = 7> (p)",
        "p = ReduceProd (h) f = Cast <to = 1> (p) q = Div (f, one) s = Cast <to = 7> (q)",
    ],
    ids=["int32", "float32"],
)
def test_the_sizes_of_a_reshape_stay_plain(steps):
    text = f"g (float[a, b] x) => (y) {{ h = Shape (x) {steps} y = Reshape (x, s) }}"
    compiled = check(parse(text, one=np.float32(1)), [[normal(3, 5)]], ["host"])
    assert compiled.outputs[0].shape[0].replace(" ", "") == "a*b"


def test_a_float_range_is_as_long_as_the_tensor_that_it_is_added_to():
    text = """g (float[n] x) => (y, z) { h = Size (x) f = Cast <to = 1> (h)
        r = Range (zero, f, one) y = Add (x, r) z = Sub (r, x) }"""
    model = parse(text, zero=np.float32(0), one=np.float32(1))
    assert check(model, [[normal(1)], [normal(9)]], ["host"]).outputs[0].shape == ("n",)


def test_a_reshape_takes_a_large_size_that_float32_holds():
    text = """g (uint8[n, 0] x) => (y) { h = Shape (x) f = Cast <to = 1> (h) q = Div (f, by)
        s = Cast <to = 7> (q) y = Reshape <allowzero = 1> (x, s) }"""
    check(parse(text, by=np.float32([3, 1])), map(hollow, [9, 3 * 2**24]), ["host"])


@pytest.mark.parametrize("scale", [1.05, 0.7, 1 / 3, 1.5, 2.3, 0.5, 3])
def test_resize_multiplies_a_length_in_float32(scale, target):
    def resize(length):
        text = f"""g (float[{length}] x) => (y) {{
            y = Resize <coordinate_transformation_mode = "asymmetric"> (x, , scales) }}"""
        return parse(text, scales=np.float32([scale]))

    compiled = onnxc.compile(resize("n"), target="host" if target else None)
    for n in [*range(3, 130), 1000, 100_000, 3_000_010]:
        assert len(compiled(np.zeros(n, "f4"))) == int(np.float32(n) * np.float32(scale))
    check(resize(100), [[normal(100)]], target)
