#!/usr/bin/env python3
"""Tests the speedup statistics and the report. Usage: PYTHONPATH=yardstick report_test.py"""

import unittest

from interleaving import ResultRow
from report import compute_speedup, format_report, make_report


class SpeedupTest(unittest.TestCase):
    def test_reports_median_and_range_of_runs(self):
        speedup = compute_speedup(ResultRow("peer", "f32", [[8], [3], [4]]), ResultRow("hone", "f32", [[2], [2], [2]]))
        self.assertEqual(speedup, {"median": 2, "min": 1.5, "max": 4, "per_run": [4, 1.5, 2], "interleaved": True})

    def test_pairs_the_calls_of_one_cycle(self):
        # The machine slows by a factor of three between the two calls of the second cycle.
        speedup = compute_speedup(ResultRow("peer", "f32", [[2, 6, 6]]), ResultRow("hone", "f32", [[1, 1, 3]]))
        self.assertEqual(speedup["median"], 2)

    def test_command_uses_ratio_of_medians(self):
        command = ResultRow("hone", "f32", [[1, 1, 1, 1, 3]], is_interleaved=False)
        speedup = compute_speedup(ResultRow("peer", "f32", [[2, 6, 6]]), command)
        self.assertEqual((speedup["median"], speedup["interleaved"]), (6, False))


class ReportTest(unittest.TestCase):
    def setUp(self):
        self.peers = [
            ResultRow("slow", "f32", [[1, 9], [9, 9]]),
            ResultRow("fast", "f32", [[4, 4], [6, 6]], {"load_ms": 7}),
            ResultRow("reduced", "bf16", [[1, 1], [1, 1]]),
            ResultRow("crashed", "f32", [[1]], failure="exit status 1"),
        ]
        self.hone = ResultRow("hone", "f32", [[2, 2], [2, 2]])

    def test_baseline_is_the_fastest_successful_runtime_of_the_same_precision(self):
        report = make_report(self.peers, [self.hone], "f32")
        self.assertEqual((report["fastest"], report["baseline"], report["speedups"]), ("fast", "fast", {"hone": 2.5}))

    def test_rows_have_the_released_keys(self):
        rows = make_report(self.peers, [], "f32")["rows"]
        expected = {"name": "fast", "precision": "f32", "min_ms": 4, "median_ms": 5, "runs": 4, "load_ms": 7}
        self.assertEqual(rows[1], expected)
        self.assertEqual(rows[3], {"name": "crashed", "precision": "f32", "failure": "exit status 1"})

    def test_first_library_is_the_baseline_without_other_runtimes(self):
        report = make_report([], [ResultRow("old", "f32", [[1, 1], [1, 1]]), self.hone], "f32")
        self.assertEqual((report["fastest"], report["baseline"], report["speedups"]), (None, "old", {"hone": 0.5}))

    def test_has_no_speedup_if_baseline_or_subject_failed(self):
        crashed = self.peers[3]
        for peers, subjects in [([crashed], [self.hone]), ([], [crashed, self.hone]), (self.peers[:2], [crashed])]:
            self.assertEqual(make_report(peers, subjects, "f32")["speedups"], {})

    def test_text_report_includes_cpu_and_speedup_range(self):
        report = make_report(self.peers, [self.hone], "f32") | {"cpu": "AMD EPYC", "precision": "f32"}
        lines = format_report(report).splitlines()
        self.assertEqual(lines[0], "CPU: AMD EPYC")
        expected = "hone runs at 2.500x the speed of fast (range 2.000 to 3.000, run count 2, interleaved)"
        self.assertEqual(lines[-1], expected)


if __name__ == "__main__":
    unittest.main()
