"""Models and files as users really save them, and names that must stay text."""

import json
import xml.etree.ElementTree as ET

import numpy as np
import onnx
import pytest
from onnx import helper
from support import HOST, check_folder, compile_model, folder_with_reference, normal, onnxc, parse

X, AT = normal(3, 4), np.array([2, 0])
HOSTILE = '*/ "); \\\n#error </text><script>&\x1b[2J%s{} ../é\\'


def clean_model():
    text = """g (float[n, 4] x, int64[2] at) => (float[2, 4] y) {
        a = Add (x, w)  b = Tanh (a)  y = Gather (b, at) }"""
    return parse(text, w=normal(4))


def list_the_initializer(graph):
    graph.input.insert(0, helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [4]))


def reverse_the_nodes(graph):
    graph.node.reverse()


def annotate_wrongly(graph):
    graph.value_info.append(helper.make_tensor_value_info("a", onnx.TensorProto.INT8, [1, 9, 9]))
    graph.output[0].type.tensor_type.shape.dim[0].dim_value = 77


def respell(**dimension):
    def change(graph):
        first = graph.input[0].type.tensor_type.shape.dim[0]
        first.CopyFrom(onnx.TensorShapeProto.Dimension(**dimension))

    return change


@pytest.mark.parametrize(
    "change",
    [
        list_the_initializer,
        reverse_the_nodes,
        annotate_wrongly,
        respell(dim_value=-1),
        respell(dim_param="?"),
        respell(dim_param="-1"),
        respell(dim_param="a + b (1)"),
        respell(),
    ],
)
def test_an_untidy_model_gives_the_clean_result(change, tmp_path):
    folder, model = tmp_path / "mein Mödell 模型", clean_model()
    folder.mkdir()
    folder_with_reference(folder, model, [X, AT], [normal(7, 4), AT])
    change(model.graph)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    check_folder(folder, folder, *HOST)


def test_a_compressed_npz_of_other_types_gives_the_clean_result(tmp_path):
    onnx.save(clean_model(), tmp_path / "m.onnx")
    binary = compile_model(tmp_path / "m.onnx", tmp_path / "m.bin", *HOST)
    np.savez_compressed(tmp_path / "in.npz", at=AT.astype(">i4"), x=np.asfortranarray(X, float))
    onnxc("run", binary, tmp_path / "in.npz", "-o", tmp_path)
    expected = np.tanh(X + normal(4))[AT]
    np.testing.assert_allclose(np.load(tmp_path / "output_0.npy"), expected, rtol=1e-5)


def test_names_stay_text(tmp_path):
    model = clean_model()
    for node in model.graph.node:
        node.name = node.op_type + HOSTILE
    model.graph.node[0].input[0] = model.graph.input[0].name = "x" + HOSTILE
    model.graph.node[-1].output[0] = model.graph.output[0].name = "y" + HOSTILE
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = HOSTILE
    folder_with_reference(tmp_path, model, [X, AT])
    source = tmp_path / "model.onnx"
    binary = compile_model(source, tmp_path / "m.bin", "--target", "sm_90,host")

    summary = json.loads(onnxc("inspect", binary, "--json").stdout)
    assert "Tanh" + HOSTILE in [node for call in summary["calls"] for node in call["nodes"]]
    drawing = ET.fromstring(onnxc("inspect", binary, "--svg").stdout)
    assert "<script>" in "".join(drawing.itertext())
    assert not drawing.findall(".//{*}script")

    (tmp_path / "schedule").write_text(onnxc(source, "--emit", "schedule", *HOST).stdout)
    check_folder(tmp_path, tmp_path, *HOST, "--schedule", tmp_path / "schedule")
    onnxc("run", binary, tmp_path / "test_data_set_0", "-o", tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["output_0.npy"]

    stages = ["graph", "kernels", "schedule", "cuda", "calls"]
    printed = [onnxc(source, "--emit", stage, *HOST) for stage in stages]
    printed += [onnxc("explain", source, *HOST), onnxc("inspect", binary)]
    printed += [onnxc("verify", binary, tmp_path), onnxc("bench", binary, "--profile")]
    printed += [onnxc("run", binary, tmp_path / "m.bin", "-o", tmp_path, status=1)]
    for result in printed:
        assert "\x1b" not in result.stdout + result.stderr
        assert "\n#error" not in result.stdout + result.stderr
