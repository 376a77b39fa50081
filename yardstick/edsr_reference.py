#!/usr/bin/env python3
"""Evaluates edsr.json exactly, on an image of any size. Hone's output must be bit-identical to the result.

conv, deconv  acc = bias + sum (x - zx)(w - zw) in integers; taps outside the image add nothing.
              y = clamp(round(float32(acc) * M) + zy), with M = (sx * sw) / sy.
mul, add      y = clamp(round(((a - za) * sa  op  (b - zb) * sb) / sy) + zy).

Every float operation is one float32 operation (no fused multiply-add), rounding is half to even,
and clamp is to [0, 255].
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

GRAPH: dict[str, Any] = json.loads(Path(__file__).with_name("edsr.json").read_text())


@dataclass(frozen=True)
class QTensor:
    """A quantized tensor, with one scale and zero point."""

    values: np.ndarray  # The layout is N,H,W,C for activations and O,H,W,I for weights.
    scale: np.float32
    zero_point: int

    @staticmethod
    def from_entry(values: np.ndarray, entry: dict[str, Any]) -> "QTensor":
        return QTensor(values, np.float32(entry["scale"]), entry["zero_point"])

    def center_values(self) -> np.ndarray:
        # Accumulators stay far below 2^53, so float64 sums are exact in any order.
        return self.values.astype(np.float64) - self.zero_point

    def dequantize(self) -> np.ndarray:
        return self.center_values().astype(np.float32) * self.scale


def compute_conv(x: np.ndarray, w: np.ndarray, pad: int) -> np.ndarray:
    padded = np.pad(x, [(0, 0), (pad, pad), (pad, pad), (0, 0)])
    _, height, width, _ = x.shape
    accumulator = np.zeros((len(x), height, width, len(w)))
    for i, j in np.ndindex(w.shape[1:3]):
        accumulator += np.tensordot(padded[:, i : i + height, j : j + width], w[:, i, j], axes=(3, 1))
    return accumulator


def compute_deconv(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Computes a transposed convolution whose stride equals its kernel size, so taps never overlap."""
    batch, height, width, _ = x.shape
    blocks = np.einsum("nyxc,oijc->nyixjo", x, w)
    return blocks.reshape(batch, height * w.shape[1], width * w.shape[2], w.shape[0])


def evaluate_node(node: dict[str, Any], a: QTensor, b: QTensor, bias: QTensor | None = None) -> QTensor:
    scale = np.float32(node["scale"])
    multiplier = (a.scale * b.scale) / scale
    match node["op"]:
        case "conv":
            accumulator = compute_conv(a.center_values(), b.center_values(), node["pad"]) + (bias.values if bias else 0)
            scaled = accumulator.astype(np.float32) * multiplier
        case "deconv":
            scaled = compute_deconv(a.center_values(), b.center_values()).astype(np.float32) * multiplier
        case "mul":
            scaled = (a.dequantize() * b.dequantize()) / scale
        case "add":
            scaled = (a.dequantize() + b.dequantize()) / scale
        case unknown:
            raise ValueError(f"node {node['name']} has the unknown operator {unknown}")
    return QTensor.from_entry(np.clip(np.rint(scaled) + node["zero_point"], 0, 255).astype(np.uint8), node)


def compute_activations(constants: dict[str, np.ndarray], image: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each node's name and output, in graph order."""
    tensors = {c["name"]: QTensor.from_entry(constants[c["name"]], c) for c in GRAPH["constants"]}
    tensors[GRAPH["input"]["name"]] = QTensor.from_entry(image, GRAPH["input"])
    last_consumer = {name: node for node in GRAPH["nodes"] for name in node["inputs"]}
    for node in GRAPH["nodes"]:
        operands = [tensors.pop(name) if last_consumer[name] is node else tensors[name] for name in node["inputs"]]
        tensors[node["name"]] = evaluate_node(node, *operands)
        yield node["name"], tensors[node["name"]].values


def run_model(constants: dict[str, np.ndarray], image: np.ndarray) -> np.ndarray:
    return next(values for name, values in compute_activations(constants, image) if name == GRAPH["output"]["node"])


def load_array(path: Path) -> np.ndarray:
    """Reads a .npy file. Unlike np.load's, the errors name `path` and do not report a PNG as pickled data."""
    with path.open("rb") as file:
        try:
            values = np.lib.format.read_array(file)
        except ValueError:
            raise ValueError(f"{path} is truncated or is not a .npy file") from None
    if not values.size:
        raise ValueError(f"{path} has no elements")
    return values


def load_constants(directory: Path) -> dict[str, np.ndarray]:
    constants = {}
    for entry in GRAPH["constants"]:
        path = directory / f"{entry['name']}.npy"
        values = constants[entry["name"]] = load_array(path)
        if values.dtype != entry["dtype"] or list(values.shape) != entry["shape"]:
            raise ValueError(f"{path} must be {entry['dtype']} {entry['shape']}, not {values.dtype} {values.shape}")
    return constants


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("weights_dir", type=Path, help="a .npy file per constant of edsr.json")
    parser.add_argument("input", type=Path, help=".npy, uint8 [batch, height, width, 3]")
    parser.add_argument("output", type=Path, help=".npy, uint8 [batch, 2 height, 2 width, 3]")
    args = parser.parse_args()
    try:
        constants, image = load_constants(args.weights_dir), load_array(args.input)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if image.dtype != np.uint8 or image.ndim != 4 or image.shape[3] != 3:
        parser.error(f"{args.input} must be uint8 [batch, height, width, 3], not {image.dtype} {image.shape}")
    if args.output.suffix != ".npy" or not args.output.parent.is_dir():
        parser.error(f"{args.output} must be a .npy file in an existing directory")
    np.save(args.output, run_model(constants, image))


if __name__ == "__main__":
    main()
