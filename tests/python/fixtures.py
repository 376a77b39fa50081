"""Models and helpers for the tests of the Python package and of the generated Java class."""

import contextlib
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
import onnx.numpy_helper
import onnx.parser

import hone

QUICK = {"budget": "0", "threads": 1, "no_rewrite": True, "progress": False}
# The `tune` of the build directory whose package is under test.
PROGRAM = Path(hone.__file__).parents[4] / "bin/tune"
WEIGHTS = np.random.default_rng(1).uniform(-0.1, 0.15, (12, 3, 3, 3)).astype(np.float32)


def parse_model(graph: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 13]> graph {graph}')


def make_elementwise_model(operator: str, size: int = 5) -> onnx.ModelProto:
    return parse_model(f"(float[{size}] x) => (float[{size}] y) {{y = {operator}(x)}}")


def make_types_model() -> onnx.ModelProto:
    """Makes a model with several element sizes. The name `final` is a Java keyword."""
    return parse_model("""(float[128,96] x, int64[3] final, float16[2] half)
                          => (uint8[128,96] bytes, int32[3] words, float[2] widened) {
        bytes = Cast<to = 2>(x)
        words = Cast<to = 6>(final)
        widened = Cast<to = 1>(half)
    }""")


def make_upscaler() -> onnx.ModelProto:
    """Makes a float model that doubles the size of an image, with fixed sizes as PyTorch exports them."""
    model = parse_model("""(float[1,3,16,24] image) => (float[1,3,32,48] enlarged) {
        features = Conv<pads = [1, 1, 1, 1]>(image, weights)
        enlarged = DepthToSpace<blocksize = 2, mode = "CRD">(features)
    }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "weights"))
    return model


def upscale_reference(pixels: np.ndarray) -> np.ndarray:
    """Computes make_upscaler's output for NxHxWx3 pixels, on the scale of 0 to 255 and without rounding."""
    batch, height, width, _ = pixels.shape
    padded = np.pad(pixels.astype(np.float64), ((0, 0), (1, 1), (1, 1), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
    features = np.einsum("nhwcyx,ocyx->nhwo", windows, WEIGHTS).reshape(batch, height, width, 3, 2, 2)
    return features.transpose(0, 1, 4, 2, 5, 3).reshape(batch, 2 * height, 2 * width, 3).clip(0, 255)


def make_pixels(*sizes: int) -> np.ndarray:
    return np.random.default_rng(sizes).integers(0, 256, (*sizes, 3), dtype=np.uint8)


class DirectoryTestCase(unittest.TestCase):
    """Runs a class's tests in one temporary working directory."""

    @classmethod
    def setUpClass(cls) -> None:
        cls.enterClassContext(contextlib.chdir(cls.enterClassContext(tempfile.TemporaryDirectory())))
