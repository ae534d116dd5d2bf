"""Writes a small image classifier with seeded weights, as an ONNX test folder.

The folder gets model.onnx, an input as image.npy, and ONNX Runtime's result in test_data_set_0/.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime

MODEL = """
<ir_version: 10, opset_import: ["" : 18]>
small_convnet (float[batch, 3, 32, 32] image) => (float[batch, 10] probabilities) {
  [stem] stem = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (image, stem_weight)
  [norm] normed = BatchNormalization (stem, scale, shift, mean, variance)
  [stem_relu] features = Relu (normed)
  [block] block = Conv <pads = [1, 1, 1, 1]> (features, block_weight, block_bias)
  [skip] summed = Add (block, features)
  [block_relu] activated = Relu (summed)
  [pool] pooled = GlobalAveragePool (activated)
  [flatten] flat = Flatten (pooled)
  [head] logits = Gemm <transB = 1> (flat, head_weight, head_bias)
  [softmax] probabilities = Softmax (logits)
}
"""

WEIGHT_SHAPES = {
    "stem_weight": (16, 3, 3, 3),
    "scale": (16,),
    "shift": (16,),
    "mean": (16,),
    "variance": (16,),
    "block_weight": (16, 16, 3, 3),
    "block_bias": (16,),
    "head_weight": (10, 16),
    "head_bias": (10,),
}


def write(folder: Path) -> None:
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(MODEL)
    for name, shape in WEIGHT_SHAPES.items():
        values = random.normal(1 if name in ("scale", "variance") else 0, 0.2, shape)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype("f4"), name))
    image = random.normal(size=(2, 3, 32, 32)).astype("f4")
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (probabilities,) = session.run(None, {"image": image})

    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "image.npy", image)
    onnx.save_tensor(onnx.numpy_helper.from_array(image), data / "input_0.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(probabilities), data / "output_0.pb")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    write(parser.parse_args().folder)
