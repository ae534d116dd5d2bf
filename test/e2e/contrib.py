"""Helpers for the tests of ONNX Runtime's own operators."""

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema
from support import check_folder, reference, write_folder

SCHEMAS = {(s.domain, s.name): s for s in get_all_operator_schema() if s.domain == "com.microsoft"}


def with_defaults(model):
    """With each attribute that has a default spelled out, as a session saves them."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for node in model.graph.node:
        schema = SCHEMAS.get((node.domain, node.op_type))
        for name, attribute in schema.attributes.items() if schema else ():
            default = onnx.AttributeProto.FromString(attribute._default_value)
            if default.type and name not in {given.name for given in node.attribute}:
                default.name = name
                node.attribute.append(default)
    return model


def saved_by_session(model, level, scratch):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(scratch / "saved.onnx")
    options.log_severity_level = 4
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(scratch / "saved.onnx")


def operators(model):
    return {node.op_type for node in model.graph.node}


def check(model, input_lists, scratch, target, *, like=None, tolerance=None):
    """Compares with ONNX Runtime, on the model `like` if given, or with the function `like`."""
    wanted = like if callable(like) else lambda *inputs: reference(like or model, inputs)
    write_folder(scratch, with_defaults(model), [(x, wanted(*x)) for x in input_lists])
    check_folder(scratch, scratch, *target, tolerance=tolerance)


def codes(*shape, dtype=np.uint8, seed=0):
    limits = np.iinfo(dtype)
    rng = np.random.default_rng([seed, *shape])
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)
