"""ONNX's own backend tests, which come with its Python package.

Those of plain tensors go through the command line, and the others through the API.
conformance.tsv lists each that does not pass, and why.
"""

import fnmatch
import os
from pathlib import Path

import numpy as np
import onnx
import onnxc as api
import pytest
from onnx import numpy_helper
from support import compile_model, onnxc

DATA = Path(os.environ.get("ONNX_TEST_DATA", Path(onnx.__file__).parent / "backend/test/data"))
SUITES = ["node", "pytorch-converted", "pytorch-operator"]
LISTED = [
    line.split("\t")
    for line in (Path(__file__).parent / "conformance.tsv").read_text().splitlines()
]


def cases():
    for folder in (path for suite in SUITES for path in sorted((DATA / suite).iterdir())):
        name = f"{folder.parent.name}/{folder.name}"
        reasons = [reason for pattern, reason in LISTED if fnmatch.fnmatch(name, pattern)]
        yield pytest.param(folder, id=name, marks=[pytest.mark.xfail(reason=r) for r in reasons])


def read_value(path, declared):
    kind = declared.type.WhichOneof("value")
    if kind == "sequence_type":
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    if kind == "optional_type":
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    return numpy_helper.to_array(onnx.load_tensor(path))


def assert_alike(got, expected):
    if isinstance(expected, list):
        for pair in zip(got, expected, strict=True):
            assert_alike(*pair)
    elif expected is None:
        assert got is None
    else:
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-7, strict=True)


def check_through_api(folder, graph, target):
    model = api.compile(folder / "model.onnx", target="host" if target else None)
    inputs, outputs = (
        [read_value(folder / f"test_data_set_0/{role}_{i}.pb", v) for i, v in enumerate(values)]
        for role, values in [("input", graph.input), ("output", graph.output)]
    )
    results = model(*inputs)
    assert_alike([results] if len(outputs) == 1 else results, outputs)


@pytest.mark.parametrize("folder", list(cases()))
def test_onnx(folder, target, tmp_path):
    graph = onnx.load(folder / "model.onnx").graph
    if not all(value.type.HasField("tensor_type") for value in [*graph.input, *graph.output]):
        return check_through_api(folder, graph, target)
    bindings = [
        f"--bind={value.name}={folder}/test_data_set_0/input_{index}.pb"
        for index, value in enumerate(graph.input)
        if value.name in ("axes", "axis")
    ]
    binary = compile_model(folder / "model.onnx", tmp_path / "m.bin", *target, *bindings)
    is_fourier = any(node.op_type in ("DFT", "STFT") for node in graph.node)
    onnxc("verify", binary, folder, "--rtol", 1e-3, "--atol", 1e-3 if is_fourier else 1e-7)
