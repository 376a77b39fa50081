"""Links a library that Hone emitted into a shared object, and calls it through its C API."""

import ctypes
import json
import math
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np

ALIGNMENT = 64


def link_library(library_directory: Path, shared_object: Path) -> None:
    """Writes `shared_object`, and a copy of the library's manifest in the same directory."""
    manifest = Path(shutil.copy(library_directory / "manifest.json", shared_object.parent))
    archive = library_directory / f"lib{json.loads(manifest.read_text())['name']}.a"
    inputs = ["-Wl,--whole-archive", str(archive), "-Wl,--no-whole-archive", "-lpthread", "-lm", "-ldl"]
    subprocess.run(["cc", "-shared", "-o", str(shared_object), *inputs], check=True, capture_output=True)


def allocate_aligned(shape: list[int], dtype: str) -> np.ndarray:
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    storage = np.zeros(byte_count + ALIGNMENT, np.uint8)
    offset = -storage.ctypes.data % ALIGNMENT
    return storage[offset : offset + byte_count].view(dtype).reshape(shape)


def load_library(shared_object: Path, x: np.ndarray, thread_count: int) -> Callable[[], np.ndarray]:
    manifest = json.loads(shared_object.with_name("manifest.json").read_text())
    library = ctypes.CDLL(str(shared_object))
    get_message = library[f"{manifest['name']}_error_message"]
    get_message.restype = ctypes.c_char_p

    def check_status(status: int) -> None:
        if status:
            raise ValueError(get_message(status).decode())

    context = ctypes.c_void_p()
    check_status(library[f"{manifest['name']}_create"](thread_count, ctypes.byref(context)))
    if manifest.get("dynamic") and [len(tensor["shape"]) for tensor in manifest["inputs"]] == [x.ndim]:
        check_status(library[f"{manifest['name']}_set_input_shapes"](context, (ctypes.c_int64 * x.ndim)(*x.shape)))
        manifest["inputs"][0]["shape"] = list(x.shape)
        for index, output in enumerate(manifest["outputs"]):
            shape = (ctypes.c_int64 * len(output["shape"]))()
            check_status(library[f"{manifest['name']}_get_output_shape"](context, index, shape))
            output["shape"] = list(shape)

    signature = [(tensor["type"], tensor["shape"]) for tensor in manifest["inputs"]]
    if signature != [(x.dtype.name, list(x.shape))]:
        raise ValueError(f"the library's inputs are {signature}, but the input is {x.dtype} {list(x.shape)}")
    tensors = [allocate_aligned(tensor["shape"], tensor["type"]) for tensor in manifest["inputs"] + manifest["outputs"]]
    tensors[0][...] = x
    pointers = [tensor.ctypes.data_as(ctypes.c_void_p) for tensor in tensors]  # Each pointer keeps its array alive.
    run = library[f"{manifest['name']}_run"]

    def run_inference() -> np.ndarray:
        check_status(run(context, *pointers))
        return tensors[1]

    return run_inference
