"""ONNX's nine opset-9 networks, with seeded weights in place of their constant ones."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import check_folder, compile_model, normal, reference, write_folder

FOLDER = Path(onnx.__file__).parent / "backend/test/data/light"
NAMES = [
    "bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "resnet50", "shufflenet",
    "squeezenet", "vgg19", "zfnet512",
]  # fmt: skip
SMALL = {"shufflenet", "squeezenet"}


def draw_weight(rng, shape, user, position):
    if user.op_type in ("Conv", "Gemm") and position == 1:
        weight = rng.standard_normal(shape, np.float32)
        return weight * np.float32(np.sqrt(2 / np.prod(shape[1:])))
    is_factor = (user.op_type, position) in {("BatchNormalization", 1), ("Mul", 1)}
    if is_factor or (user.op_type, position) == ("BatchNormalization", 4):
        return rng.uniform(0.7, 1.1, shape).astype(np.float32)
    return rng.normal(0, 0.02, shape).astype(np.float32)


def with_seeded_weights(model):
    """Also ends the model at its logits."""
    rng, graph = np.random.default_rng(0), model.graph
    shapes = {t.name: numpy_helper.to_array(t) for t in graph.initializer}
    users = {name: (node, i) for node in graph.node for i, name in enumerate(node.input)}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        user, position = users[node.output[0]]
        shape = tuple(shapes[node.input[0]])
        while user.op_type in ("Unsqueeze", "Reshape"):
            user, position = users[user.output[0]]
        is_reshaped_matrix = user.op_type == "Gemm" and len(shape) > 2
        weight = draw_weight(rng, shape[-2:] if is_reshaped_matrix else shape, user, position)
        graph.initializer.append(numpy_helper.from_array(weight.reshape(shape), node.output[0]))
        graph.input.append(
            helper.make_tensor_value_info(
                node.output[0], onnx.TensorProto.FLOAT, weight.reshape(shape).shape
            )
        )
        graph.node.remove(node)
    if graph.node[-1].op_type == "Softmax":
        graph.node[-1].CopyFrom(
            helper.make_node("Identity", graph.node[-1].input, graph.node[-1].output)
        )
    return model


@pytest.mark.parametrize("name", NAMES)
def test_compiles_for_sm_90(name, tmp_path):
    assert compile_model(
        FOLDER / f"light_{name}.onnx", tmp_path / "m.bin", "--target", "sm_90"
    ).exists()


@pytest.mark.parametrize(
    "name",
    [name if name in SMALL else pytest.param(name, marks=pytest.mark.large) for name in NAMES],
)
def test_logits_match(name, target, tmp_path):
    model = with_seeded_weights(onnx.load(FOLDER / f"light_{name}.onnx"))
    images = [normal(1, 3, 224, 224), normal(1, 3, 224, 224, seed=1, scale=2) + normal(1, 3, 1, 1)]
    first, second = (reference(model, [image]) for image in images)
    assert np.linalg.norm(first[0] - second[0]) >= 0.01 * np.linalg.norm(first[0])
    write_folder(tmp_path, model, [([images[0]], first), ([images[1]], second)])
    check_folder(tmp_path, tmp_path, *target, tolerance=1e-4)
