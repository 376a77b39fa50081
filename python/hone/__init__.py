"""Tunes vision models with Hone, and runs the resulting libraries on NumPy arrays.

model = hone.compile("upscaler.onnx", budget="1m", dynamic=True)
output = model(image)
"""

from hone._command import compile, tune
from hone._errors import CheckError, HoneError, SetupError, ShapeError, StatusError, UserError
from hone._model import Model, TensorInfo, load

__all__ = [
    "CheckError",
    "HoneError",
    "Model",
    "SetupError",
    "ShapeError",
    "StatusError",
    "TensorInfo",
    "UserError",
    "compile",
    "load",
    "tune",
]
