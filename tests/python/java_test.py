#!/usr/bin/python3
"""Runs the classes of `--jni`, and the Android example, in a JVM."""

import subprocess
import unittest
from pathlib import Path

import numpy as np
from fixtures import QUICK, DirectoryTestCase, make_pixels, make_types_model, make_upscaler

import hone

SOURCES = Path(__file__).resolve().parent / "java"
EXAMPLE = SOURCES.parents[2] / "examples/android/BitmapUpscaler.java"


def compile_java(*sources: Path | str) -> None:
    """Compiles for Java 8, the language of Android's API 24."""
    flags = ["-J-XX:TieredStopAtLevel=1", "--release", "8", "-Xlint:all,-options", "-Werror", "-d", "classes"]
    subprocess.run(["javac", *flags, *sources], check=True)


def run_java(directory: str, *arguments: object) -> bytes:
    flags = ["-Xcheck:jni", f"-Djava.library.path={directory}/jniLibs/x86_64", "-cp", "classes"]
    return subprocess.check_output(["java", *flags, *map(str, arguments)])


class JavaTest(DirectoryTestCase):
    def test_static_class_runs_arrays_and_buffers_and_rejects_misuse(self):
        hone.tune(make_types_model(), jni="my_app.v2.Types", out="types", **QUICK)
        compile_java("types/java/my_app/v2/Types.java", SOURCES / "Checks.java", SOURCES / "StaticTest.java")
        # -Xcheck:jni prints its warnings to stdout.
        self.assertEqual(run_java("types", "StaticTest"), b"passed\n")

    def test_android_example_upscales_bitmaps_of_any_size(self):
        options = {"dynamic": True, "image_input": True, "image_output": True, "jni": "com.example.Upscaler"}
        model = self.enterContext(hone.compile(make_upscaler(), out="app", **options, **QUICK))
        tests = [SOURCES / name for name in ("Checks.java", "DynamicTest.java", "android/graphics/Bitmap.java")]
        compile_java("app/java/com/example/Upscaler.java", EXAMPLE, *tests)
        images = [make_pixels(1, height, width) for height, width in ((7, 10), (1, 1), (45, 37))]
        with open("bitmaps", "wb") as file:
            file.writelines(map(encode_bitmap, images))
        self.assertEqual(run_java("app", "DynamicTest", "bitmaps"), b"".join(encode_bitmap(model(x)) for x in images))


def encode_bitmap(pixels: np.ndarray) -> bytes:
    """Returns the height, the width and the opaque ARGB colors, as big-endian integers."""
    argb = np.pad(pixels[0], ((0, 0), (0, 0), (1, 0)), constant_values=255)
    return np.array(argb.shape[:2], ">i4").tobytes() + argb.tobytes()


if __name__ == "__main__":
    unittest.main()
