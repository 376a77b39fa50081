"""Runs one runtime in a separate process, which is stopped between calls so that its threads cannot spin."""

import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cpu import call_prctl

PR_SET_PDEATHSIG = 1


class WorkerError(Exception):
    """The error raised if the worker process exits before it replies."""


def describe_exit(status: int, output: bytes) -> str:
    last_line = output.decode(errors="replace").strip().rpartition("\n")[2]
    return f"exit status {status} {last_line}".strip()


class Worker:
    """The controller of a process that calls serve_calls. The constructor returns once the model is loaded."""

    def __init__(self, command: Sequence[str]) -> None:
        # Some runtimes print to stdout, so requests and replies both use a socket that is the worker's stdin.
        self.connection, worker_end = socket.socketpair()
        self.replies = self.connection.makefile()
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        with worker_end:
            self.process = subprocess.Popen(command, stdin=worker_end.fileno(), stdout=self.log, stderr=self.log)
        try:
            self.details: dict[str, float] = self._receive_reply_and_suspend_worker()
        except BaseException:
            self.close()
            raise

    def time_call(self, warm_up: bool) -> float:
        """Returns the milliseconds of one call. With `warm_up`, an untimed call immediately precedes it."""
        os.kill(self.process.pid, signal.SIGCONT)
        try:
            self.connection.sendall(json.dumps(warm_up).encode() + b"\n")
        except ConnectionError:
            raise self._make_exit_error() from None
        return self._receive_reply_and_suspend_worker()

    def get_metrics(self) -> dict[str, float]:
        # getrusage would report the parent's peak memory if it exceeded the worker's.
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())
        return self.details | ({"peak_mib": int(peak[1]) / 1024} if peak else {})

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        for resource in (self.replies, self.connection, self.log):
            resource.close()

    def _receive_reply_and_suspend_worker(self) -> Any:
        try:
            reply = self.replies.readline()
        except ConnectionError:
            reply = ""
        if not reply:
            raise self._make_exit_error()
        os.kill(self.process.pid, signal.SIGSTOP)
        # waitid returns once every thread has stopped. WNOWAIT leaves an exit status for Popen to collect.
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return json.loads(reply)

    def _make_exit_error(self) -> WorkerError:
        status = self.process.wait()
        self.log.seek(0)
        return WorkerError(describe_exit(status, self.log.read()))


def measure_ms(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e3


def serve_calls(run_inference: Callable[[], object], details: dict[str, float]) -> None:
    """Sends `details` to the parent's Worker, and then times `run_inference` once for each request."""
    call_prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # A stopped process cannot detect that its parent has exited.
    with socket.socket(fileno=0) as connection, connection.makefile() as requests:
        connection.sendall(json.dumps(details).encode() + b"\n")
        for request in requests:
            if json.loads(request):
                run_inference()
            connection.sendall(f"{measure_ms(run_inference)}\n".encode())
