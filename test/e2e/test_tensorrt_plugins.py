"""TensorRT's plugins, against plain loops that follow their descriptions."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import helper
from support import HOST, compile_model, normal, onnxc, results

TARGETS = [pytest.param(HOST, id="host"), pytest.param([], id="gpu", marks=pytest.mark.gpu)]


def one_node(op, domain, inputs, outputs, weights=(), **attributes):
    """The first axis of each input is dynamic, but for those that `weights` lists."""
    names = [f"x{i}" for i in range(len(inputs))]
    fed = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [f"n{len(x)}", *x.shape[1:]]
        )
        for i, (name, x) in enumerate(zip(names, inputs, strict=True))
        if i not in weights
    ]
    made = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op, names, made, domain=domain, plugin_version="1", **attributes)
    fixed = [onnx.numpy_helper.from_array(inputs[i], names[i]) for i in weights]
    graph = helper.make_graph(
        [node], "g", fed, [helper.make_empty_tensor_value_info(y) for y in made], fixed
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


def corners(boxes, anchors, centred):
    first, second = boxes[..., :2], boxes[..., 2:]
    if anchors is not None and centred:
        first, second = (
            first * anchors[..., 2:] + anchors[..., :2],
            np.exp(second) * anchors[..., 2:],
        )
    elif anchors is not None:
        first, second = np.minimum(first, second), np.maximum(first, second)
        first, second = first + anchors[..., :2], second + anchors[..., 2:]
    pair = (first - second / 2, first + second / 2) if centred else (first, second)
    return np.concatenate(pair, -1)


def overlap(box, others):
    low, high = np.minimum(box[:2], box[2:]), np.maximum(box[:2], box[2:])
    lows, highs = np.minimum(others[:, :2], others[:, 2:]), np.maximum(others[:, :2], others[:, 2:])
    both = (np.minimum(high, highs) - np.maximum(low, lows)).clip(0).prod(-1)
    return both / ((high - low).prod() + (highs - lows).prod(-1) - both)


def suppress(boxes, scores, anchors=None, **given):
    images, count, classes = scores.shape
    most = given["max_output_boxes"]
    boxes = boxes.astype("f").reshape(images, count, -1, 4)
    boxes = corners(
        boxes, None if anchors is None else anchors[:, :, None], given.get("box_coding")
    )
    boxes = np.broadcast_to(boxes, (images, count, classes, 4))
    shown = 1 / (1 + np.exp(-scores)) if given.get("score_activation") else scores
    found = [np.zeros((images, *shape)) for shape in [(1,), (most, 4), (most,), (most,)]]
    for image in range(images):
        order = [divmod(i, classes) for i in np.argsort(-scores[image].ravel(), kind="stable")]
        order = [
            at
            for at in order
            if shown[image][at] >= given["score_threshold"]
            and at[1] != given.get("background_class")
        ]
        _, kept_boxes, kept_scores, labels = (each[image] for each in found)
        kept = 0
        for at in order[:5000]:
            rivals = (labels[:kept] == at[1]) | bool(given.get("class_agnostic"))
            beaten = overlap(boxes[image][at], kept_boxes[:kept][rivals]) >= given["iou_threshold"]
            if kept < most and not beaten.any():
                kept_boxes[kept], kept_scores[kept] = boxes[image][at], shown[image][at]
                labels[kept] = at[1]
                kept += 1
        found[0][image] = kept
    return found


def random_boxes(*shape, size=0.5):
    rng = np.random.default_rng(shape)
    low = rng.random((*shape, 2), "f")
    return np.concatenate([low, low + size * (0.5 + rng.random((*shape, 2), "f"))], -1)


SCORES = normal(2, 60, 3)
SUPPRESSIONS = {
    "yolo": ([random_boxes(2, 60), SCORES], {"background_class": -1, "box_coding": 0}),
    "nothing": ([random_boxes(2, 60), SCORES - 100], {}),
    "ties, flipped": ([random_boxes(2, 60)[..., [2, 1, 0, 3]], SCORES.round()], {}),
    "half": ([random_boxes(2, 60).astype("e"), SCORES.astype("e")], {"class_agnostic": 1}),
    "boxes by class": ([random_boxes(2, 60, 3), SCORES], {"background_class": 1, "box_coding": 1}),
    "corner anchors": ([normal(2, 60, 4, scale=0.1), SCORES, random_boxes(2, 60)], {}),
    "efficientdet": (
        [normal(2, 60, 4, scale=0.3), SCORES, random_boxes(1, 60)],
        {"box_coding": 1, "score_activation": 1, "score_threshold": 0.8, "max_output_boxes": 40},
    ),
    "past the best 5000": (
        [random_boxes(1, 3000, size=1.5), normal(1, 3000, 2).round(1)],
        {"score_threshold": -9.0, "max_output_boxes": 200},
    ),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", SUPPRESSIONS)
def test_efficient_nms(tmp_path, target, case):
    inputs, changed = SUPPRESSIONS[case]
    given = {"score_threshold": 0.25, "iou_threshold": 0.45, "max_output_boxes": 20} | changed
    weights = [2] if len(inputs) == 3 else []
    model = one_node("EfficientNMS_TRT", "TRT", inputs, 4, weights, **given)
    got = results(model, inputs[:2], tmp_path, *target)
    assert [y.dtype for y in got] == [np.int32, inputs[0].dtype, inputs[0].dtype, np.int32]
    for ours, expected in zip(got, suppress(*inputs, **given), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-6)


def attend(values, sizes, starts, points, weights):
    result = np.zeros((*points.shape[:3], values.shape[3]))
    for at in np.ndindex(weights.shape):
        image, query, head, level, _ = at
        height, width = sizes[level]
        x, y = points[at] * [width, height] - 0.5
        for row, column in itertools.product(range(height), range(width)):
            share = max(1 - abs(y - row), 0) * max(1 - abs(x - column), 0) * weights[at]
            pixel = starts[level] + row * width + column
            result[image, query, head] += share * values[image, pixel, head]
    return result


def attention_inputs(features=8):
    sizes, starts = np.int32([[4, 5], [2, 3], [1, 1]]), np.int32([0, 20, 26])
    points = normal(2, 5, 2, 3, 4, 2, scale=0.4) + 0.5
    return [normal(2, 27, 2, features), sizes, starts, points, normal(2, 5, 2, 3, 4)]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("weights", "features", "dtype"), [([], 8, "f"), ([1, 2], 3, "f"), ([1, 2], 12, "e")]
)
def test_deformable_attention(tmp_path, target, weights, features, dtype):
    inputs = [x.astype(dtype) if x.dtype == "f" else x for x in attention_inputs(features)]
    model = one_node("MultiscaleDeformableAttnPlugin_TRT", "nvidia", inputs, 1, weights)
    fed = [x for i, x in enumerate(inputs) if i not in weights]
    (y,) = results(model, fed, tmp_path, *target)
    np.testing.assert_allclose(y, attend(*inputs), rtol=np.finfo(dtype).eps, atol=1e-5)


def test_a_level_outside_the_values_is_a_fault(tmp_path):
    inputs = attention_inputs()
    inputs[2] += 1
    model = one_node("MultiscaleDeformableAttnPlugin_TRT", "", inputs, 1)
    with pytest.raises(AssertionError, match="within the 27 pixels, but ends at 28"):
        results(model, inputs, tmp_path, *HOST)


@pytest.mark.parametrize(
    "model",
    [
        one_node("EfficientNMS_TRT", "", SUPPRESSIONS["half"][0], 4, max_output_boxes=10),
        one_node("MultiscaleDeformableAttnPlugin_TRT", "trt", attention_inputs(), 1),
    ],
    ids=["suppression", "attention"],
)
def test_it_compiles_for_gpus_and_never_waits(tmp_path, model):
    onnx.save(model, tmp_path / "model.onnx")
    compile_model(tmp_path / "model.onnx", tmp_path / "m.bin", "--target", "sm_75,sm_90")
    assert "waits for the GPU: none" in onnxc("explain", tmp_path / "model.onnx", *HOST).stdout
