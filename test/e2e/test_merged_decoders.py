"""--alias on a decoder whose caches are started in one side of a branch, and grow in the other."""

import re

import numpy as np
import onnx
import onnxc
import pytest
import support
from support import F16, HOST, normal, parse, reference

HALF = {"precision": "f16", "io": "f16"}
CACHES = ["self_k", "self_v", "cross_k", "cross_v"]
DUMMY = "Constant <value = float[0, 2, 1, 32] {}> ()"


def side(is_first, unchanged):
    """As Optimum writes them for an encoder-decoder. `_` marks the names of this side."""

    def heads(name, source):
        return f"""_{name}_m = MatMul ({source}, w_{name}) _{name}_r = Reshape (_{name}_m, split)
          _{name} = Transpose <perm = [0, 2, 1, 3]> (_{name}_r) """

    def attend(result, source, query, keys, values):
        return f"""{heads(query, source)} {result}_t = Transpose <perm = [0, 1, 3, 2]> ({keys})
          {result}_s = MatMul (_{query}, {result}_t) {result}_p = Softmax ({result}_s)
          {result}_a = MatMul ({result}_p, {values})
          {result}_b = Transpose <perm = [0, 2, 1, 3]> ({result}_a)
          {result}_c = Reshape ({result}_b, join) {result} = Add ({result}_c, {source}) """

    text = "_x = Gather (table, tokens) " + heads("self_k", "_x") + heads("self_v", "_x")
    if is_first:
        text += heads("cross_k", "encoded") + heads("cross_v", "encoded")
        read = given = [f"_{name}" for name in CACHES]
    else:
        for name in CACHES:
            made = f"Concat <axis = 2> (past_{name}, _{name})" if "self" in name else unchanged
            text += f"_all_{name} = {made.replace('PAST', f'past_{name}')} "
        given = [f"_all_{name}" for name in CACHES]
        read = [*given[:2], "past_cross_k", "past_cross_v"]
    text += attend("_y", "_x", "q", *read[:2]) + attend("_z", "_y", "r", *read[2:])
    text = f"side () => (_logits, {', '.join(given)}) {{ {text} _logits = MatMul (_z, head) }}"
    return re.sub(r"\b_", "first_" if is_first else "later_", text)


def decoder(unchanged=DUMMY, is_negated=False, seed=0):
    sides = side(False, unchanged), side(True, unchanged)
    pasts = [f"float[n, 2, {'p' if 'self' in c else 'e'}, 32] past_{c}" for c in CACHES]
    text = f"""g (int64[n, s] tokens, float[n, e, 64] encoded, {", ".join(pasts)}, bool[1] cached)
        => (logits, {(presents := ", ".join(f"present_{name}" for name in CACHES))}) {{
      flag = {"Not" if is_negated else "Identity"} (cached)
      logits, {presents} = If (flag)
        <then_branch = {sides[is_negated]}, else_branch = {sides[not is_negated]}> }}"""
    weights = {
        f"w_{name}": normal(64, 64, seed=10 * seed + number, scale=0.08)
        for number, name in enumerate([*CACHES, "q", "r"])
    }
    weights |= {"table": normal(80, 64, seed=seed), "head": normal(64, 80, seed=seed, scale=0.1)}
    return parse(text, split=np.array([0, 0, 2, 32]), join=np.array([0, 0, 64]), **weights)


class Generation:
    """Its caches stay in their buffers, which start as NaN."""

    def __init__(self, model, users):
        self.model, self.dtype = model, model.inputs[1].dtype
        self.encoded = normal(users, 5, 64).astype(self.dtype)
        self.buffers = [
            model.to_device(np.full((users, 2, room, 32), np.nan, self.dtype))
            for room in (9, 9, 5, 5)
        ]

    def caches(self, length):
        return [buffer.narrow(2, length) for buffer in self.buffers[:2]] + self.buffers[2:]

    def step(self, tokens, length, cached):
        inputs = [tokens, self.encoded, *self.caches(length), np.array([cached])]
        named = {port.name: x for port, x in zip(self.model.inputs, inputs, strict=True)}
        out = [None, *self.caches(length + tokens.shape[1])]
        logits = self.model.run(named, out)["logits"].numpy()
        self.model.check()
        return logits


def follow(model, source, users, tolerance=1e-5):
    """A prompt and then steps, against ONNX Runtime, which is fed its own caches."""
    generation, length = Generation(model, users), 0
    pasts = [np.zeros((users, 2, 1, 32), "f4")] * 4
    for fresh in 3, 1, 1, 2, 1:
        tokens = np.random.default_rng(length).integers(0, 80, (users, fresh))
        inputs = [tokens, generation.encoded.astype("f4"), *pasts, np.array([length > 0])]
        wanted, *presents = reference(source, inputs)
        pasts = presents[:2] + (pasts if length else presents)[2:]
        got = generation.step(tokens, length, length > 0)
        length += fresh
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
    for buffer, past in zip(generation.buffers, pasts, strict=True):
        held = buffer.numpy()
        np.testing.assert_allclose(held[:, :, :length], past, rtol=tolerance, atol=tolerance)
        assert np.isnan(held[:, :, length:]).all()


def build(model, target, alias="auto", **options):
    return onnxc.compile(model, target="host" if target else None, alias=alias, **options)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ({}, {}),
        ({"unchanged": "Identity (PAST)", "is_negated": True}, HALF),
        ({}, {"alias": "present_*=past_*", "precision": "f16"}),
    ],
    ids=["dummy", "passed_on", "named"],
)
def test_a_whole_generation(source, options, target):
    model = build(decoder(**source), target, **options)
    assert [port.shared_with for port in model.outputs] == [None, 2, 3, 4, 5]
    for users in 1, 3:
        follow(model, decoder(**source), users, 1e-2 if options else 1e-5)


def test_a_condition_that_disagrees_with_the_caches_is_a_fault(target):
    generation = Generation(build(decoder(), target, dims={"n": 1}), users=1)
    for length, cached, state in (0, True, "false .* are empty"), (2, False, "true .* not empty"):
        with pytest.raises(onnxc.Error, match=f'"cached" must be {state}'):
            generation.step(np.array([[1]]), length, cached)


@pytest.mark.parametrize("precision", [[], F16, [*F16, "--io", "f16"]], ids=str)
def test_a_step_copies_no_cache(precision, tmp_path):
    onnx.save(decoder(), tmp_path / "m.onnx")
    flags = ["--alias", "auto", "--emit", "kernels", *HOST, *precision]
    general, _, *steps = support.onnxc(tmp_path / "m.onnx", *flags).stdout.split("// -----")
    assert len(steps) == (3 if precision else 2)
    # For several queries, tensor cores take a narrowed copy of a cache that is kept in f32.
    for program in steps if precision == F16 else [general, *steps]:
        assert sorted(re.findall(r"plan\.output (\d)", program)) == ["0", "1", "2"]
        temporaries = re.findall(r"plan\.temporary .*-> <write \w+, (.*)>", program)
        assert temporaries
        assert not re.search(r"\b[pe]\b", " ".join(temporaries))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dims": {"p": 4}}, 'length of "past_self_k" is fixed'),
        ({"dims": {"p": "1..8"}}, "rules out p.*=0"),
        ({"alias": "present_cross_*=past_cross_*"}, "a cache that grows"),
    ],
)
def test_what_the_shapes_cannot_choose_is_refused(options, cause):
    with pytest.raises(onnxc.Error, match=cause):
        build(decoder(), HOST, **options)


@pytest.mark.parametrize(
    ("node", "cause"), [("Neg (x)", "neither side"), ("Concat <axis = 0> (x, x)", "both sides")]
)
def test_a_branch_that_is_not_about_the_caches_is_refused(node, cause):
    model = parse(f"""g (float[n] x, bool c) => (y) {{ y = If (c)
      <then_branch = a () => (u) {{ u = {node} }},
      else_branch = b () => (v) {{ v = {node} }}> }}""")
    with pytest.raises(onnxc.Error, match=rf"{cause}(.|\n)*--bind c="):
        build(model, HOST, "y=x")


def test_without_an_embedding_an_output_checks_the_condition(target):
    model = parse("""g (float[s, 4] x, float[p, 4] past, bool c) => (y, all) { y, all = If (c) <
      then_branch = a () => (u, k) { k = Concat <axis = 0> (past, x) u = ReduceSum (k) },
      else_branch = b () => (v, m) { m = Identity (x) v = ReduceMax (x) }> }""")
    model, x = build(model, target), normal(2, 4)
    cache = model.empty((6, 4), np.float32)

    def step(length, cached):
        inputs = {"x": x, "past": cache.narrow(0, length), "c": np.array(cached)}
        y = model.run(inputs, [None, cache.narrow(0, length + 2)])["y"].numpy()
        model.check()
        return y

    assert step(0, False) == x.max()
    np.testing.assert_allclose(step(2, True), 2 * x.sum(), rtol=1e-5)
    with pytest.raises(onnxc.Error, match="must be true"):
        step(4, False)


def test_a_refit_reaches_both_sides_and_every_step(target, tmp_path):
    for seed in 0, 1:
        onnx.save(decoder(seed=seed), tmp_path / f"{seed}.onnx")
        flags = ["--alias", "auto", "--precision", "f16", *target]
        support.onnxc(f"{seed}.onnx", "-o", f"{seed}.bin", *flags, cwd=tmp_path)
    assert "in a step" in support.onnxc("inspect", "0.bin", cwd=tmp_path).stdout
    support.onnxc("refit", "0.bin", "1.onnx", "-o", "new.bin", cwd=tmp_path)
    loaded = onnxc.load(tmp_path / "0.bin")
    follow(loaded, decoder(), 1, 1e-2)
    loaded.refit(tmp_path / "1.onnx")
    for users in 1, 3:
        for model in loaded, onnxc.load(tmp_path / "new.bin"):
            follow(model, decoder(seed=1), users, 1e-2)
