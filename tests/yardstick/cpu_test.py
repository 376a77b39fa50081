#!/usr/bin/env python3
"""Tests CPU identification and AMX denial. Usage: PYTHONPATH=yardstick cpu_test.py"""

import errno
import subprocess
import sys
import unittest

import cpu


class CpuDescriptionTest(unittest.TestCase):
    def test_includes_family_model_and_vector_extensions(self):
        cpuinfo = {"model name": "AMD EPYC", "cpu family": "26", "model": "2", "flags": "sse avx512f avx2"}
        self.assertEqual(cpu.describe_cpu(cpuinfo), "AMD EPYC (family 26, model 2, avx2, avx512f)")

    def test_detects_extensions_beyond_avx2(self):
        for flags, expected in [("avx avx2", False), ("avx2 avx_vnni", True), ("avx2 avx512f", True)]:
            self.assertEqual(cpu.has_extensions_beyond_avx2({"flags": flags}), expected, flags)


class AmxDenialTest(unittest.TestCase):
    def call_arch_prctl(self, arguments, deny):
        """Returns the errno of arch_prctl(arguments) in a new process, or 0 on success."""
        program = f"""
import ctypes, cpu
if {deny}: cpu.deny_amx()
print(ctypes.get_errno() if ctypes.CDLL(None, use_errno=True).syscall(158, {arguments}) else 0)
"""
        return int(subprocess.check_output([sys.executable, "-c", program]))

    def test_permission_request_fails_only_after_denial(self):
        request_tile_data = "0x1023, 18"
        self.assertNotEqual(self.call_arch_prctl(request_tile_data, deny=False), errno.EPERM)
        self.assertEqual(self.call_arch_prctl(request_tile_data, deny=True), errno.EPERM)

    def test_other_arch_prctl_requests_succeed(self):
        get_fs_base = "0x1003, ctypes.byref(ctypes.c_ulong())"
        self.assertEqual(self.call_arch_prctl(get_fs_base, deny=True), 0)


if __name__ == "__main__":
    unittest.main()
