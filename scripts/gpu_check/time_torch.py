"""Usage: time_torch.py DEVICE MODEL SHAPE FILE PRECISION...

Times ResNet-50 v1.5 with its batch norms folded, or EDSR's layers in floating point, in PyTorch. A PRECISION is fp32,
tf32 or fp16. It appends a JSON line to FILE for each configuration.
On a GPU the model runs in cuDNN, launched as one CUDA graph and timed by device events.
"""

from __future__ import annotations

import copy
import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable

import torch

RUN_COUNT = 200
WARM_UP_COUNT = 3
MAX_TIMING_SECONDS = 2


class ConvLayer:
    def __init__(self, in_channels: int, out_channels: int, size: int = 1, stride: int = 1) -> None:
        self.weight = torch.randn(out_channels, in_channels, size, size) / (in_channels * size * size) ** 0.5
        self.bias = torch.randn(out_channels) / 8
        self.conv_arguments = ((stride, stride), (size // 2, size // 2), (1, 1), 1)

    def convert_weights(self, device: str, dtype: torch.dtype, layout: torch.memory_format) -> None:
        self.weight = self.weight.to(device, dtype, memory_format=layout)
        self.bias = self.bias.to(device, dtype)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return torch.conv2d(x, self.weight, self.bias, *self.conv_arguments)

    def apply_with_relu(self, x: torch.Tensor, fused: bool, skip: torch.Tensor | None = None) -> torch.Tensor:
        if not fused:
            return (self(x) if skip is None else self(x).add_(skip)).relu_()
        if skip is None:
            return torch.cudnn_convolution_relu(x, self.weight, self.bias, *self.conv_arguments)
        return torch.cudnn_convolution_add_relu(x, self.weight, skip, 1, self.bias, *self.conv_arguments)


class ResNet50:
    has_relu = True

    def __init__(self) -> None:
        self.stem = ConvLayer(3, 64, 7, 2)
        self.blocks: list[list[ConvLayer]] = []
        channels = 64
        for stage, count in enumerate((3, 4, 6, 3)):
            width = 64 << stage
            for block in range(count):
                stride = 2 if stage > 0 and block == 0 else 1
                convs = [ConvLayer(channels, width), ConvLayer(width, width, 3, stride), ConvLayer(width, 4 * width)]
                self.blocks.append(convs + ([ConvLayer(channels, 4 * width, 1, stride)] if block == 0 else []))
                channels = 4 * width
        self.classifier = torch.nn.Linear(channels, 1000)

    def convert_weights(self, device: str, dtype: torch.dtype, layout: torch.memory_format) -> None:
        for conv in itertools.chain([self.stem], *self.blocks):
            conv.convert_weights(device, dtype, layout)
        self.classifier.to(device, dtype)

    def __call__(self, x: torch.Tensor, fused: bool) -> torch.Tensor:
        x = torch.max_pool2d(self.stem.apply_with_relu(x, fused), 3, 2, 1)
        for first, second, third, *shortcut in self.blocks:
            skip = shortcut[0](x) if shortcut else x
            x = third.apply_with_relu(second.apply_with_relu(first.apply_with_relu(x, fused), fused), fused, skip)
        return self.classifier(x.mean((2, 3)))


class Edsr:
    has_relu = False

    def __init__(self) -> None:
        self.convs = [ConvLayer(3, 256, 3), *(ConvLayer(256, 256, 3) for _ in range(17)), ConvLayer(256, 12, 3)]
        self.upscale_weight = torch.randn(12, 3, 2, 2) / 12**0.5

    def convert_weights(self, device: str, dtype: torch.dtype, layout: torch.memory_format) -> None:
        for conv in self.convs:
            conv.convert_weights(device, dtype, layout)
        self.upscale_weight = self.upscale_weight.to(device, dtype, memory_format=layout)

    def __call__(self, x: torch.Tensor, _fused: bool) -> torch.Tensor:
        first, *blocks, post_residual, pre_upscale = self.convs
        x = features = first(x)
        for conv in blocks:
            x = torch.add(x, conv(x), alpha=0.1)
        return torch.conv_transpose2d(pre_upscale(post_residual(x).add_(features)), self.upscale_weight, stride=2)


def time_graph(run: Callable[[], torch.Tensor]) -> tuple[torch.Tensor, list[float]]:
    # cuDNN selects its algorithms in the warm-up, which must not be on the default stream.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_COUNT):
            run()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = run()
    start_seconds = time.perf_counter()
    graph.replay()
    torch.cuda.synchronize()
    run_count = min(RUN_COUNT, WARM_UP_COUNT + int(MAX_TIMING_SECONDS / (time.perf_counter() - start_seconds)))
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(run_count)]
    for start, end in events:
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    return output.cpu(), [start.elapsed_time(end) / 1e3 for start, end in events]


def time_calls(run: Callable[[], torch.Tensor]) -> tuple[torch.Tensor, list[float]]:
    seconds = []
    for _ in range(2 * WARM_UP_COUNT):
        start = time.perf_counter()
        output = run()
        seconds.append(time.perf_counter() - start)
    return output, seconds[WARM_UP_COUNT:]


def time_config(
    model: ResNet50 | Edsr, image: torch.Tensor, precision: str, channels_last: bool, fused: bool
) -> tuple[torch.Tensor, float]:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    dtype = torch.float16 if precision == "fp16" else torch.float32
    layout = torch.channels_last if channels_last else torch.contiguous_format
    converted = copy.deepcopy(model)
    converted.convert_weights(image.device.type, dtype, layout)
    x = image.to(dtype, memory_format=layout)
    output, seconds = (time_graph if image.is_cuda else time_calls)(lambda: converted(x, fused))
    return output.float(), statistics.median(seconds)


def main() -> None:
    device, model_name, shape, path, *precisions = sys.argv[1:]
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    on_gpu = device != "cpu"
    library = f"cuDNN {torch.backends.cudnn.version()}" if on_gpu else f"PyTorch {torch.__version__} on the CPU"
    image = torch.randn(*map(int, shape.split("x"))).to(device)
    model = Edsr() if model_name == "edsr" else ResNet50()
    if model_name == "edsr":
        image = image.permute(0, 3, 1, 2)
    expected = None
    # Fused configurations run last, because they are the most likely to fail and the timeout may expire.
    fusion_choices = [False, True] if on_gpu and model.has_relu else [False]
    for fused, precision, channels_last in itertools.product(fusion_choices, precisions, [True, False]):
        if precision == "tf32" and not on_gpu:
            continue
        config = ("channels_last" if channels_last else "NCHW") + (", fused" if fused else "")
        output, seconds = time_config(model, image, precision, channels_last, fused)
        expected = output if expected is None else expected
        error = float((output - expected).abs().max() / expected.abs().max())
        print(f"{config}, {precision}: {seconds * 1e3:.3f} ms, {error:.1e} relative error", flush=True)
        if error <= (1e-3 if precision == "fp32" else 2e-2):
            row = {"library": library, "precision": precision, "config": config, "seconds": seconds}
            with open(path, "a") as file:
                print(json.dumps(row), file=file)


if __name__ == "__main__":
    main()
