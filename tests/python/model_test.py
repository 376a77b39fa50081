#!/usr/bin/python3
"""Tests calls of `hone.Model`."""

import copy
import os
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from fixtures import PROGRAM, QUICK, DirectoryTestCase, make_pixels, make_types_model, make_upscaler, upscale_reference

import hone


class StaticModelTest(DirectoryTestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.model = cls.enterClassContext(hone.compile(make_types_model(), out="types", **QUICK))
        cls.x = (np.arange(128 * 96, dtype=np.float32) % 251).reshape(128, 96)
        cls.others = (np.array([1, -2, 3]), np.array([0.5, -4], np.float16))

    def test_describes_inputs_and_outputs(self):
        self.assertEqual(self.model.inputs[1], hone.TensorInfo("final", np.dtype(np.int64), (3,)))
        self.assertEqual([info.name for info in self.model.outputs], ["bytes", "words", "widened"])
        self.assertFalse(self.model.is_dynamic)
        self.assertIn("x: float32[128, 96]", repr(self.model))

    def test_takes_inputs_by_position_or_name(self):
        final, half = self.others
        for outputs in (self.model(self.x, final, half), self.model(self.x, half=half, final=final)):
            self.assertEqual([output.dtype for output in outputs], [np.uint8, np.int32, np.float32])
            for output, expected in zip(outputs, (self.x, final, half), strict=True):
                np.testing.assert_array_equal(output, expected)
        for positional, named in (
            ((self.x,), {}),
            ((self.x, final, half, half), {}),
            ((self.x, final), {"hlaf": half}),
            ((self.x, final, half), {"x": self.x}),
        ):
            with self.assertRaisesRegex(TypeError, r"\['x', 'final', 'half'\]"):
                self.model(*positional, **named)

    def test_takes_strided_misaligned_and_read_only_arrays(self):
        misaligned = np.frombuffer(b"\0" + self.x.tobytes(), np.float32, offset=1).reshape(self.x.shape)
        for x in (np.asfortranarray(self.x), self.x[::-1], np.broadcast_to(self.x[0], self.x.shape), misaligned):
            np.testing.assert_array_equal(self.model(x, *self.others)[0], x)

    def test_copies_only_non_contiguous_arrays(self):
        for x, is_copied in ((self.x, False), (self.x[::-1], True)):
            tracemalloc.start()
            self.model(x, *self.others)
            peak_bytes = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            self.assertEqual(peak_bytes >= x.nbytes, is_copied)

    def test_errors_name_expected_type_and_shape(self):
        for dtype in (np.float64, ">f4"):
            with self.assertRaisesRegex(TypeError, "'x' has type .*; expected float32"):
                self.model(self.x.astype(dtype), *self.others)
        with self.assertRaisesRegex(hone.ShapeError, r"'x' has shape \(96, 128\); expected \(128, 96\)"):
            self.model(self.x.T, *self.others)

    def test_status_raises_and_leaves_model_usable(self):
        with self.assertRaisesRegex(hone.StatusError, "NaN"):
            self.model(np.full_like(self.x, np.nan), *self.others)
        np.testing.assert_array_equal(self.model(self.x, *self.others)[0], self.x)
        for threads in (-1, 2**32 + 1):
            with self.assertRaisesRegex(hone.StatusError, "thread"):
                hone.load("types", threads=threads)

    def test_call_releases_gil(self):
        # With this interval, a thread loses the GIL only where it releases it.
        self.addCleanup(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(1000)
        remaining_calls = list(range(100_000))

        def call_repeatedly():
            while remaining_calls:
                remaining_calls.pop()
                self.model(self.x, *self.others)

        thread = threading.Thread(target=call_repeatedly)
        thread.start()
        remaining_count = len(remaining_calls)
        remaining_calls.clear()
        thread.join()
        self.assertGreater(remaining_count, 0)

    def test_forked_child_can_call_while_another_thread_holds_lock(self):
        is_locked, should_release = threading.Event(), threading.Event()

        def hold_lock():
            with self.model._lock:
                is_locked.set()
                should_release.wait()

        thread = threading.Thread(target=hold_lock)
        thread.start()
        is_locked.wait()
        if (child := os.fork()) == 0:
            signal.alarm(30)
            os._exit(0 if np.array_equal(self.model(self.x, *self.others)[0], self.x) else 1)
        should_release.set()
        thread.join()
        self.assertEqual(os.waitpid(child, 0)[1], 0)

    def test_signal_handler_can_close_running_model(self):
        model = hone.load("types")
        self.addCleanup(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, lambda *_: model.close()))
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        with self.assertRaisesRegex(ValueError, "closed"):
            while True:
                np.testing.assert_array_equal(model(self.x, *self.others)[0][0], self.x[0])

    def test_closing_frees_threads_and_library(self):
        shutil.copytree("types", "copy")
        earlier_threads = set(os.listdir("/proc/self/task"))  # This set can include a thread that is still exiting.
        with hone.load("copy", threads=3) as model:
            self.assertEqual(len(set(os.listdir("/proc/self/task")) - earlier_threads), 2)
            self.assertIn("copy/libmodel.so", Path("/proc/self/maps").read_text())
            self.assertRaises(TypeError, copy.copy, model)
        model.close()
        self.assertRaisesRegex(ValueError, "closed", model, self.x, *self.others)
        self.assertNotIn("copy/libmodel.so", Path("/proc/self/maps").read_text())
        hone.load("copy", threads=3)  # A model that is never closed is freed with its last reference.
        self.assertNotIn("copy/libmodel.so", Path("/proc/self/maps").read_text())

    def test_load_needs_only_package_manifest_and_shared_library(self):
        shutil.copytree(Path(hone.__file__).parent, "deployed/hone")
        for name in ("manifest.json", "libmodel.so"):
            shutil.copy(f"types/{name}", "deployed")
        script = "import hone; print(hone.load('.').name)"
        output = subprocess.check_output([sys.executable, "-c", script], cwd="deployed", env={"PATH": ""}, text=True)
        self.assertEqual(output, "model\n")


class DynamicModelTest(DirectoryTestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        onnx.save(make_upscaler(), "upscaler.onnx")
        options = {"dynamic": True, "image_input": True, "image_output": True}
        cls.model = cls.enterClassContext(hone.compile("upscaler.onnx", **options, **QUICK))

    def test_follows_input_shape(self):
        self.assertEqual(self.model.inputs[0].dynamic_axes, (0, 1, 2))
        for sizes in ((1, 16, 24), (1, 1, 1), (2, 7, 10), (1, 45, 37), (1, 16, 24)):
            pixels = make_pixels(*sizes)
            np.testing.assert_allclose(self.model(pixels), upscale_reference(pixels), rtol=0, atol=0.51)

    def test_gives_bytes_of_static_archive(self):
        pixels = make_pixels(1, 45, 37)
        np.save("input.npy", pixels)
        options = ["--model", "upscaler.onnx", "--dynamic", "--image-input", "--image-output", "--no-rewrite"]
        options += ["--threads", "1", "--input", "input.npy", "--output", "output.npy"]
        subprocess.run([PROGRAM, "run", *options], check=True)
        np.testing.assert_array_equal(self.model(pixels), np.load("output.npy"))

    def test_invalid_shape_raises_and_leaves_model_usable(self):
        pixels = make_pixels(1, 7, 10)
        expected = self.model(pixels)
        for shape in ((7, 10, 3), (1, 7, 10, 4), (1, 0, 10, 3)):
            with self.assertRaisesRegex(hone.ShapeError, r"expected \(\?, \?, \?, 3\)"):
                self.model(np.zeros(shape, np.uint8))
            np.testing.assert_array_equal(self.model(pixels), expected)

    def test_threads_share_model_at_different_shapes(self):
        images = [make_pixels(1, 5 + 9 * index, 40 - 7 * index) for index in range(4)]
        expected = [self.model(image) for image in images]
        with ThreadPoolExecutor(4) as executor:
            for output, reference in zip(executor.map(self.model, images * 100), expected * 100, strict=True):
                np.testing.assert_array_equal(output, reference)


if __name__ == "__main__":
    unittest.main()
