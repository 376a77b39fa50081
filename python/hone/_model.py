"""Runs a shared library that Hone emitted on NumPy arrays."""

import contextlib
import dataclasses
import fcntl
import json
import os
import platform
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hone._errors import ShapeError, UserError
from hone._library import Context, Shape


@dataclasses.dataclass(frozen=True)
class TensorInfo:
    """An input or output of a model. A quantized tensor's real value is `(stored - zero_point) * scale`."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape  # The shape that the library was tuned for.
    dynamic_axes: tuple[int, ...] = ()  # The axes of an input whose sizes may differ from `shape`.
    scale: float | None = None
    zero_point: int | None = None


def _parse_tensor(entry: dict[str, Any]) -> TensorInfo:
    return TensorInfo(
        name=entry["name"],
        dtype=np.dtype(entry["type"]),
        shape=tuple(entry["shape"]),
        dynamic_axes=tuple(entry.get("dynamic_axes", ())),
        scale=entry.get("scale"),
        zero_point=entry.get("zero_point"),
    )


_models: "weakref.WeakSet[Model]" = weakref.WeakSet()


def _reset_locks() -> None:
    """Releases the locks of threads that do not exist in a forked child."""
    for model in _models:
        model._lock = threading.RLock()
        model._is_running = False
        model._input_shapes = None if model.is_dynamic else model._input_shapes


os.register_at_fork(after_in_child=_reset_locks)


class Model:
    """A library with one context, as `load` and `compile` return it. Calls from several threads are serialized."""

    def __init__(self, directory: Path, manifest: dict[str, Any], threads: int) -> None:
        self.directory = directory
        self.name: str = manifest["name"]
        self.inputs = tuple(map(_parse_tensor, manifest["inputs"]))
        self.outputs = tuple(map(_parse_tensor, manifest["outputs"]))
        self.is_dynamic: bool = manifest.get("dynamic", False)
        self._input_shapes: list[Shape] | None = [info.shape for info in self.inputs]
        self._output_shapes = [info.shape for info in self.outputs]
        self._lock = threading.RLock()  # A signal handler may call `close` while its thread holds the lock.
        self._is_running = self._is_closed = False
        self._context = Context(directory / manifest["shared_library"], self.name, threads)
        self._finalizer = weakref.finalize(self, self._context.destroy)
        self._finalizer.atexit = False  # At exit, a daemon thread may still be running the context.
        _models.add(self)

    def __call__(self, /, *positional: ArrayLike, **named: ArrayLike) -> Any:
        """Runs one inference without the GIL. Returns a new array, or a tuple if the model has several outputs."""
        if named or len(positional) != len(self.inputs):
            positional = self._order_inputs(positional, named)
        arrays = [_convert_input(value, info) for value, info in zip(positional, self.inputs)]
        shapes = [array.shape for array in arrays]
        with self._lock:
            if self._is_running:
                raise RuntimeError(f"the model '{self.name}' is already running on this thread")
            try:
                self._is_running = True
                if self._is_closed:
                    raise ValueError(f"the model '{self.name}' is closed")
                if shapes != self._input_shapes:
                    self._set_input_shapes(shapes)
                outputs = [np.empty(shape, info.dtype) for shape, info in zip(self._output_shapes, self.outputs)]
                self._context.run(arrays + outputs)
            finally:
                self._is_running = False
                if self._is_closed:
                    self._finalizer()
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def close(self) -> None:
        """Waits for a running call, and frees the threads and the memory. Closing again does nothing."""
        with self._lock:
            self._is_closed = True
            if not self._is_running:
                self._finalizer()

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("a Model owns native threads, so it cannot be copied or pickled; call hone.load again")

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{info.name}: {info.dtype}{list(info.shape)}" for info in tensors)
            for tensors in (self.inputs, self.outputs)
        )
        return f"<hone.Model {self.name}({inputs}) -> ({outputs}){', dynamic' if self.is_dynamic else ''}>"

    def _order_inputs(self, positional: tuple[ArrayLike, ...], named: dict[str, ArrayLike]) -> tuple[ArrayLike, ...]:
        names = [info.name for info in self.inputs]
        remaining_names = names[len(positional) :]
        if len(positional) > len(names) or named.keys() != set(remaining_names):
            raise TypeError(
                f"the model takes the inputs {names}, but got {len(positional)} by position and {list(named)} by name"
            )
        return (*positional, *(named[name] for name in remaining_names))

    def _set_input_shapes(self, shapes: list[Shape]) -> None:
        for shape, info in zip(shapes, self.inputs):
            if not self.is_dynamic and shape != info.shape:
                raise ShapeError(
                    f"input '{info.name}' has shape {shape}; expected {info.shape}. For other sizes, compile the "
                    "model with dynamic=True."
                )
            if len(shape) != len(info.shape):
                raise ShapeError(f"input '{info.name}' has shape {shape}; expected {_format_shape(info)}")
        # If an exception such as KeyboardInterrupt skips the rest, the next call must not use stale output shapes.
        self._input_shapes = None
        if message := self._context.set_input_shapes(shapes):
            expected = ", ".join(map(_format_shape, self.inputs))
            raise ShapeError(f"cannot run at {', '.join(map(str, shapes))}: {message} (expected {expected})")
        self._output_shapes = [
            self._context.get_output_shape(index, len(info.shape)) for index, info in enumerate(self.outputs)
        ]
        self._input_shapes = shapes


def _format_shape(info: TensorInfo) -> str:
    """Formats a shape with "?" for each dynamic size."""
    return f"({', '.join('?' if axis in info.dynamic_axes else str(size) for axis, size in enumerate(info.shape))})"


def _convert_input(value: ArrayLike, info: TensorInfo) -> NDArray[Any]:
    """Returns `value` as a dense and aligned array, which is a copy only if `value` is not one."""
    array = np.asarray(value)
    if array.dtype != info.dtype:
        raise TypeError(f"input '{info.name}' has type {array.dtype}; expected {info.dtype}")
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy(order="C")


def load(directory: str | os.PathLike[str], *, threads: int = 0) -> Model:
    """Loads a directory that was built with `--shared`. `threads` includes the caller; 0 selects the usable cores."""
    path = Path(directory).absolute()
    if not (path / "manifest.json").is_file():
        raise UserError(f"'{directory}' has no manifest.json; expected a directory that `tune --shared` wrote.")
    descriptor = os.open(path, os.O_RDONLY)
    try:
        # `tune` locks the directory while it replaces the files, so the manifest and the library are from one build.
        with contextlib.suppress(OSError):  # Some file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        manifest = json.loads((path / "manifest.json").read_bytes())
        if "shared_library" not in manifest:
            raise UserError(f"'{directory}' has no shared library. Build it again with --shared.")
        if "android" in manifest["target"] or manifest["target"].startswith("arm") != (platform.machine() == "aarch64"):
            raise UserError(f"'{directory}' is for {manifest['target']}, which this machine cannot load.")
        return Model(path, manifest, threads)
    finally:
        os.close(descriptor)
