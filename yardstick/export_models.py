#!/usr/bin/env python3
"""Exports common float CNNs with PyTorch's exporter, each with an input and ONNX Runtime's output for it."""

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort
import torch
from torch import Tensor, nn
from torchvision import models

from make_models import load_photograph, make_imagenet_input


class ResidualBlock(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) + x


def make_conv(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Conv2d(in_channels, out_channels, 3, padding=1)


def make_conv_bn(in_channels: int, out_channels: int, size: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(in_channels, out_channels, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels))


def make_mean_shift(sign: int) -> nn.Module:
    """Returns a frozen 1x1 convolution that adds `sign` times DIV2K's mean color, as in the EDSR paper's code."""
    shift = nn.Conv2d(3, 3, 1).requires_grad_(False)
    shift.weight.copy_(torch.eye(3).view(3, 3, 1, 1))
    shift.bias.copy_(sign * 255 * torch.tensor([0.4488, 0.4371, 0.4040]))
    return shift


def make_edsr_baseline(width: int = 64, block_count: int = 16) -> nn.Module:
    body = [ResidualBlock(make_conv(width, width), nn.ReLU(), make_conv(width, width)) for _ in range(block_count)]
    tail = [make_conv(width, 4 * width), nn.PixelShuffle(2), make_conv(width, 3)]
    return nn.Sequential(
        make_mean_shift(-1),
        make_conv(3, width),
        ResidualBlock(*body, make_conv(width, width)),
        *tail,
        make_mean_shift(+1),
    )


def make_double_conv(in_channels: int, width: int) -> nn.Module:
    return nn.Sequential(make_conv_bn(in_channels, width, 3), nn.ReLU(), make_conv_bn(width, width, 3), nn.ReLU())


class UNetLevel(nn.Module):
    """One resolution level of a U-Net, which contains `depth` nested lower-resolution levels."""

    def __init__(self, in_channels: int, width: int, depth: int) -> None:
        super().__init__()
        self.encode = make_double_conv(in_channels, width)
        inner = UNetLevel(width, 2 * width, depth - 1) if depth > 1 else make_double_conv(width, 2 * width)
        self.coarser = nn.Sequential(nn.MaxPool2d(2), inner, nn.ConvTranspose2d(2 * width, width, 2, stride=2))
        self.decode = make_double_conv(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        skip = self.encode(x)
        return self.decode(torch.cat([skip, self.coarser(skip)], dim=1))


def make_unet(width: int = 32, class_count: int = 2) -> nn.Module:
    return nn.Sequential(UNetLevel(3, width, depth=4), nn.Conv2d(width, class_count, 1))


class RepVggBlock(nn.Module):
    """A RepVGG block in its training form, with parallel branches that are not merged into one convolution."""

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.branch_3x3 = make_conv_bn(in_channels, out_channels, 3, stride)
        self.branch_1x1 = make_conv_bn(in_channels, out_channels, 1, stride)
        self.identity = nn.BatchNorm2d(in_channels) if stride == 1 else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.branch_3x3(x) + self.branch_1x1(x)
        return torch.relu(y if self.identity is None else y + self.identity(x))


def make_repvgg_a0() -> nn.Module:
    blocks, in_channels = [], 3
    for width, count in [(48, 1), (48, 2), (96, 4), (192, 14), (1280, 1)]:
        blocks += [RepVggBlock(in_channels, width, 2)] + [RepVggBlock(width, width, 1) for _ in range(count - 1)]
        in_channels = width
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(in_channels, 1000))


def make_raw_input(name: str, size: int) -> np.ndarray:
    return np.ascontiguousarray(load_photograph(name, size, size).transpose(0, 3, 1, 2), np.float32)


@dataclass(frozen=True)
class ModelSpec:
    make_model: Callable[[], nn.Module]
    size: int = 224
    make_input: Callable[[str, int], np.ndarray] = make_imagenet_input


MODEL_SPECS = {
    "resnet18": ModelSpec(models.resnet18),
    "edsr_baseline": ModelSpec(make_edsr_baseline, 128, make_raw_input),
    "unet": ModelSpec(make_unet, 256),
    "squeezenet1_1": ModelSpec(models.squeezenet1_1),
    "mobilenet_v2": ModelSpec(models.mobilenet_v2),
    "efficientnet_b0": ModelSpec(models.efficientnet_b0),
    "resnext50": ModelSpec(models.resnext50_32x4d),
    "densenet121": ModelSpec(models.densenet121),
    "inception_v3": ModelSpec(partial(models.inception_v3, aux_logits=False, init_weights=False), 299),
    "repvgg_a0": ModelSpec(make_repvgg_a0),
    "vgg16": ModelSpec(models.vgg16),
}


def randomize_parameters(model: nn.Module, batch: Tensor) -> None:
    """Randomizes biases and batch-norm scales, whose defaults would hide errors, and takes statistics from `batch`."""
    for name, parameter in model.named_parameters():
        if name.endswith("bias") and parameter.requires_grad:
            parameter.uniform_(-0.1, 0.1)
    model.eval()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.weight.uniform_(0.5, 1.5)
            module.momentum = 1
            module.train()
    model(batch)
    model.eval()


def export_model(name: str, spec: ModelSpec, output_directory: Path) -> None:
    torch.manual_seed(0)
    model = spec.make_model()
    photographs = [spec.make_input(each, spec.size) for each in ["chelsea", "astronaut", "coffee", "rocket"]]
    x, other_input = photographs[:2]
    with torch.no_grad():
        randomize_parameters(model, torch.from_numpy(np.concatenate(photographs)))
        torch_output = model(torch.from_numpy(x)).numpy()
    path = output_directory / f"{name}.onnx"
    torch.onnx.export(
        model, (torch.from_numpy(x),), path, input_names=["input"], output_names=["output"], verbose=False
    )

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = torch.get_num_threads()
    session = ort.InferenceSession(path, options)
    expected, other_output = (session.run(None, {"input": each})[0] for each in (x, other_input))
    np.save(output_directory / f"{name}_input.npy", x)
    np.save(output_directory / f"{name}_expected.npy", expected)
    error, change = (np.abs(each - expected).max() / np.abs(expected).max() for each in (torch_output, other_output))
    print(f"{name:16} relative difference: {error:.1e} from PyTorch, {change:.2f} for another input", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODEL_SPECS, default=list(MODEL_SPECS), help="(default: all)")
    args = parser.parse_args()
    try:
        args.output_directory.mkdir(parents=True, exist_ok=True)
        for name in args.models:
            export_model(name, MODEL_SPECS[name], args.output_directory)
    except OSError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
