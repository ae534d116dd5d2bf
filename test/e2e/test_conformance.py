"""ONNX's own backend tests, which come with its Python package.

Those of plain tensors go through the command line, and the others through the API.
conformance.tsv lists each that does not pass, and why.
"""

import collections
import fnmatch
import functools
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxc as api
import pytest
from onnx import numpy_helper
from support import ONNXC, compile_model

DATA = Path(os.environ.get("ONNX_TEST_DATA", Path(onnx.__file__).parent / "backend/test/data"))
SUITES = ["node", "pytorch-converted", "pytorch-operator"]
LISTED = [
    line.split("\t")
    for line in (Path(__file__).parent / "conformance.tsv").read_text().splitlines()
]


FOLDERS = [path for suite in SUITES for path in sorted((DATA / suite).iterdir())]
# Starting a GPU takes longer than a test, so one process checks many.
BATCHES = [FOLDERS[start : start + 30] for start in range(0, len(FOLDERS), 30)]


def name_of(folder):
    return f"{folder.parent.name}/{folder.name}"


def is_listed(folder):
    return any(fnmatch.fnmatch(name_of(folder), pattern) for pattern, _ in LISTED)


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
    model = api.compile(folder / "model.onnx", target=target)
    inputs, outputs = (
        [read_value(folder / f"test_data_set_0/{role}_{i}.pb", v) for i, v in enumerate(values)]
        for role, values in [("input", graph.input), ("output", graph.output)]
    )
    results = model(*inputs)
    assert_alike([results] if len(outputs) == 1 else results, outputs)


def compile_case(folder, graph, target, binary):
    bindings = [
        f"--bind={value.name}={folder}/test_data_set_0/input_{index}.pb"
        for index, value in enumerate(graph.input)
        if value.name in ("axes", "axis")
    ]
    return compile_model(folder / "model.onnx", binary, "--target", target, *bindings)


@functools.cache
def local_target():
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    return "sm_" + subprocess.check_output(query, text=True).split()[0].replace(".", "")


@pytest.mark.parametrize("batch", BATCHES, ids=lambda batch: batch[0].name)
def test_onnx(batch, target, tmp_path):
    name = target[1] if target else local_target()
    failures, by_tolerance = {}, collections.defaultdict(list)
    for folder in batch:
        graph = onnx.load(folder / "model.onnx").graph
        is_fourier = any(node.op_type in ("DFT", "STFT") for node in graph.node)
        try:
            if all(value.type.HasField("tensor_type") for value in [*graph.input, *graph.output]):
                binary = compile_case(folder, graph, name, tmp_path / f"{folder.name}.bin")
                by_tolerance[1e-3 if is_fourier else 1e-7] += [binary, folder]
            else:
                check_through_api(folder, graph, name)
        except (AssertionError, api.Error) as error:
            failures[folder] = str(error)
    for tolerance, pairs in by_tolerance.items():
        command = [ONNXC, "verify", *pairs, "--json", "--rtol=1e-3", f"--atol={tolerance}"]
        for output in json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)["outputs"]:
            if not output["passed"]:
                folder = next(f for f in batch if Path(output["data_set"]).is_relative_to(f))
                failures[folder] = output["problem"]
    assert {name_of(f): why for f, why in failures.items() if not is_listed(f)} == {}
    assert [name_of(f) for f in batch if is_listed(f) and f not in failures] == []
