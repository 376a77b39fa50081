#!/usr/bin/python3
"""Tests `hone.tune` and `hone.compile`, and the JSON summary that they read."""

import contextlib
import io
import json
import os
import subprocess
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
from fixtures import PROGRAM, QUICK, DirectoryTestCase, make_elementwise_model, make_upscaler, parse_model

import hone


class CommandTest(DirectoryTestCase):
    def test_compile_takes_path_and_formats_keywords(self):
        path = Path("-a model.onnx")
        graph = "(float[N,M] a, float[N,M] b) => (float[N,M] y) {sum = Add(a, b) y = Neg(sum)}"
        onnx.save(parse_model(graph), str(path))
        options = {"shape": {"a": (2, 3), "b": "2x3"}, "extract_output": ["sum", "y"], "dynamic": False, "batch": None}
        with hone.compile(path, out=Path("my out"), name="net", **options, **QUICK) as model:
            self.assertEqual((model.name, model.directory), ("net", Path("my out").absolute()))
            total, negated = model(*np.arange(12, dtype=np.float32).reshape(2, 2, 3))
        self.assertEqual(total.tolist(), [[6, 8, 10], [12, 14, 16]])
        np.testing.assert_array_equal(negated, -total)

    def test_recompiling_into_one_directory_loads_new_library(self):
        first = hone.compile(make_elementwise_model("Neg"), out="reused", **QUICK)
        second = hone.compile(make_elementwise_model("Abs"), out="reused", **QUICK)
        ones = np.ones(5, np.float32)
        self.assertEqual((first(ones)[0], second(ones)[0]), (-1, 1))

    def test_load_rejects_directory_without_matching_shared_library(self):
        with self.assertRaisesRegex(hone.UserError, "'absent' has no manifest.json"):
            hone.load("absent")
        hone.tune(make_elementwise_model("Neg"), out="stale", shared=True, **QUICK)
        hone.tune(make_elementwise_model("Abs"), out="stale", **QUICK)
        with self.assertRaisesRegex(hone.UserError, "--shared"):
            hone.load("stale")
        with self.assertRaisesRegex(hone.UserError, "is for x86-64-android-avx2"):
            hone.compile(make_elementwise_model("Neg"), target="x86-64-android-avx2", **QUICK)

    def test_summary_describes_library_and_timing(self):
        onnx.save(make_elementwise_model("Neg"), "net.onnx")
        summary = hone.tune("net.onnx", shared=True, **QUICK)
        self.assertEqual(summary["archive"], "out/net-host/libnet.a")
        self.assertEqual(summary["bindings"], ["out/net-host/libnet.so"])
        (variant,) = summary["variants"]
        self.assertEqual((variant["threads"], variant["trials"], variant["schedules"]["measured"]), (1, 0, 0))
        self.assertGreater(variant["schedules"]["default"], 0)
        self.assertGreater(summary["timing"]["seconds"], 0)
        built = json.loads(subprocess.check_output([PROGRAM, "build", "--model", "net.onnx", "--json"]))
        self.assertEqual(summary.keys() - built.keys(), {"timing"})
        self.assertEqual((built["link_command"], built["bindings"]), (summary["link_command"], []))

    def test_failures_raise_exception_of_exit_code(self):
        model = make_elementwise_model("Neg")
        with self.assertRaisesRegex(hone.UserError, r"^unknown option '--budgett'.*'--budget'"):
            hone.compile(model, budgett="1m", progress=False)
        with self.assertRaisesRegex(hone.UserError, "^--std cannot be '1,0.5,0'"):
            hone.compile(model, image_input=True, std=(1, 0.5, 0), **QUICK)
        with self.assertRaisesRegex(hone.UserError, "'absent.onnx'"):
            hone.compile("absent.onnx", **QUICK)
        with mock.patch.dict(os.environ, HONE_LLVM_BIN="absent"), self.assertRaisesRegex(hone.SetupError, "llvm"):
            hone.compile(model, **QUICK)
        with self.assertRaisesRegex(TypeError, "not int"):
            hone.compile(3)

    def test_progress_goes_to_sys_stderr_unless_disabled(self):
        for progress in (True, False):
            with contextlib.redirect_stderr(io.StringIO()) as stderr:
                hone.tune(make_elementwise_model("Neg"), **QUICK | {"progress": progress})
            self.assertEqual("timing the library" in stderr.getvalue(), progress)

    def test_interrupt_stops_command_and_removes_temporary_files(self):
        class InterruptingStream(io.StringIO):
            def write(self, text):
                raise KeyboardInterrupt

        os.mkdir("tmp")
        with (
            mock.patch.dict(os.environ, TMPDIR=os.path.abspath("tmp")),
            mock.patch("tempfile.tempdir", None),
            contextlib.redirect_stderr(InterruptingStream()),
            self.assertRaises(KeyboardInterrupt),
        ):
            hone.compile(make_upscaler(), budget="1h", out="interrupted")
        self.assertRaises(ChildProcessError, os.wait)
        self.assertEqual(os.listdir("tmp"), [])
        self.assertFalse(os.path.exists("interrupted/libmodel.a"))


if __name__ == "__main__":
    unittest.main()
