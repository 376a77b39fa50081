#!/usr/bin/env python3
"""Tests the worker process. Usage: PYTHONPATH=yardstick worker_test.py"""

import os
import select
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from worker import Worker, WorkerError

# A fake runtime with a spinning thread. Each call prints to stdout, and appends one byte to the file argv[1].
FAKE_RUNTIME = """
import sys, threading, worker
def spin():
    while True: pass
def infer():
    print("diagnostic output", flush=True)
    with open(sys.argv[1], "a") as calls: calls.write("x")
threading.Thread(target=spin, daemon=True).start()
worker.serve_calls(infer, {"load_ms": 7})
"""


class WorkerTest(unittest.TestCase):
    def setUp(self):
        self.calls = Path(self.enterContext(tempfile.TemporaryDirectory()), "calls")

    def start_worker(self, program=FAKE_RUNTIME):
        worker = Worker([sys.executable, "-c", program, str(self.calls)])
        self.addCleanup(worker.close)
        return worker

    def get_thread_states(self, worker):
        files = Path(f"/proc/{worker.process.pid}/task").glob("*/stat")
        return [file.read_text().rpartition(") ")[2][0] for file in files]

    def test_every_thread_is_stopped_between_calls(self):
        worker = self.start_worker()
        for _ in range(3):
            self.assertEqual(self.get_thread_states(worker), ["T", "T"])
            worker.time_call(warm_up=False)

    def test_warm_up_adds_one_call(self):
        worker = self.start_worker()
        worker.time_call(warm_up=False)
        self.assertEqual(self.calls.read_text(), "x")
        worker.time_call(warm_up=True)
        self.assertEqual(self.calls.read_text(), "xxx")

    def test_metrics_include_load_time_and_peak_memory(self):
        details = self.start_worker().get_metrics()
        self.assertEqual(details["load_ms"], 7)
        self.assertGreater(details["peak_mib"], 1)

    def test_load_failure_reports_the_last_line_of_output(self):
        with self.assertRaisesRegex(WorkerError, "^exit status 1 ValueError: unsupported operator$"):
            self.start_worker("raise ValueError('unsupported operator')")

    def test_call_failure_reports_the_last_line_of_output(self):
        worker = self.start_worker("import worker; worker.serve_calls(lambda: 1 / 0, {})")
        with self.assertRaisesRegex(WorkerError, "^exit status 1 ZeroDivisionError"):
            worker.time_call(warm_up=False)

    def test_worker_that_was_killed_while_stopped_is_reported(self):
        worker = self.start_worker()
        os.kill(worker.process.pid, signal.SIGKILL)
        with self.assertRaisesRegex(WorkerError, "^exit status -9"):
            worker.time_call(warm_up=False)

    def test_stopped_worker_exits_when_its_parent_is_killed(self):
        program = "import sys, worker; w = worker.Worker(sys.argv[1:]); print(w.process.pid, flush=True); input()"
        command = [sys.executable, "-c", program, sys.executable, "-c", FAKE_RUNTIME]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
            pidfd = os.pidfd_open(int(parent.stdout.readline()))
            self.addCleanup(os.close, pidfd)
            parent.kill()
        self.assertEqual(select.select([pidfd], [], [], 60)[0], [pidfd])


if __name__ == "__main__":
    unittest.main()
