#!/usr/bin/env python3
"""Exports deployed architectures from their own packages, each with an input and ONNX Runtime's first output for it."""

import argparse
import importlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0")

import numpy as np
import onnx
import onnxruntime as ort
import timm
import torch
import transformers
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from torch import Tensor, nn
from torchvision import models

from make_models import make_imagenet_input


class ForwardWrapper(nn.Module):
    """Runs `call(model, x)`, which adds the steps around `model` or selects its outputs."""

    def __init__(self, model: nn.Module, call: Callable[[nn.Module, Tensor], Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, x: Tensor) -> Any:
        return self.call(self.model, x)


def select_outputs(model: nn.Module, *names: str) -> nn.Module:
    def call(model: nn.Module, x: Tensor) -> tuple[Tensor, ...]:
        outputs = model(x)
        return tuple(outputs[name] for name in names)

    return ForwardWrapper(model, call)


def initialize_statistics(model: nn.Module, size: int) -> nn.Module:
    """Randomizes the parameters that start at zero, and takes batch-norm statistics from one random batch."""
    for parameter in model.parameters():
        if parameter.is_floating_point() and parameter.abs().max() < 1e-4:
            parameter.normal_(0, 0.1)
    model.eval()
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    if norms:
        model(torch.rand(4, 3, size, size))
    for norm in norms:
        norm.running_var.add_(0.05)
    return model.eval()


def make_spandrel_model(name: str, **options: int) -> nn.Module:
    return getattr(importlib.import_module(f"spandrel.architectures.{name}"), name)(**options)


make_srvgg = partial(make_spandrel_model, "Compact", num_feat=64, num_conv=16, upscale=4)


def upscale_pixels(model: nn.Module, x: Tensor) -> Tensor:
    y = model(x.permute(0, 3, 1, 2).float() / 255)
    return (y.clamp(0, 1) * 255).round().to(torch.uint8).permute(0, 2, 3, 1)


def make_yolo(config: str, size: int) -> nn.Module:
    from ultralytics import YOLO, settings

    settings.update(sync=False)
    model = initialize_statistics(YOLO(config).model, size).fuse(verbose=False).eval()
    for module in model.modules():  # These settings are those of the package's own exporter.
        if hasattr(module, "export") and hasattr(module, "nl"):
            module.export, module.format, module.dynamic = True, "onnx", False
        elif type(module).__name__ in ("C2f", "C3k2"):
            module.forward = module.forward_split
    return model


def make_rtdetr() -> nn.Module:
    backbone = transformers.RTDetrResNetConfig(
        depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic", out_indices=[2, 3, 4]
    )
    config = transformers.RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[128, 256, 512],
        decoder_layers=2,
        hidden_expansion=0.5,
        freeze_backbone_batch_norms=False,
    )
    return select_outputs(transformers.RTDetrForObjectDetection(config), "logits", "pred_boxes")


def make_depth_anything() -> nn.Module:
    model = transformers.DepthAnythingForDepthEstimation(transformers.DepthAnythingConfig())
    return select_outputs(model, "predicted_depth")


def make_segmenter(name: str, convert_logits: Callable[[Tensor], Tensor] = lambda logits: logits) -> nn.Module:
    model = models.get_model(name, weights=None, weights_backbone=None, num_classes=21)
    return ForwardWrapper(model, lambda model, x: convert_logits(model(x)["out"]))


def make_instance_norm_block(in_channels: int, width: int) -> nn.Module:
    layers = []
    for channels in (in_channels, width):
        layers += [nn.Conv2d(channels, width, 3, padding=1), nn.InstanceNorm2d(width, affine=True), nn.LeakyReLU()]
    return nn.Sequential(*layers)


class InstanceNormUNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(make_instance_norm_block(*sizes) for sizes in [(3, 32), (32, 64), (64, 128)])
        self.upsamplers = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in (64, 32))
        self.decoders = nn.ModuleList(make_instance_norm_block(2 * width, width) for width in (64, 32))
        self.head = nn.Conv2d(32, 4, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.encoders[0](x)]
        for encoder in self.encoders[1:]:
            skips.append(encoder(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for upsampler, decoder in zip(self.upsamplers, self.decoders, strict=True):
            x = decoder(torch.cat([upsampler(x), skips.pop()], 1))
        return self.head(x)


@dataclass(frozen=True)
class ModelSpec:
    make_model: Callable[[int], nn.Module]  # The argument is the input's height and width.
    size: int = 224
    is_trained: bool = False
    takes_pixels: bool = False  # Whether the input is uint8 NHWC.
    is_dynamic: bool = False


def specify_seeded(make_model: Callable[[], nn.Module], size: int = 224, **options: bool) -> ModelSpec:
    return ModelSpec(lambda size: initialize_statistics(make_model(), size), size, **options)


def specify_trained(class_name: str, repository: str, *outputs: str, size: int = 224) -> ModelSpec:
    def load_model(_: int) -> nn.Module:
        return select_outputs(getattr(transformers, class_name).from_pretrained(repository), *outputs)

    return ModelSpec(load_model, size, is_trained=True)


def make_deit(size: int) -> nn.Module:
    return initialize_statistics(timm.create_model("deit_small_patch16_224", img_size=size), size)


make_lraspp = partial(make_segmenter, "lraspp_mobilenet_v3_large")
MODEL_SPECS = {
    "srvgg_compact": specify_seeded(make_srvgg, 64),
    "srvgg_dynamic": specify_seeded(make_srvgg, 64, is_dynamic=True),
    "srvgg_uint8_io": specify_seeded(lambda: ForwardWrapper(make_srvgg(), upscale_pixels), 64, takes_pixels=True),
    "realesrgan_rrdb": specify_seeded(partial(make_spandrel_model, "ESRGAN", num_blocks=6), 48),
    "resnet18": specify_seeded(models.resnet18),
    "resnet18_topk": specify_seeded(
        lambda: ForwardWrapper(models.resnet18(), lambda model, x: tuple(model(x).softmax(-1).topk(5)))
    ),
    "mobilenetv4": specify_seeded(partial(timm.create_model, "mobilenetv4_conv_small")),
    "convnext_t": specify_seeded(partial(timm.create_model, "convnext_tiny")),
    "deit_small": ModelSpec(make_deit),
    "yolov8n": ModelSpec(partial(make_yolo, "yolov8n.yaml"), 320),
    "yolo11n": ModelSpec(partial(make_yolo, "yolo11n.yaml"), 320),
    "rtdetr_r18": specify_seeded(make_rtdetr, 320),
    "deeplabv3_mbv3": specify_seeded(partial(make_segmenter, "deeplabv3_mobilenet_v3_large"), 256),
    "lraspp": specify_seeded(make_lraspp, 256),
    "lraspp_argmax": specify_seeded(partial(make_lraspp, lambda logits: logits.argmax(1).to(torch.uint8)), 256),
    "unet_instancenorm": specify_seeded(InstanceNormUNet, 128),
    "depth_anything_s": specify_seeded(make_depth_anything, 252),
    "vit_base": specify_trained("AutoModelForImageClassification", "google/vit-base-patch16-224", "logits"),
    "dinov2_small": specify_trained("AutoModel", "facebook/dinov2-small", "last_hidden_state", "pooler_output"),
    "detr_resnet50": specify_trained(
        "AutoModelForObjectDetection", "facebook/detr-resnet-50", "logits", "pred_boxes", size=480
    ),
}


def convert_to_float16(model: onnx.ModelProto, path: Path, _: np.ndarray) -> None:
    converted = OnnxModel(convert_float_to_float16(model, keep_io_types=True))
    converted.topological_sort()
    onnx.save(converted.model, path)


def quantize_dynamically(model: onnx.ModelProto, path: Path, _: np.ndarray) -> None:
    quantization.quantize_dynamic(model, path, weight_type=quantization.QuantType.QUInt8)


class CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, x: np.ndarray) -> None:
        self.inputs: Iterator[np.ndarray] = iter([x, np.random.default_rng(0).random(x.shape, np.float32)])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({"input": x} for x in self.inputs), None)


def quantize_statically(model: onnx.ModelProto, path: Path, x: np.ndarray) -> None:
    activation_type = quantization.QuantType.QUInt8
    quantization.quantize_static(model, path, CalibrationReader(x), per_channel=True, activation_type=activation_type)


# ONNX Runtime's conversions of the exports, each with the name of its source.
CONVERSIONS = {
    "resnet18_fp16": ("resnet18", convert_to_float16),
    "resnet18_qdq": ("resnet18", quantize_statically),
    "resnet18_dynquant": ("resnet18", quantize_dynamically),
    "srvgg_qdq": ("srvgg_compact", quantize_statically),
    "yolov8n_qdq": ("yolov8n", quantize_statically),
}


@torch.no_grad()
def export_model(spec: ModelSpec, scale: int, path: Path) -> np.ndarray:
    """Writes the model to `path`, and returns its input: a photograph for trained weights, and otherwise noise."""
    torch.manual_seed(0)
    size = scale * spec.size
    model = spec.make_model(size).eval()
    if spec.is_trained:
        x = torch.from_numpy(make_imagenet_input("chelsea", size))
    elif spec.takes_pixels:
        x = torch.randint(0, 256, (1, size, size, 3), dtype=torch.uint8)
    else:
        x = torch.rand(1, 3, size, size)
    model(x)  # YOLO computes its anchors in its first call.
    dynamic_shapes = ({2: "height", 3: "width"},) if spec.is_dynamic else None
    torch.onnx.export(
        model, (x,), path, input_names=["input"], external_data=False, verbose=False, dynamic_shapes=dynamic_shapes
    )
    return x.numpy()


def write_case(name: str, scale: int, output_directory: Path) -> None:
    path = output_directory / f"{name}.onnx"
    source, convert_model = CONVERSIONS.get(name, (name, None))
    x = export_model(MODEL_SPECS[source], scale, path)
    if convert_model:
        model = onnx.load(path)
        del model.graph.value_info[:]
        convert_model(model, path, x)
    expected = ort.InferenceSession(path).run(None, {"input": x})[0]
    np.save(output_directory / f"{name}_input.npy", x)
    np.save(output_directory / f"{name}_expected.npy", expected)
    print(f"{name:18} {x.shape} > {expected.shape}", flush=True)


def main() -> None:
    names = [*MODEL_SPECS, *CONVERSIONS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--models", nargs="+", choices=names, default=names, help="(default: all)")
    parser.add_argument("--scale", type=int, default=1, help="multiplies each input's height and width")
    args = parser.parse_args()
    args.output_directory.mkdir(parents=True, exist_ok=True)
    for name in args.models:
        write_case(name, args.scale, args.output_directory)


if __name__ == "__main__":
    main()
