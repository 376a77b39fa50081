#!/usr/bin/env python3
"""Tests the call order and timed runs. Usage: PYTHONPATH=yardstick interleaving_test.py"""

import unittest
from functools import partial

from interleaving import ResultRow, get_call_order, time_run
from worker import WorkerError


class FakeRuntime:
    """A fake runtime that reports a fixed duration, and appends (event, name, warm_up) to `events`."""

    def __init__(self, events, name, call_ms, max_call_count=None):
        if max_call_count == 0:
            raise WorkerError("cannot load")
        self.events, self.name, self.call_ms, self.max_call_count = events, name, call_ms, max_call_count
        self.call_count = 0
        events.append(("start", name, None))

    def time_call(self, warm_up):
        if self.call_count == self.max_call_count:
            raise WorkerError("crashed")
        self.call_count += 1
        self.events.append(("call", self.name, warm_up))
        return self.call_ms

    def get_metrics(self):
        return {"first_call_ms": self.call_ms, "call_count": self.call_count}

    def close(self):
        self.events.append(("close", self.name, None))


class CallOrderTest(unittest.TestCase):
    def test_cycles_reverse_and_rotate(self):
        orders = ["".join(get_call_order("abc", index)) for index in range(7)]
        self.assertEqual(orders, ["abc", "cba", "bca", "acb", "cab", "bac", "abc"])

    def test_every_runtime_has_every_position_equally_often(self):
        for count in range(1, 7):
            orders = [get_call_order(range(count), index) for index in range(2 * count)]
            for position in zip(*orders):
                self.assertEqual(sorted(position), sorted([*range(count)] * 2))


class TimedRunTest(unittest.TestCase):
    def time_runs(self, seconds, run_count=1, **runtimes):
        self.events = []
        factories = [
            (ResultRow(name, "f32"), partial(FakeRuntime, self.events, name, *runtimes[name])) for name in runtimes
        ]
        for run_index in range(run_count):
            time_run(factories, run_index, seconds)
        return [row for row, _ in factories]

    def get_names(self, event):
        return "".join(name for kind, name, _ in self.events if kind == event)

    def get_warm_up_flags(self):
        return {warm_up for kind, _, warm_up in self.events if kind == "call"}

    def test_calls_are_interleaved_in_whole_pairs_of_cycles(self):
        rows = self.time_runs(0.05, a=[10], b=[20], c=[30])  # Three cycles exceed 50 ms per runtime.
        self.assertEqual(self.get_names("call"), "abc" + "cba" + "bca" + "acb")
        self.assertEqual([row.runs for row in rows], [[[10] * 4], [[20] * 4], [[30] * 4]])
        self.assertEqual(rows[0].details["call_count"], 4)

    def test_each_run_restarts_runtimes_and_has_at_least_two_cycles(self):
        self.time_runs(0, run_count=3, a=[1], b=[1])
        self.assertEqual([kind for kind, _, _ in self.events], (["start"] * 2 + ["call"] * 4 + ["close"] * 2) * 3)
        self.assertEqual(self.get_names("start"), "ab" + "ba" + "ba")

    def test_one_short_call_enables_warm_up_for_all_runtimes(self):
        self.time_runs(0, a=[999], b=[5000])
        self.assertEqual(self.get_warm_up_flags(), {True})

    def test_warm_up_is_omitted_if_all_calls_are_long(self):
        self.time_runs(0, a=[1000], b=[5000])
        self.assertEqual(self.get_warm_up_flags(), {False})

    def test_failed_runtimes_are_excluded_from_later_cycles(self):
        rows = self.time_runs(0, run_count=2, a=[1], b=[1, 0], c=[1, 1])
        self.assertEqual([row.failure for row in rows], [None, "cannot load", "crashed"])
        self.assertEqual(rows[0].runs, [[1, 1], [1, 1]])
        self.assertEqual(sorted(self.get_names("close")), ["a", "a", "c"])

    def test_run_ends_when_every_runtime_has_failed(self):
        (row,) = self.time_runs(1000, a=[1, 3])
        self.assertEqual((row.failure, self.get_names("call")), ("crashed", "aaa"))


if __name__ == "__main__":
    unittest.main()
