"""The judge of the random graphs must fail wrong results, and pass every right one."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from differential import Case, NoReferenceError
from differential.bounds import Bounded
from differential.case import as_array
from differential.judge import difference
from differential.precision import Precision
from differential.reference import Reference
from random_graphs.trials import VARIANTS, Trial
from support import normal, parse, reference

PRECISIONS = [None, "tf32", "f16", "bf16"]
f32 = np.float32


def judge(text, inputs, precision="f16", **weights):
    """Says what is wrong with a result for the model's last output."""
    precision = Precision.named(precision)
    wanted = Reference(parse(text, **weights), precision).outputs(inputs)[-1]
    return lambda result: difference(np.asarray(result, wanted.dtype), wanted, precision)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_softmax_that_is_a_fifth_off_fails(precision):
    x = normal(4, 1000)
    right = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    fault = judge("g (float[4, 1000] x) => (y) { y = Softmax (x) }", [x], precision)
    assert fault(right) is None
    assert fault(right * 1.2)
    right[2, 5] *= 0.8
    assert "1 of 4000 wrong: at [2, 5]" in fault(right)


def test_a_small_element_is_judged_by_its_own_size():
    fault = judge("g (float[2] x) => (y) { y = Exp (x) }", [f32([5, -40])], None)
    assert fault(np.exp([5, -40])) is None
    assert fault(np.exp([5, -40.001]))


def test_a_difference_that_cancels_keeps_its_operands_error():
    text = "g (float[2] x, float[2] z) => (y) { a = Tanh (x) b = Tanh (z) y = Sub (a, b) }"
    fault = judge(text, [f32([1, 1e-3]), f32([1.0001, 1.0001e-3])])
    assert fault([4e-4, 0]) is None
    assert fault([0, 4e-4])


@pytest.mark.parametrize("wrong", [[0, np.inf, 1], [np.nan, 6e4, 1], [np.nan, np.inf, np.nan]])
def test_each_nan_and_infinity_must_be_in_its_place(wrong):
    fault = judge("g (float[3] x) => (y) { y = Relu (x) }", [f32([np.nan, np.inf, 1])])
    assert fault([np.nan, np.inf, 1]) is None
    assert fault(wrong)


def test_the_type_and_the_shape_count():
    model = parse("g (float[2] x) => (y) { y = Neg (x) }")
    (wanted,) = Reference(model, Precision()).outputs([f32([1, 1])])
    assert "float64" in difference(-np.ones(2), wanted, Precision())
    assert "(1,)" in difference(-np.ones(1, f32), wanted, Precision())


def test_a_comparison_may_go_either_way_only_within_rounding():
    text = "g (float[3] x) => (y) { c = Greater (x, t) y = Where (c, x, t2) }"
    fault = judge(text, [f32([0.30001, 0.31, 0.29])], t=f32(0.3), t2=f32(5))
    assert fault([0.3, 0.31, 5]) is fault([5, 0.31, 5]) is None
    assert fault([0.3, 5, 5])
    assert fault([0.3, 0.31, 0.29])


NEAR_TIE = f32([0.9, 0.1, 0.90001, 0.5])


@pytest.mark.parametrize(
    ("indices", "broken"),
    [
        ([2, 0, 3], None),
        ([0, 2, 3], None),
        ([0, 0, 3], "repeats an index"),
        ([2, 4, 3], "has an index out of range"),
        ([2, 0, 1], "has 1 indices of other values"),
    ],
)
def test_top_k_may_swap_only_near_ties(indices, broken):
    fault = judge("g (float[4] x) => (i) { v, i = TopK (x, k) }", [NEAR_TIE], k=np.array([3]))
    assert fault(indices) == broken


def test_the_first_of_exact_ties_wins():
    fault = judge(
        "g (float[3] x) => (i) { r = Relu (x) i = ArgMax <axis = 0> (r) }", [-f32([3, 1, 2])]
    )
    assert fault([0]) is None
    assert fault([1])


def test_something_equals_its_own_maximum():
    text = "g (float[4] x) => (e) { m = ReduceMax (x, a) e = Equal (x, m) }"
    fault = judge(text, [NEAR_TIE], a=np.array([0]))
    assert fault([0, 0, 1, 0]) is fault([1, 0, 1, 0]) is None
    assert "nothing equals" in fault([0, 0, 0, 0])
    assert fault([0, 0, 1, 1])


def test_the_element_at_the_best_index_is_the_maximum():
    text = """g (float[4] x) => (e) { m = ReduceMax (x, a) i = ArgMax <axis = 0> (x)
        v = GatherElements (x, i) e = Equal (v, m) }"""
    fault = judge(text, [NEAR_TIE], a=np.array([0]))
    assert fault([True]) is None
    assert fault([False])


def test_a_maximum_less_itself_is_exactly_zero():
    text = "g (float[2] x) => (y) { m = ReduceMax (x, a) y = Sub (x, m) }"
    fault = judge(text, [f32([0.9, 0.1])], None, a=np.array([0]))
    assert fault([0, -0.8]) is None
    assert fault([1e-8, -0.8])


def test_a_pools_index_is_in_its_window_and_of_its_maximum():
    text = "g (float[1, 1, 4] x) => (i) { v, i = MaxPool <kernel_shape = [3]> (x) }"
    fault = judge(text, [NEAR_TIE.reshape(1, 1, 4)])
    assert fault([[[0, 2]]]) is fault([[[2, 2]]]) is None
    assert "outside its window" in fault([[[0, 0]]])
    assert "other values" in fault([[[0, 3]]])


@pytest.mark.parametrize(
    ("kept", "broken"),
    [
        ([0, 2], None),
        ([0, 1, 2], "keeps boxes that overlap"),
        ([0], "drops a box that nothing suppresses"),
        ([1, 2], "drops a box that nothing suppresses"),
        ([2, 0], "has boxes out of order"),
    ],
)
def test_suppression_is_judged_on_the_exact_boxes(kept, broken):
    boxes = f32([[[0, 0, 10, 10], [1, 1, 11, 11], [8, 8, 20, 20]]])
    text = """g (float[1, 3, 4] x, float[1, 1, 3] s) => (y) {
        b = Add (x, far) y = NonMaxSuppression (b, s, most, limit) }"""
    weights = {"far": f32(50_000), "most": np.array([9]), "limit": f32([0.5])}
    fault = judge(text, [boxes, f32([[[0.9, 0.8, 0.7]]])], **weights)
    assert fault([[0, 0, box] for box in kept]) == broken


def test_an_epsilon_may_not_be_flushed_or_coarsened():
    fault = judge("g (float[1] x) => (y) { s = Add (x, e) y = Log (s) }", [f32([0])], e=f32(1e-7))
    assert fault(np.log([1e-7])) is None
    assert fault([-np.inf])
    assert fault(np.log([float(np.float16(1e-7))]))


def test_a_mask_keeps_its_value_and_swallows_the_scores():
    inputs, mask = [f32([0.3, 2.1])], f32(-1e9)
    fault = judge("g (float[2] x) => (y) { y = Add (x, m) }", inputs, m=mask)
    assert fault([-1e9, -1e9]) is None
    assert fault([-16384, -16384])
    fault = judge("g (float[2] x) => (y) { s = Add (x, m) y = Softmax (s) }", inputs, m=mask)
    assert fault([0.5, 0.5]) is None
    assert fault([0.142, 0.858])
    assert fault([np.nan, np.nan])


def test_only_a_hidden_keys_value_may_be_skipped():
    text = "g (float[1, 2] x, float[2, 3] v) => (y) { p = Softmax (x) y = MatMul (p, v) }"
    fault = judge(text, [f32([[0, -np.inf]]), f32([[1, 2, np.nan], [np.nan, 5, 6]])])
    assert fault([[1, 2, np.nan]]) is fault([[np.nan, 2, np.nan]]) is None
    assert fault([[1, np.nan, np.nan]])
    assert fault([[1, 2, 0]])


def test_a_value_beyond_f16_may_overflow_only_there():
    text, inputs = "g (float[1] x) => (y) { y = Exp (x) }", [f32([12])]
    assert judge(text, inputs, "f16")([np.inf]) is None
    assert judge(text, inputs, "bf16")([np.inf])


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = Cosh (x)", "lacks Cosh"),
        ("a = Tanh (x) b = Tanh (x) y = Sub (a, b)", "most of every output"),
        ("y = Unique (x)", "a size or a branch"),
    ],
)
def test_a_graph_without_a_reference_neither_passes_nor_fails(body, reason):
    case = Case(parse(f"g (float[4] x) => (y) {{ {body} }}"), [[NEAR_TIE]])
    with pytest.raises(NoReferenceError, match=reason):
        case.fault(target="host", precision="f16")


def judged_trials(seeds):
    for seed in seeds:
        trial = Trial.of(seed, "host")
        precision = Precision.named(trial.options.get("precision"))
        try:
            yield seed, trial.case, precision, trial.case.expected(precision)
        except NoReferenceError:
            continue


def test_the_reference_agrees_with_onnx_runtime():
    # It lacks this version of RoiAlign, approximates a sigmoid's tail, and gives no zeros for a
    # row without keys. It also has its own ideas of NaN and of empty tensors.
    unlike, count = {"RoiAlign", "Sigmoid", "Attention"}, 0
    for seed, case, precision, expected in judged_trials(range(0, 3000, len(VARIANTS))):
        inputs, ops = case.data_sets[0], {node.op_type for node in case.model.graph.node}
        if ops & unlike or not all(np.isfinite(x).all() for x in inputs):
            continue
        for result, wanted in zip(reference(case.model, inputs), expected[0], strict=True):
            assert difference(result, wanted, precision) is None, seed
        count += 1
    assert count > 100


@dataclass(frozen=True)
class Rounding(Precision):
    """Makes the reference a build that does every rounding that it may."""

    def taken(self, x, allowed):
        if not x.is_float:
            return x
        near = x.value.astype(self.format_of(x).dtype).astype("f8")
        value = np.where(np.abs(near - x.value) <= allowed.radius, near, x.value)
        return replace(x, value=value, radius=np.zeros(x.shape))

    def given(self, array, *, is_constant):
        allowed = super().given(array, is_constant=is_constant)
        return self.taken(allowed, allowed)

    def stored(self, y, *operands, is_exact=False):
        y = Bounded(y.value, np.zeros(y.shape), y.dtype)
        return self.taken(y, super().stored(y, *operands, is_exact=is_exact))

    def factor(self, x):
        return self.taken(x, super().factor(x))


def test_a_build_that_rounds_all_that_it_may_passes():
    for seed, case, precision, expected in judged_trials(range(600)):
        build = Reference(case.model, Rounding(precision.storage, precision.factors))
        for inputs, outputs in zip(case.data_sets, expected, strict=True):
            for result, wanted in zip(build.outputs(inputs), outputs, strict=True):
                assert difference(as_array(result), wanted, precision) is None, seed


def test_few_graphs_are_skipped_and_few_outputs_could_be_a_tenth_off():
    trials = list(judged_trials(range(600)))
    noticed = [
        difference(as_array(replace(x, value=x.value * 1.1)), x, precision) is not None
        for _, _, precision, expected in trials
        for x in expected[0]
        if x.is_float and x.size > 0
    ]
    assert len(trials) > 580
    assert np.mean(noticed) > 0.9
