"""Convolutions of every kind, and the guards that keep them from libraries that cannot run them."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from convolutions import Convolution
from support import (
    F16,
    GENERATED,
    HOST,
    Graph,
    calls,
    check_folder,
    folder_with_reference,
    normal,
    onnxc,
    parse,
    write_folder,
)

TYPES = [(np.float32, 1e-5), (np.float16, 2e-3), (ml_dtypes.bfloat16, 2e-2), (np.float64, 1e-12)]
PER_MODEL = 10
SEEDS = [pytest.param(HOST, seed, id=f"host-{seed}") for seed in range(8)] + [
    pytest.param([], seed, id=f"gpu-{seed}", marks=pytest.mark.gpu) for seed in range(50)
]


@pytest.mark.parametrize("path", [["--prefer-libraries"], GENERATED], ids=["cudnn", "generated"])
@pytest.mark.parametrize(("target", "seed"), SEEDS)
def test_random_convolutions(target, seed, path, tmp_path):
    rng = np.random.default_rng(seed)
    dtype, tolerance = TYPES[seed % len(TYPES)]
    graph, names, inputs, outputs = Graph(opset=22), [], [], []

    def given_at_run_time(array):
        inputs.append(array)
        return graph.input(dtype, array.shape)

    for _ in range(PER_MODEL):
        conv = Convolution.draw(rng, dtype)
        operands = [given_at_run_time(conv.x)]
        for array in [conv.w] if conv.bias is None else [conv.w, conv.bias]:
            operands.append(given_at_run_time(array) if rng.random() < 0.25 else array)
        op = "ConvTranspose" if conv.transposed else "Conv"
        names.append(graph.node(op, *operands, **conv.attributes))
        outputs.append(conv.result().astype(dtype))
    write_folder(tmp_path, graph.model(names), [(inputs, outputs)])
    check_folder(tmp_path, tmp_path, *target, *path, tolerance=tolerance)


def padded_convolution(path, low, high):
    rank = len(low)
    graph = Graph()
    x = graph.input(np.float16, [8, 64, *[16, 56, 56][-rank:]])
    padded = graph.node("Pad", x, np.array([0, 0, *low, 0, 0, *high]))
    weight = np.random.default_rng(0).standard_normal((64, 64, *[3] * rank)).astype(np.float16)
    onnx.save(graph.model([graph.node("Conv", padded, weight)]), path)
    return path


GUARD = ["--disable", "cudnn.conv:rank=3,sm=75"]
PADS = {
    "symmetric": ([1, 1, 1], [1, 1, 1]),
    "asymmetric": ([0, 1, 2], [1, 2, 0]),
    "causal": ([2, 1, 1], [0, 1, 1]),
}


@pytest.mark.parametrize("pads", PADS)
@pytest.mark.parametrize(("sm", "kind"), [("sm_80", "cudnn.conv"), ("sm_75", "kernel")])
def test_a_guard_holds_for_the_padded_form(pads, sm, kind, tmp_path):
    model = padded_convolution(tmp_path / "m.onnx", *PADS[pads])
    made = calls(model, tmp_path, "--target", sm, *GUARD)
    assert [c["kind"] for c in made if {"Pad0", "Conv1"} <= set(c["nodes"])] == [kind]
    assert {call["kind"] for call in made} == {"kernel", kind}


def test_a_guard_leaves_other_ranks_alone(tmp_path):
    model = padded_convolution(tmp_path / "m.onnx", [1, 1], [1, 1])
    assert "cudnn.conv" in [c["kind"] for c in calls(model, tmp_path, "--target", "sm_75", *GUARD)]


def test_each_target_gets_its_own_calls_and_explains_them(tmp_path):
    model = padded_convolution(tmp_path / "m.onnx", *PADS["causal"])
    text = onnxc("explain", model, "--target", "sm_75,sm_80", *GUARD).stdout
    turing, ampere = text.split("# target sm_80")
    assert "cudnn.conv declined" in turing
    assert "cudnn.conv:rank=3,sm=75" in turing
    assert ": cudnn.conv\n" in ampere


@pytest.mark.parametrize(
    ("weight", "attributes", "message"),
    [
        ((4, 5, 3, 3), {}, "has 6 channels, but the weight [4, 5, 3, 3] with group=1 needs 5"),
        ((5, 3, 3, 3), {"group": 2}, "5 output channels must be divisible by group=2"),
        ((4, 6, 3, 3), {"kernel_shape": [3, 2]}, "kernel_shape [3, 2] must match"),
        ((4, 6, 3, 3), {"strides": [1]}, "strides has 1 values, and needs 2"),
        ((4, 6, 3, 3), {"pads": [2**61] * 4}, "overflows 64 bits"),
    ],
)
def test_inconsistent_convolution_is_refused(weight, attributes, message, tmp_path):
    graph = Graph()
    x = graph.input(np.float32, [1, 6, 8, 8])
    y = graph.node("Conv", x, np.ones(weight, np.float32), **attributes)
    onnx.save(graph.model([y]), tmp_path / "m.onnx")
    error = onnxc(tmp_path / "m.onnx", "-o", tmp_path / "m.bin", *HOST, status=1).stderr
    assert 'node "Conv0"' in error
    assert message in error


@pytest.mark.parametrize(("taps", "length"), [(31, 700), (128, 300)])
def test_the_taps_of_a_long_filter_share_their_input(taps, length, target, tmp_path):
    text = f"""g (float[1, {length}, 192] x) => (y) {{ t = Transpose <perm = [0, 2, 1]> (x)
      c = Conv <group = 4, pads = [{taps // 2}, {taps // 2}]> (t, w)
      y = Transpose <perm = [0, 2, 1]> (c) }}"""
    model = parse(text, w=normal(192, 48, taps, scale=0.02))
    folder_with_reference(tmp_path, model, [normal(1, length, 192)])
    flags = [*F16, "--io", "f16"]
    schedule = onnxc(tmp_path / "model.onnx", "--emit", "schedule", *flags, "--target", "sm_90")
    (heading,) = re.findall(r"^kernel \w+(?=.*conv)", schedule.stdout, re.MULTILINE)
    (tmp_path / "window.txt").write_text(
        f"{heading}\ntensorize tma-matmul rows=64 columns=48 depth=64 stages=14 groups=1 "
        "persistent=0 multicast=1 split=1 window=1 swapped=0"
    )
    check_folder(tmp_path, tmp_path, *target, *flags, "--schedule", tmp_path / "window.txt")
