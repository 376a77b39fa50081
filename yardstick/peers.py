"""Lists the baseline runtimes, and selects those that support a model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import onnx

import runtimes
import weight_rewrites

# The modules that can be limited to AVX2: OpenVINO reads ONEDNN_MAX_CPU_ISA, and MNN's wheel has no wider kernels.
AVX2_MODULES = {"openvino", "MNN"}


@dataclass(frozen=True)
class RuntimeSpec:
    name: str
    precision: str
    module: str
    rewrite_weights: Callable[[onnx.GraphProto], None] | None = None
    convert_model: Callable[[Path], None] | None = None
    settings: dict[str, str] = field(default_factory=dict)
    supports_batch: bool = True
    is_default: bool = True


FLOAT_PEERS = [
    RuntimeSpec("onnxruntime", "f32", "onnxruntime"),
    RuntimeSpec("openvino", "f32", "openvino"),
    RuntimeSpec("ncnn", "f32", "ncnn", convert_model=runtimes.convert_ncnn, supports_batch=False),
    RuntimeSpec("mnn", "f32", "MNN", convert_model=runtimes.convert_mnn),
    RuntimeSpec("openvino-bf16", "bf16", "openvino", settings={"precision": "bf16"}),
]
INTEGER_PEERS = [
    RuntimeSpec("onnxruntime", "int8", "onnxruntime", weight_rewrites.convert_to_signed),
    RuntimeSpec("openvino", "int8", "openvino", weight_rewrites.split_zero_points),
]
ZERO_POINT_PEERS = [
    RuntimeSpec("onnxruntime-as-is", "int8", "onnxruntime", is_default=False),
    RuntimeSpec("openvino-as-is", "int8", "openvino", is_default=False),
    RuntimeSpec(
        "onnxruntime-symmetric", "altered", "onnxruntime", weight_rewrites.convert_to_symmetric, is_default=False
    ),
    RuntimeSpec("openvino-symmetric", "altered", "openvino", weight_rewrites.convert_to_symmetric, is_default=False),
]


def get_precision(model: onnx.ModelProto) -> str:
    return "int8" if any(node.op_type == "DequantizeLinear" for node in model.graph.node) else "f32"


def select_runtimes(model: onnx.ModelProto, names: list[str] | None, needs_avx2_limit: bool) -> list[RuntimeSpec]:
    peers = FLOAT_PEERS if get_precision(model) == "f32" else INTEGER_PEERS
    if weight_rewrites.has_zero_points(model.graph):
        peers = peers + ZERO_POINT_PEERS
    if needs_avx2_limit:
        peers = [peer for peer in peers if peer.module in AVX2_MODULES and peer.precision != "bf16"]
    known = [peer.name for peer in peers]
    if unknown := set(names or []) - set(known):
        raise ValueError(
            f"no peer {', '.join(sorted(unknown))} for this model and --max-isa; choose from {', '.join(known)}"
        )
    return [peer for peer in peers if (peer.name in names if names else peer.is_default)]
