#!/usr/bin/env python3
"""Writes the test models in cases/, with expected outputs from ONNX Runtime. Requires onnx and onnxruntime.

Each function build_NAME defines the model NAME.onnx and returns its outputs.
Each model stores its input X as the unused initializer "given X", and its output Y as "expected Y".
Scales are powers of two, so quantized results are exact in float32 too, and many are rounding ties.
"""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

CASES_DIRECTORY = Path(__file__).parent / "cases"
Operand = str | np.ndarray | np.generic | list[int] | None


class ModelBuilder:
    def __init__(self, name: str) -> None:
        self.random = np.random.default_rng(zlib.crc32(name.encode()))
        self.opset = 21
        self.producer = ""
        self.nodes: list[Any] = []
        self.constants: dict[str, np.ndarray] = {}
        self.inputs: dict[str, np.ndarray] = {}

    def make_noise(self, *shape: int, dtype: Any = np.float32) -> np.ndarray:
        if dtype == np.float32:
            return self.random.normal(size=shape).astype(dtype)
        return self.random.integers(-128, 128, size=shape).astype(dtype)

    def add_input(self, *shape: int, dtype: Any = np.float32) -> str:
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.make_noise(*shape, dtype=dtype)
        return name

    def add_constant(self, value: Operand) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(value)
        return name

    def add_node(self, count: int, op: str, *inputs: Operand, **attributes: Any) -> list[str]:
        outputs = [f"t{len(self.nodes)}_{i}" for i in range(count)]
        domain, _, op = op.rpartition(".")
        names = [self.add_constant(value) for value in inputs]
        self.nodes.append(onnx.helper.make_node(op, names, outputs, domain=domain, **attributes))
        return outputs

    def __call__(self, op: str, *inputs: Operand, **attributes: Any) -> str:
        return self.add_node(1, op, *inputs, **attributes)[0]

    def add_qdq(self, x: str, scale: float, zero_point: np.generic) -> str:
        quantized = self("QuantizeLinear", x, np.float32(scale), zero_point)
        return self("DequantizeLinear", quantized, np.float32(scale), zero_point)

    def make_scales(self, count: int) -> np.ndarray:
        return (2.0 ** self.random.integers(-8, -5, size=count)).astype(np.float32)

    def add_weights(self, *shape: int, axis: int, dtype: Any = np.int8) -> str:
        quantized, zero_points = self.make_noise(*shape, dtype=dtype), self.make_noise(shape[axis], dtype=dtype)
        return self("DequantizeLinear", quantized, self.make_scales(shape[axis]), zero_points, axis=axis)

    def make_proto(self, outputs: list[str], constants: dict[str, np.ndarray]) -> Any:
        helper = onnx.helper
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in self.inputs.items()
        ]
        initializers = [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "case", inputs, results, initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets, producer_name=self.producer)

    def record_outputs(self, outputs: list[str]) -> bytes:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(self.make_proto(outputs, self.constants).SerializeToString(), options)
        records = {f"given {name}": value for name, value in self.inputs.items()}
        records |= {f"expected {name}": value for name, value in zip(outputs, session.run(outputs, self.inputs))}
        return self.make_proto(outputs, self.constants | records).SerializeToString()


def to_f32(*values: float) -> np.ndarray:
    return np.array(values, np.float32)


def build_conv_padding(m: ModelBuilder) -> list[str]:
    x, shared = m.add_input(1, 2, 6, 7), m.add_constant(m.make_noise(2, 2, 3, 2))
    variants: list[dict[str, Any]] = [
        {"pads": [0, 1, 2, 0], "strides": [2, 1]},
        {"pads": [4, 0, 1, 3], "dilations": [2, 3], "strides": [1, 2]},
        {"auto_pad": "VALID", "strides": [2, 3]},
        *({"auto_pad": mode, "strides": s} for mode in ("SAME_UPPER", "SAME_LOWER") for s in ([2, 2], [1, 4])),
    ]
    return [m("Conv", x, shared, **attrs) for attrs in variants]


def build_conv_transpose(m: ModelBuilder) -> list[str]:
    x, weights = m.add_input(1, 4, 3, 2), m.add_constant(m.make_noise(4, 2, 3, 2))
    variants: list[dict[str, Any]] = [
        {"pads": [1, 0, 1, 1], "output_padding": [1, 1]},
        {"output_padding": [1, 0]},
        {"pads": [0, 1, 2, 0], "dilations": [2, 3]},
        {"auto_pad": "SAME_UPPER"},
        {"auto_pad": "SAME_LOWER"},
        {"output_shape": [6, 3]},
    ]
    grouped = m("ConvTranspose", x, weights, m.make_noise(4), group=2, strides=[2, 1], pads=[3, 0, 0, 1])
    return [grouped, *(m("ConvTranspose", x, weights, m.make_noise(2), strides=[2, 2], **attrs) for attrs in variants)]


def build_pool_edges(m: ModelBuilder) -> list[str]:
    x = m.add_input(1, 2, 6, 5)
    variants: list[dict[str, Any]] = [
        {"kernel_shape": [3, 3], "strides": [2, 3], "pads": [1, 0, 1, 1], "ceil_mode": 1},
        {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1},
        {"kernel_shape": [2, 3], "strides": [2, 1], "dilations": [2, 2], "pads": [0, 1, 0, 2], "ceil_mode": 1},
        {"kernel_shape": [3, 2], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
    ]
    averages = [m("AveragePool", x, count_include_pad=counts, **attrs) for attrs in variants for counts in (0, 1)]
    return averages + [m("MaxPool", x, **attrs) for attrs in variants]


def build_pad_before_window(m: ModelBuilder) -> list[str]:
    x, weights, pads = m.add_input(1, 2, 4, 4), m.add_constant(m.make_noise(1, 2, 3, 3)), [0, 0, 1, 0, 0, 0, 2, 1]
    padded = [m("Pad", x, pads), m("Pad", m("Relu", x), pads), m("Pad", x, pads, np.float32(0.5))]
    padded += [m("Pad", x, pads, mode="reflect"), m("Pad", x, [0, 0, -1, 2, 0, 0, 1, -1])]
    window = {"kernel_shape": [3, 3], "strides": [2, 1]}
    results = [m("Conv", each, weights, pads=[1, 0, 0, 1]) for each in padded]
    results += [m("MaxPool", each, **window) for each in padded[:3]]
    return results + [m("AveragePool", each, pads=[1, 0, 0, 1], ceil_mode=1, **window) for each in padded[:3]]


def build_pad_axes(m: ModelBuilder) -> list[str]:
    x = m.add_input(2, 3, 3, 2)
    return [m("Pad", x, [1, 2, 0, 1], None, [-1, 1], mode=mode) for mode in ("constant", "edge", "wrap", "reflect")]


def build_reduce_axes_as_input(m: ModelBuilder) -> list[str]:
    x = m("Conv", m.add_input(2, 2, 3, 4), m.make_noise(3, 2, 1, 1))
    results = [m("ReduceMean", x, axes, keepdims=keep) for axes in ([-1, -2], [1], [0, 3]) for keep in (0, 1)]
    return [*results, m("ReduceMean", x), m("ReduceMean", x, noop_with_empty_axes=1), m("ReduceMax", x, [1])]


def build_split_num_outputs(m: ModelBuilder) -> list[str]:
    x = m("Conv", m.add_input(1, 2, 5, 2), m.make_noise(7, 2, 1, 1))
    return m.add_node(3, "Split", x, axis=1, num_outputs=3) + m.add_node(2, "Split", x, axis=-2, num_outputs=2)


def build_resize_coordinates(m: ModelBuilder) -> list[str]:
    x, results = m.add_input(1, 1, 4, 6), []
    for mapping in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "align_corners"):
        attrs = {"coordinate_transformation_mode": mapping, "axes": [3, 2]}
        results += [m("Resize", x, None, None, [3, 1], mode="linear", **attrs)]
        results += [m("Resize", x, None, to_f32(0.5, 1.75), mode="linear", **attrs)]
        for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"):
            results += [m("Resize", x, None, None, [3, 7], nearest_mode=rounding, **attrs)]
        if mapping != "align_corners":
            results += [m("Resize", x, None, to_f32(0.6, 1.3), mode="linear", **attrs)]
    return results


def build_resize_options(m: ModelBuilder) -> list[str]:
    x = m.add_input(1, 2, 3, 4)
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    region = to_f32(0, 0, 0.25, -0.2, 1, 1, 1.25, 0.8)
    results = [m("Resize", x, region, None, [1, 2, 4, 5], mode=mode, **crop) for mode in ("linear", "nearest")]
    for policy in ("not_larger", "not_smaller"):
        results += [m("Resize", x, None, None, [5, 5], axes=[2, 3], keep_aspect_ratio_policy=policy, mode="linear")]
    return [*results, m("Resize", x, None, to_f32(1, 2, 1, 0.5))]


def build_resize_from_pytorch(m: ModelBuilder) -> list[str]:
    m.producer = "pytorch"
    attrs = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    return [m("Resize", m.add_input(1, 1, 5, 3), None, to_f32(1, 1, 0.5, 1.5), **attrs)]


def build_resize_opset_10(m: ModelBuilder) -> list[str]:
    m.opset = 10
    x = m.add_input(1, 1, 5, 3)
    return [m("Resize", x, to_f32(1, 1, 0.6, 2.5), mode=mode) for mode in ("nearest", "linear")]


def build_softmax_opset_11(m: ModelBuilder) -> list[str]:
    m.opset = 11
    x = m("Conv", m.add_input(2, 2, 2, 3), m.make_noise(3, 2, 1, 1))
    return [m("Softmax", x), m("Softmax", x, axis=2)]


def build_depth_and_space(m: ModelBuilder) -> list[str]:
    x = m("Conv", m.add_input(1, 1, 2, 4), m.make_noise(8, 1, 3, 3), m.make_noise(8), pads=[1, 1, 1, 1])
    results = [m("SpaceToDepth", x, blocksize=2)]
    for mode in ("DCR", "CRD"):
        results += [m("DepthToSpace", m("Conv", x, m.make_noise(8, 8, 1, 1), m.make_noise(8)), blocksize=2, mode=mode)]
    return results


def build_batch_norm_folding(m: ModelBuilder) -> list[str]:
    x = m.add_input(1, 2, 3, 3)
    weights, bias = m.add_constant(m.make_noise(3, 2, 2, 2)), m.add_constant(m.make_noise(3))
    variance = m.make_noise(3) ** 2
    normalized = m("BatchNormalization", m("Conv", x, weights, bias), *(m.make_noise(3) for _ in range(3)), variance)
    deviation = m("Pow", m("Add", variance.reshape(3, 1, 1), np.float32(1e-3)), np.float32(0.5))
    decomposed = m("Div", m("Sub", m("Conv", x, weights, bias), m.make_noise(1, 3, 1, 1)), deviation)
    affine = m("Add", m("Mul", decomposed, m.make_noise(3, 1, 1)), m.make_noise(3, 1, 1))
    return [normalized, affine, m("Conv", x, weights, bias)]


def build_layouts(m: ModelBuilder) -> list[str]:
    x = m("Conv", m.add_input(2, 1, 2, 3), m.make_noise(6, 1, 1, 1))
    shuffled = m("Reshape", m("Transpose", m("Reshape", x, [2, 2, 3, 2, 3]), perm=[0, 2, 1, 3, 4]), [0, -1, 2, 3])
    low, high = m.add_node(2, "Split", shuffled, [3, 3], axis=1)
    return [
        m("Concat", high, m.make_noise(2, 1, 2, 3), m("Sigmoid", low), axis=1),
        m("Concat", low, m.add_input(2, 3, 1, 3), axis=2),
        m("Sub", m.add_input(2, 1, 2, 1), m("Div", m("GlobalAveragePool", x), m.make_noise(3))),
        m("Transpose", m("Reshape", x, [9, 8])),
        m("Slice", x, [-1, 5], [-100, 0], [3, 1], [-1, -2]),
        m("Gather", x, np.array([[5, 0], [0, -2]]), axis=1),
        m("Gemm", m("Flatten", x), m.make_noise(2, 36), m.make_noise(2), transB=1, alpha=0.5, beta=2.0),
        m("MatMul", m("Transpose", x, perm=[0, 2, 3, 1]), m.make_noise(6, 2)),
        m("MatMul", low, m.make_noise(3, 3, 2)),
        m("MatMul", low, m.make_noise(3)),
    ]


def build_shape_arithmetic(m: ModelBuilder) -> list[str]:
    x = m.add_input(2, 3, 2, 5)
    sizes = m("Shape", x)
    batch = m("Unsqueeze", m("Gather", sizes, np.int64(0)), [0])
    scaled = m("Floor", m("Mul", m("Cast", m("Shape", x, start=2), to=onnx.TensorProto.FLOAT), np.float32(1.5)))
    larger = m("Concat", m("Slice", sizes, [0], [2]), m("Cast", scaled, to=onnx.TensorProto.INT64), axis=0)
    ones = m("ConstantOfShape", [4], value=onnx.numpy_helper.from_array(np.array([1])))
    expanded_shape = m("Where", m("Equal", [-1, 2, -1, -1], m("Neg", ones)), ones, [-1, 2, -1, -1])
    ramp = m("Range", np.float32(0), np.float32(1), np.float32(0.2))
    return [
        m("Reshape", x, m("Concat", batch, m("Div", [-7], [5]), axis=0)),
        m("Resize", x, None, None, larger),
        m("Expand", m("Slice", x, [2], [2**63 - 1], [1]), expanded_shape),
        m("Add", x, m("CastLike", ramp, x)),
    ]


def build_integer_arithmetic(m: ModelBuilder) -> list[str]:
    a, b = m.add_input(40, dtype=np.int8), m.add_input(40, dtype=np.int8)
    results = [m(op, a, b) for op in ("Add", "Sub", "Mul")] + [m("Div", a, np.int8(-7)), m("Relu", a)]
    real = m("Mul", m("Cast", a, to=onnx.TensorProto.FLOAT), np.float32(0.7))
    return [*results, m("Cast", a, to=onnx.TensorProto.UINT8), m("Cast", real, to=onnx.TensorProto.INT8)]


def build_rounding_ties(m: ModelBuilder) -> list[str]:
    halves = m("DequantizeLinear", m.add_input(2, 3, 8, dtype=np.int8), np.float32(0.5))
    results = [m("QuantizeLinear", halves, np.float32(1), zero) for zero in (np.uint8(31), np.int8(-3), np.int8(4))]
    scales, zero_points = to_f32(1, 0.25, 2), np.array([3, -100, 8], np.int8)
    per_channel = m("QuantizeLinear", halves, scales, zero_points, axis=-2)
    constant = m.add_qdq(m.add_constant(np.arange(-4, 4, dtype=np.float32) / 2), 1, np.int8(1))
    return [*results, m("DequantizeLinear", per_channel, scales, zero_points), m("Add", halves, constant)]


def build_scale_axes(m: ModelBuilder) -> list[str]:
    x = m.add_qdq(m.add_input(1, 4, 2, 2), 1 / 32, np.int8(-5))
    bias = m("DequantizeLinear", m.make_noise(4, dtype=np.int32), np.float32(1 / 64))
    row = m("Flatten", x)
    results = [m("Conv", x, m.add_weights(4, 4, 2, 1, axis=axis), bias) for axis in (0, 1)]
    results += [m("ConvTranspose", x, m.add_weights(4, 4, 2, 2, axis=axis), strides=[2, 2]) for axis in (0, 1)]
    results += [m("ConvTranspose", x, m.add_weights(4, 2, 2, 2, axis=1), group=2, strides=[2, 1])]
    results += [m("Gemm", row, m.add_weights(16, 4, axis=axis), to_f32(1, -2, 0.5, 3), alpha=0.5) for axis in (0, 1)]
    results += [m("MatMul", row, m("Transpose", m.add_weights(4, 16, axis=0, dtype=np.uint8)))]
    return [m.add_qdq(each, 1 / 4, np.uint8(121)) for each in results]


def build_quantized_chains(m: ModelBuilder) -> list[str]:
    x = m("DequantizeLinear", m.add_input(1, 2, 4, 4, dtype=np.uint8), np.float32(1 / 32), np.uint8(100))
    conv = m("Conv", x, m.add_weights(2, 2, 3, 3, axis=0), pads=[1, 1, 1, 1])
    y = m.add_qdq(m("Clip", conv, np.float32(-1), np.float32(6)), 1 / 16, np.int8(-20))
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    results = [m("Mul", x, m("Sigmoid", x)), m("HardSwish", x), m("Relu", m("Add", x, y)), m("Concat", x, y, axis=1)]
    results += [m("AveragePool", x, **window), m("MaxPool", y, **window), m("Mul", x, m("Tanh", y))]
    results += [m("Pad", y, [0, 0, 1, 0, 0, 0, 0, 1], np.float32(fill)) for fill in (0, 0.3)]
    results += [m("Resize", x, None, to_f32(1, 1, 1, 2), mode=mode) for mode in ("nearest", "linear")]
    return [m("QuantizeLinear", each, np.float32(1 / 16), np.int8(7)) for each in results]


def build_quantized_operators(m: ModelBuilder) -> list[str]:
    x = (m.add_input(1, 2, 4, 4, dtype=np.uint8), np.float32(1 / 32), np.uint8(100))
    out = (np.float32(1 / 8), np.uint8(120))

    def make_weights(*shape: int, filters: int) -> tuple[np.ndarray, ...]:
        return m.make_noise(*shape, dtype=np.int8) // 2, m.make_scales(filters), np.zeros(filters, np.int8)

    bias = m.make_noise(2, dtype=np.int32) * 20
    y = (m("QLinearConv", *x, *make_weights(2, 1, 3, 3, filters=2), *out, bias, group=2, pads=[1, 1, 1, 1]), *out)
    row = (m("Flatten", x[0]), *x[1:])
    return [
        m("com.microsoft.QLinearAdd", *x, *y, *out),
        m("com.microsoft.QLinearMul", *x, *y, *out),
        m("com.microsoft.QLinearSigmoid", *x, np.float32(1 / 256), np.uint8(0)),
        m("com.microsoft.QLinearLeakyRelu", *x, *out, alpha=0.25),
        m("com.microsoft.QLinearConcat", *out, *x, *y, axis=1),
        m("com.microsoft.QLinearAveragePool", *x, *out, kernel_shape=[2, 2]),
        *(m("com.microsoft.QLinearGlobalAveragePool", *x, *out, channels_last=last) for last in (0, 1)),
        m("com.microsoft.QGemm", *row, *make_weights(2, 32, filters=2), bias, *out, transB=1, alpha=0.5),
        m("com.microsoft.QGemm", *row, *make_weights(32, 2, filters=2), bias),
        m("QLinearMatMul", *x, *make_weights(4, 3, filters=3), *out),
        m("DequantizeLinear", x[0], np.float32(1 / 4), np.uint8(3)),
    ]


def main() -> None:
    CASES_DIRECTORY.mkdir(exist_ok=True)
    for function_name, build in list(globals().items()):
        if (name := function_name.removeprefix("build_")) != function_name:
            model = ModelBuilder(name)
            (CASES_DIRECTORY / f"{name}.onnx").write_bytes(model.record_outputs(build(model)))


if __name__ == "__main__":
    main()
