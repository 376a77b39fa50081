#!/usr/bin/env python3
"""Runs scripts/check_skips.py on the reports of real CTest runs. HONE_CTEST is the path of ctest."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts/check_skips.py"


class CheckSkipsTest(unittest.TestCase):
    def setUp(self):
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def check_skip(self, name, properties="SKIP_RETURN_CODE 1", **variables):
        """Returns the script's result for one passing test and one skipped test called `name`."""
        (self.directory / "CTestTestfile.cmake").write_text(f"""
            add_test(Example.Passes true)
            add_test([[{name}]] false)
            set_tests_properties([[{name}]] PROPERTIES {properties})""")
        report = self.directory / "report.xml"
        ctest = [os.environ.get("HONE_CTEST", "ctest"), "--output-junit", report]
        subprocess.run(ctest, cwd=self.directory, check=True, capture_output=True)
        command = [sys.executable, SCRIPT, report, "--cuda-directory", self.directory]
        return subprocess.run(command, env={"PATH": str(self.directory), **variables}, capture_output=True, text=True)

    def test_unexpected_skip_fails_and_is_named(self):
        result = self.check_skip("Example.Skips")
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stderr, r"^check_skips: Example.Skips was skipped unexpectedly.*\n$")

    def test_disabled_test_fails(self):
        self.assertEqual(self.check_skip("Example.IsDisabled", "DISABLED ON").returncode, 1)

    def test_opt_in_test_may_skip_unless_enabled(self):
        name = "Conformance.AllCasesMatchOnKernels"
        self.assertEqual(self.check_skip(name).returncode, 0)
        self.assertEqual(self.check_skip(name, HONE_TEST_ALL_ONNX="1").returncode, 1)

    def test_cuda_test_may_skip_unless_the_toolkit_is_installed(self):
        name = 'BuiltinModels/DefaultCudaKernels.AssembleWithoutSpillsOrStack/"edsr"'
        self.assertEqual(self.check_skip(name).returncode, 0)
        (self.directory / "bin").mkdir()
        (self.directory / "bin/ptxas").touch()
        self.assertEqual(self.check_skip(name).returncode, 1)


if __name__ == "__main__":
    unittest.main()
