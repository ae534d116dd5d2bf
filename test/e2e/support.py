"""Runs onnxc, and builds models and test folders for it."""

import json
import os
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
CASES = Path(__file__).parent / "cases"
BUILD = Path(os.environ.get("ONNXC_BUILD", ROOT / "build"))
ONNXC = os.environ.get("ONNXC") or shutil.which("onnxc", path=f"{ROOT}/bin:{BUILD}/bin")
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
SANITIZED = "ONNXC_SANITIZED" in os.environ
HOST = ["--target", "host"]
F16 = ["--precision", "f16"]
GENERATED = ["--disable", "all"]
PATHS = [
    pytest.param([], id="default"),
    pytest.param(["--prefer-libraries"], id="libraries"),
    pytest.param(GENERATED, id="generated"),
]


def onnxc(*arguments, status=0, **options):
    result = subprocess.run(
        [ONNXC, *map(str, arguments)], capture_output=True, text=True, timeout=900, **options
    )
    assert result.returncode == status, f"{arguments}: {result.returncode}\n{result.stderr[-3000:]}"
    return result


def cap_memory():
    if not SANITIZED:  # AddressSanitizer reserves terabytes of addresses.
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))


def compile_model(model, binary, *flags):
    onnxc(model, "-o", binary, "-q", *flags)
    return binary


def calls(model, scratch, *flags):
    binary = compile_model(model, scratch / "calls.bin", *flags)
    return json.loads(onnxc("inspect", binary, "--json").stdout)["calls"]


def check_folder(folder, scratch, *flags, tolerance=None):
    """Compiles folder/model.onnx, and compares with the folder's data sets. Gives the messages."""
    binary = compile_model(folder / "model.onnx", scratch / "model.bin", *flags)
    limit = ["--tolerance", tolerance] if tolerance else []
    return onnxc("verify", binary, folder, *limit).stderr


def results(model, inputs, scratch, *flags):
    """What onnxc makes of the inputs."""
    data = write_folder(scratch, model, [(inputs, [])]) / "test_data_set_0"
    binary = compile_model(scratch / "model.onnx", scratch / "model.bin", *flags)
    onnxc("run", binary, data, "-o", scratch / "results")
    return [np.load(scratch / f"results/output_{i}.npy") for i in range(len(model.graph.output))]


def write_folder(folder, model, data_sets):
    """Each data set is a list of inputs and a list of outputs."""
    onnx.save(model, folder / "model.onnx")
    for number, tensors in enumerate(data_sets):
        data = folder / f"test_data_set_{number}"
        data.mkdir(exist_ok=True)
        for role, arrays in zip(["input", "output"], tensors, strict=True):
            for index, array in enumerate(arrays):
                tensor = numpy_helper.from_array(np.asarray(array))
                onnx.save_tensor(tensor, data / f"{role}_{index}.pb")
    return folder


def reference(model, inputs):
    """ONNX Runtime's results, with its optimizer off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {v.name: x for v, x in zip(session.get_inputs(), inputs, strict=True)})


def folder_with_reference(folder, model, *input_lists):
    return write_folder(folder, model, [(x, reference(model, x)) for x in input_lists])


def parse(text, opset=20, **weights):
    """A model from ONNX's text form, with these arrays as its initializers."""
    opsets = f'"" : {opset}, "com.microsoft" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> {text}")
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in weights.items())
    return model


def normal(*shape, seed=0, scale=1.0):
    rng = np.random.default_rng([seed, *shape])
    return (rng.standard_normal(shape) * scale).astype(np.float32)


def blocks(page, language):
    """The manual's code blocks. test_conventions.py sees only calls with literal arguments."""
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def write_example(folder):
    subprocess.run([sys.executable, ROOT / "examples/small_convnet.py", folder], check=True)


class Graph:
    """Collects a model node by node. Values are known by their names."""

    def __init__(self, opset=20):
        self.opset = opset
        self.nodes, self.inputs, self.weights = [], [], []

    def input(self, dtype, shape):
        name = f"x{len(self.inputs)}"
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def weight(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def node(self, op, *inputs, **attributes):
        name = f"{op}{len(self.nodes)}"
        names = [x if isinstance(x, str) else self.weight(x) for x in inputs]
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def model(self, outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)
