"""Runs a model with an operator of its own: python snake.py [TARGET]"""

import sys
from pathlib import Path

import numpy as np
import onnx.parser
import onnxc

source = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 20, "com.example" : 1]>
    g (float[n, 8, t] x, float[8] a) => (y) { r = Relu (x)  y = com.example.Snake (r, a) }""")
plugin = Path(__file__).with_name("snake.yaml")
model = onnxc.compile(source, plugins=plugin, target=sys.argv[1:] or None)

x, a = np.random.randn(2, 8, 100).astype("f"), np.linspace(0.5, 2, 8, dtype="f")
r, alpha = np.maximum(x, 0), a[:, None]
np.testing.assert_allclose(model(x, a), r + np.sin(alpha * r) ** 2 / alpha, atol=1e-5)
print("Snake agrees with NumPy")
