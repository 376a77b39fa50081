"""Runs `tune` as a subprocess. The command validates every option; this module only formats them."""

import json
import numbers
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any, Protocol

from hone._errors import CheckError, SetupError, UserError
from hone._model import Model, load

_ERROR_TYPES = {1: CheckError, 2: UserError, 3: SetupError}
_INTERRUPTED_EXIT_CODE = 130


class ModelProto(Protocol):
    """The method of `onnx.ModelProto` that Hone uses, which spares it a dependency on `onnx`."""

    def SerializeToString(self) -> bytes: ...


ModelSource = str | os.PathLike[str] | ModelProto


def compile(model: ModelSource, *, progress: bool = True, **options: object) -> Model:
    """Tunes `model` as `tune` does, with `shared=True`, and loads the library with the tuned thread count."""
    summary = tune(model, progress=progress, **{**options, "shared": True})
    return load(summary["directory"], threads=int(str(options.get("threads") or 0)))


def tune(model: ModelSource, *, progress: bool = True, **options: object) -> dict[str, Any]:
    """Runs the `tune` command, and returns its JSON summary.

    `model` is a built-in model's name, an ONNX file's path or an `onnx.ModelProto`. Each keyword is the command's
    option of that name, with underscores for hyphens. `progress` selects whether the command writes to `sys.stderr`.
    On KeyboardInterrupt the command stops, and the trials that it has stored let the next call resume.
    """
    with tempfile.TemporaryDirectory(prefix="hone-") as directory:
        if not isinstance(model, str | os.PathLike):
            if not hasattr(model, "SerializeToString"):
                raise TypeError(f"model must be a name, a path or an onnx.ModelProto, not {type(model).__name__}")
            path = Path(directory, "model.onnx")
            path.write_bytes(model.SerializeToString())
            model = path
        arguments = [_find_program(), "--json", f"--model={os.fspath(model)}"]
        for keyword, value in options.items():
            arguments += _format_option(keyword, value)
        summary: dict[str, Any] = json.loads(_run_command(arguments, Path(directory), progress))
        return summary


def _find_program() -> str:
    """Returns the `tune` that was installed with this package, even if it is not on the PATH, or else the PATH's."""
    packages = Path(os.path.abspath(__file__)).parents[1]
    prefixes = [packages]  # The layout of `pip install --target`.
    if packages.parent.parent.name in ("lib", "lib64"):
        prefixes.append(packages.parents[2])
    for prefix in prefixes:
        if os.access(prefix / "bin/tune", os.X_OK):
            return str(prefix / "bin/tune")
    if program := shutil.which("tune"):
        return program
    raise SetupError("cannot find the program `tune`. Install Hone with pip, or add its bin directory to the PATH.")


def _format_option(keyword: str, value: object) -> list[str]:
    option = "--" + keyword.replace("_", "-")
    if value is None or value is False:
        return []
    if value is True:
        return [option]
    separator = "x" if keyword == "shape" else ","
    if isinstance(value, Mapping):
        return [f"{option}={name}={_format_value(item, separator)}" for name, item in value.items()]
    if isinstance(value, list | tuple) and not any(isinstance(item, numbers.Real) for item in value):
        return [f"{option}={_format_value(item, separator)}" for item in value]
    return [f"{option}={_format_value(value, separator)}"]


def _format_value(value: object, separator: str) -> str:
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    return separator.join(map(str, value)) if isinstance(value, Iterable) else str(value)


def _run_command(arguments: list[str], directory: Path, progress: bool) -> bytes:
    """Returns the command's stdout, or raises the exception for its exit code. `directory` holds temporary files."""
    output_path, error_path = directory / "stdout", directory / "error"
    # The command draws a progress bar only on a terminal. Elsewhere, as in a notebook, its lines are forwarded.
    is_terminal = progress and sys.stderr is sys.__stderr__ and os.isatty(2)
    with (
        output_path.open("wb") as output,
        subprocess.Popen(
            [*arguments, f"--error-file={error_path}"],
            stdout=output,
            stderr=None if is_terminal else subprocess.PIPE,
            errors="backslashreplace",
        ) as process,
    ):
        try:
            log = _read_log(process.stderr, progress)
            exit_code = process.wait()
        except BaseException:
            # The command needs its stderr to be drained while it stops its children and removes temporary files.
            process.send_signal(signal.SIGTERM)
            process.communicate()
            raise
    if exit_code == 0:
        return output_path.read_bytes()
    if exit_code == _INTERRUPTED_EXIT_CODE:
        raise KeyboardInterrupt
    if exit_code < 0:
        raise SetupError(f"`tune` was terminated by signal {-exit_code}.")
    message = error_path.read_text(errors="backslashreplace") if error_path.exists() else log.removeprefix("tune: ")
    raise _ERROR_TYPES.get(exit_code, SetupError)(message.strip() or f"`tune` exited with code {exit_code}.")


def _read_log(stream: IO[str] | None, progress: bool) -> str:
    lines = []
    for line in stream or ():
        lines.append(line)
        if progress:
            print(line, end="", file=sys.stderr, flush=True)
    return "".join(lines)
