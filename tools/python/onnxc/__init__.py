"""Compiles ONNX models for NVIDIA GPUs, and runs them."""

from onnxc._arrays import DeviceArray
from onnxc._compile import compile
from onnxc._core import Error
from onnxc._model import Model, Port, load
from onnxc._quantize import Quantization, quantize

__all__ = ["DeviceArray", "Error", "Model", "Port", "Quantization", "compile", "load", "quantize"]
