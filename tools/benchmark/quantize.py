"""Copies an ONNX test folder with each MatMul's weights in 4 bits, and ONNX Runtime's results."""

import argparse
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

BLOCK = 32


def quantize(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Packed codes and scales, with the zero point at 8."""
    blocks = rows.reshape(len(rows), -1, BLOCK)
    scales = np.maximum(np.abs(blocks).max(-1) / 7, 1e-8).astype(np.float32)
    codes = (np.rint(blocks / scales[..., None]) + 8).astype(np.uint8)
    return codes[..., ::2] | codes[..., 1::2] << 4, scales


def rewrite(model: onnx.ModelProto) -> None:
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    transposes = {n.output[0]: n.input[0] for n in model.graph.node if n.op_type == "Transpose"}
    for node in model.graph.node:
        source = transposes.get(node.input[1], node.input[1]) if node.op_type == "MatMul" else ""
        if source not in weights or len(weights[source].dims) != 2:
            continue
        matrix = numpy_helper.to_array(weights[source])
        rows = matrix if node.input[1] in transposes else matrix.T
        names = [f"{node.name}.codes", f"{node.name}.scales"]
        model.graph.initializer.extend(map(numpy_helper.from_array, quantize(rows), names))
        sizes = {"N": rows.shape[0], "K": rows.shape[1], "bits": 4, "block_size": BLOCK}
        inputs = [node.input[0], *names]
        node.CopyFrom(
            onnx.helper.make_node(
                "MatMulNBits", inputs, node.output, node.name, None, "com.microsoft", **sizes
            )
        )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    used = {name for node in model.graph.node for name in node.input}
    for index in reversed(range(len(weights))):
        if model.graph.initializer[index].name not in used:
            del model.graph.initializer[index]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("copy", type=Path)
    arguments = parser.parse_args()
    model = onnx.load(arguments.source / "model.onnx")
    rewrite(model)
    data = arguments.copy / "test_data_set_0"
    shutil.copytree(arguments.source / data.name, data)
    onnx.save(model, arguments.copy / "model.onnx", save_as_external_data=True, location="weights")

    session = onnxruntime.InferenceSession(arguments.copy / "model.onnx")
    feed = {
        value.name: numpy_helper.to_array(onnx.load_tensor(data / f"input_{index}.pb"))
        for index, value in enumerate(session.get_inputs())
    }
    for index, result in enumerate(session.run(None, feed)):
        onnx.save_tensor(numpy_helper.from_array(result), data / f"output_{index}.pb")


if __name__ == "__main__":
    main()
