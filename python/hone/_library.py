"""The C API of an emitted library, through ctypes, which releases the GIL during each call."""

import ctypes
import operator
import os
import tempfile
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from hone._errors import SetupError, StatusError

Shape = tuple[int, ...]

_MAX_INT = 2**31 - 1
_dlclose = ctypes.CDLL(None).dlclose


def _open_library(path: Path) -> ctypes.CDLL:
    # Given the path of a loaded library, dlopen returns that library even if the file has since been replaced. A link
    # with a new path makes it compare inodes instead.
    with tempfile.TemporaryDirectory(prefix="hone-") as directory:
        link = os.path.join(directory, path.name)
        os.symlink(path, link)
        try:
            return ctypes.CDLL(link)
        except OSError as error:
            raise SetupError(f"cannot load '{path}': {str(error).removeprefix(link + ': ')}") from None


class Context:
    """A NAME_context, and a reference to its library. It is not thread-safe, and it validates no array."""

    def __init__(self, path: Path, name: str, thread_count: int) -> None:
        # ctypes would truncate a count that exceeds a C int, and the library rejects the clamped one.
        thread_count = max(-1, min(operator.index(thread_count), _MAX_INT))
        self._library = _open_library(path)
        self._name = name
        self._handle = ctypes.c_void_p()
        self._run = self._get_function("run")
        try:
            self._check_status(self._get_function("create")(thread_count, ctypes.byref(self._handle)))
        except BaseException:
            self.destroy()
            raise

    def run(self, arrays: list[NDArray[Any]]) -> None:
        """Runs on `arrays`, which are the inputs and then the outputs."""
        self._check_status(self._run(self._handle, *[ctypes.c_void_p(array.ctypes.data) for array in arrays]))

    def set_input_shapes(self, shapes: list[Shape]) -> str | None:
        """Returns the library's message if it rejects `shapes`."""
        sizes = [(ctypes.c_int64 * len(shape))(*shape) for shape in shapes]
        status = self._get_function("set_input_shapes")(self._handle, *sizes)
        return self._get_message(status) if status else None

    def get_output_shape(self, index: int, rank: int) -> Shape:
        sizes = (ctypes.c_int64 * rank)()
        self._check_status(self._get_function("get_output_shape")(self._handle, index, sizes))
        return tuple(sizes)

    def destroy(self) -> None:
        """Frees the context. Unloading the library with its last context frees the packed weights."""
        self._get_function("destroy")(self._handle)
        _dlclose(ctypes.c_void_p(self._library._handle))

    def _get_function(self, suffix: str) -> Any:
        return getattr(self._library, f"{self._name}_{suffix}")

    def _get_message(self, status: int) -> str:
        function = self._get_function("error_message")
        function.restype = ctypes.c_char_p
        return str(function(status), errors="backslashreplace")

    def _check_status(self, status: int) -> None:
        if status:
            raise StatusError(self._get_message(status))
