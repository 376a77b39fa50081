"""Loads a model into each runtime. As a script, this module is one runtime's worker process for time_peers.py."""

import importlib
import importlib.util
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import cpu
import hone_library
import worker

# ONNX Runtime and OpenVINO send telemetry unless it is disabled before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

InferenceFunction = Callable[[], np.ndarray]


def load_onnxruntime(model: Path, x: np.ndarray, thread_count: int) -> InferenceFunction:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = thread_count
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: x}
    return lambda: session.run(None, feed)[0]


def load_openvino(model: Path, x: np.ndarray, thread_count: int, precision: str = "f32") -> InferenceFunction:
    import openvino as ov

    # Without the precision hint, OpenVINO silently computes in bf16 where the CPU has it.
    hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}
    compiled = ov.Core().compile_model(model, "CPU", {**hints, "INFERENCE_NUM_THREADS": thread_count})
    actual = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    if precision == "f32" and actual != precision:
        raise ValueError(f"OpenVINO compiled the model for {actual}, not f32")
    request = compiled.create_infer_request()
    return lambda: request.infer(x, share_inputs=True, share_outputs=True)[0]


def convert_mnn(model: Path) -> None:
    # The wheel's `mnnconvert` wraps this call in code that installs a logger and uploads usage data.
    program = "import sys, _tools; _tools.mnnconvert(sys.argv)"
    arguments = ["-f", "ONNX", "--modelFile", str(model), "--MNNModel", str(model.with_suffix(".mnn"))]
    subprocess.run([sys.executable, "-c", program, *arguments], cwd=model.parent, check=True, capture_output=True)


def load_mnn(model: Path, x: np.ndarray, thread_count: int) -> InferenceFunction:
    from MNN import expr, nn

    manager = nn.create_runtime_manager(({"backend": 0, "numThread": thread_count, "precision": "high"},))
    net = nn.load_module_from_file(str(model.with_suffix(".mnn")), [], [], runtime_manager=manager, shape_mutable=False)

    def run_inference() -> np.ndarray:
        result = expr.convert(net.forward([expr.const(x, list(x.shape), expr.NCHW)])[0], expr.NCHW)
        return result.read().copy()

    return run_inference


def convert_ncnn(model: Path) -> None:
    # Importing pnnx needs torch; the program inside the package does not.
    package = importlib.util.find_spec("pnnx")
    if package is None or package.origin is None:
        raise FileNotFoundError("pnnx is missing: pip install --no-deps pnnx")
    pnnx = Path(package.origin).with_name("pnnx")
    subprocess.run([pnnx, model.name, "fp16=0"], cwd=model.parent, check=True, capture_output=True)


def load_ncnn(model: Path, x: np.ndarray, thread_count: int) -> InferenceFunction:
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = thread_count
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_packed = net.opt.use_bf16_storage = False
    # By default every activation is reallocated per call, and its page faults are timed too.
    pools = ncnn.UnlockedPoolAllocator(), ncnn.PoolAllocator()
    if net.load_param(str(model.with_suffix(".ncnn.param"))) or net.load_model(str(model.with_suffix(".ncnn.bin"))):
        raise ValueError("ncnn cannot load the model that pnnx converted")

    def run_image(image: np.ndarray) -> np.ndarray:
        with net.create_extractor() as extractor:
            extractor.set_blob_allocator(pools[0])
            extractor.set_workspace_allocator(pools[1])
            extractor.input("in0", ncnn.Mat(image))
            return np.array(extractor.extract("out0")[1])

    return lambda: np.stack([run_image(image) for image in x])


LOADERS: dict[str, Callable[..., InferenceFunction]] = {
    "onnxruntime": load_onnxruntime,
    "openvino": load_openvino,
    "MNN": load_mnn,
    "ncnn": load_ncnn,
    "hone_library": hone_library.load_library,
}


def run_worker(module: str, model: str, input: str, max_isa: str, **settings: int | str) -> None:
    """Loads `model`, writes the first call's result to output.npy in its directory, and serves timing requests."""
    # Both ISA restrictions must precede the import, when a runtime may detect the CPU's features.
    if max_isa != "native":
        cpu.deny_amx()
        os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX512_CORE_BF16")
    if max_isa == "avx2":
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    importlib.import_module(module)
    x = np.load(input)
    start = time.perf_counter()
    run_inference = LOADERS[module](Path(model), x, **settings)
    loaded = time.perf_counter()
    output = run_inference()
    details = {"load_ms": (loaded - start) * 1e3, "first_call_ms": (time.perf_counter() - loaded) * 1e3}
    np.save(Path(model).with_name("output.npy"), output)
    worker.serve_calls(run_inference, details)


if __name__ == "__main__":
    run_worker(**json.loads(sys.argv[1]))
