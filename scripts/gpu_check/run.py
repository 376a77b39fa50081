#!/usr/bin/env python3
"""Runs the bundles that scripts/gpu-check wrote to this directory, times PyTorch, and writes report.txt.

Exits with 1 if a kernel's output was incorrect, and with 3 if a check or a timing did not complete.
"""

from __future__ import annotations  # The remote machine may have an older Python version.

import argparse
import json
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

DIRECTORY = Path(__file__).resolve().parent
# A multiprocessor issues 64 dp4a instructions per cycle, each with 4 multiply-adds.
DP4A_MACS_PER_CYCLE = 64 * 4
WHOLE_MODEL = -1
# The fraction of --minutes for each PyTorch run.
TORCH_TIME_FRACTION = 0.11


@dataclass
class BundleCheck:
    name: str
    time_fraction: float  # The fraction of --minutes. A bundle that times out keeps its completed results.
    torch_model: str = ""  # The model that PyTorch times for comparison, if any.
    torch_precisions: tuple[str, ...] = ()


# The bundles that scripts/gpu-check writes for each precision.
CHECKS = {
    "fp32": [
        BundleCheck("edsr-whole", 0.08),
        BundleCheck("resnet50", 0.46, "resnet50", ("fp32", "tf32")),
        BundleCheck("edsr", 0.24, "edsr", ("fp16",)),
    ],
    "mixed": [
        BundleCheck("resnet50", 0.41, "resnet50", ("fp16",)),
        BundleCheck("batch32", 0.37, "resnet50", ("fp16",)),
    ],
}


@dataclass
class CandidateResult:
    has_passed: bool
    element_count: int
    equal_count: int
    error: float
    seconds: list[float] = field(default_factory=list)


class BundleResults:
    """A bundle's parsed results.txt, as bundles/device/batch_config.h describes it."""

    def __init__(self, path: Path) -> None:
        self.probe_lines: list[str] = []
        self.benchmarks: dict[int, list[CandidateResult]] = {}
        benchmark: list[CandidateResult] = []
        for line in path.read_text(errors="replace").split("\n"):
            key, _, rest = line.partition(" ")
            fields = rest.split()
            if key == "manifest":
                self.manifest = json.loads(rest)
            elif key == "probe":
                self.probe_lines.append(rest)
            elif key == "setting":
                self.variant = self.manifest["lineups"][int(fields[0])]
            elif key == "race":
                benchmark = self.benchmarks[int(fields[0])] = []
            elif key == "entrant":
                error = float(fields[9]) / max(float(fields[10]), 1e-27)
                benchmark.append(CandidateResult(fields[:2] == ["0", "1"], int(fields[4]), int(fields[5]), error))
            elif key == "sample":
                benchmark[int(fields[0])].seconds.append(sum(map(float, fields[1:])))

    def get_mode(self, layer: int, index: int) -> str | None:
        """Returns the tensor-core mode of a layer's candidate, or None if it uses no tensor cores."""
        schedule = self.variant["fields"][layer]["alone"][index]["schedule"]
        if "warp_rows" not in schedule:
            return None
        if schedule.get("is_16_bit"):
            return "fp16"
        return "3xTF32" if json.loads(self.manifest["layers"][layer]["workload"])["type"] == "float32" else "8-bit"


@dataclass
class CheckReport:
    lines: list[str] = field(default_factory=list)
    has_mismatch: bool = False
    is_incomplete: bool = False

    def add_line(self, title: str, text: str) -> None:
        self.lines.append(f"{title:<12}{text}")

    def add_incomplete(self, title: str, text: str) -> None:
        self.add_line(title, text)
        self.is_incomplete = True


def run_step(command: list[str], timeout: float) -> None:
    try:
        subprocess.run(command, timeout=timeout, check=False)
    except subprocess.TimeoutExpired:
        print(f"Timed out after {timeout:.0f} s", flush=True)


def run_bundle(name: str, timeout: float) -> BundleResults | None:
    print(f"== {name}", flush=True)
    path = DIRECTORY / name / "results.txt"
    path.unlink(missing_ok=True)
    run_step(["sh", str(DIRECTORY / name / "run")], timeout)
    return BundleResults(path) if path.exists() else None


def report_tensor_cores(report: CheckReport, name: str, results: BundleResults) -> None:
    """Adds each mode's candidate counts, and the layers' total time with and without those candidates."""
    outcomes: dict[str, list[bool]] = {}
    seconds_with = seconds_without = 0.0
    for layer, benchmark in results.benchmarks.items():
        if layer == WHOLE_MODEL:
            continue
        times: dict[str | None, list[float]] = {}
        for index, candidate in enumerate(benchmark):
            mode = results.get_mode(layer, index)
            if mode:
                outcomes.setdefault(mode, []).append(candidate.has_passed)
            if candidate.has_passed and candidate.seconds:
                times.setdefault(mode, []).append(statistics.median(candidate.seconds))
        if None in times:
            layer_count = len(results.manifest["layers"][layer]["layers"])
            seconds_with += layer_count * min(map(min, times.values()))
            seconds_without += layer_count * min(times[None])
    for mode, passed in sorted(outcomes.items()):
        report.add_line(name, f"tensor cores, {mode}: {len(passed)} checked, {passed.count(False)} failed")
    if outcomes and seconds_without > 0:
        totals = f"{seconds_with * 1e3:.3f} ms with tensor cores, {seconds_without * 1e3:.3f} ms without"
        report.add_line(name, f"the measured layers, each timed alone, total {totals}")


def report_bundle(report: CheckReport, name: str, results: BundleResults | None) -> float | None:
    """Adds `results` to `report`. Returns the whole model's median seconds, or None if it failed or did not run."""
    if results is None:
        report.add_incomplete(name, "did not run")
        return None
    planned_count = sum(bool(entry["alone"]) for entry in results.variant["fields"])
    benchmarks = [benchmark for layer, benchmark in results.benchmarks.items() if layer != WHOLE_MODEL]
    failed_count = sum(not candidate.has_passed for benchmark in benchmarks for candidate in benchmark)
    report.has_mismatch |= failed_count > 0
    if planned_count > 0:
        add_line = report.add_line if benchmarks else report.add_incomplete
        counts = f"{sum(map(len, benchmarks))} schedules of {len(benchmarks)} of {planned_count} layers"
        add_line(name, f"{counts} checked, {failed_count} failed")
        report_tensor_cores(report, name, results)
    if WHOLE_MODEL not in results.benchmarks:
        report.add_incomplete(name, "the whole model did not run")
        return None
    model = results.benchmarks[WHOLE_MODEL][0]
    report.has_mismatch |= not model.has_passed
    if model.element_count > 0:
        details = f"{model.equal_count} of {model.element_count} elements equal, relative error {model.error:.1e}"
        report.add_line(name, f"the whole model is {'right' if model.has_passed else 'WRONG'}: {details}")
    elif not model.has_passed:
        report.add_line(name, "the whole model FAILED")
    return statistics.median(model.seconds) if model.has_passed else None


def report_edsr(report: CheckReport, results: BundleResults, seconds: float) -> None:
    rate = results.manifest["macs"] / seconds
    text = f"{seconds * 1e3:.3f} ms, {rate / 1e12:.3g} T multiply-adds of direct convolution per second"
    if results.variant["target"].endswith("cuda"):
        multiprocessor_count, _, _, _, hertz = map(float, results.probe_lines[1].split()[:5])
        peak = multiprocessor_count * hertz * DP4A_MACS_PER_CYCLE
        text += f": {rate / peak:.1%} of the dp4a peak of {multiprocessor_count:.0f} SMs at {hertz / 1e9:.2f} GHz"
    report.add_line("EDSR", text)


def report_torch(
    report: CheckReport, check: BundleCheck, device: str, hone_seconds: float | None, timeout: float
) -> None:
    print(f"== PyTorch, {check.name}", flush=True)
    path = DIRECTORY / check.name / "torch.jsonl"
    path.write_text("")
    shape = (DIRECTORY / check.name / "shape").read_text().strip()
    arguments = [device, check.torch_model, shape, str(path), *check.torch_precisions]
    run_step([sys.executable, str(DIRECTORY / "time_torch.py"), *arguments], timeout)
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    if hone_seconds is not None:
        report.add_line(check.name, f"{hone_seconds * 1e3:9.3f} ms  Hone, at {shape}")
    if not rows:
        report.add_incomplete(check.name, "PyTorch was not timed")
    for precision in sorted({row["precision"] for row in rows}):
        matching_rows = [row for row in rows if row["precision"] == precision]
        best = min(matching_rows, key=lambda row: row["seconds"])
        text = f"{best['seconds'] * 1e3:9.3f} ms  {best['library']}, {precision}"
        text += f", {best['config']} (best of {len(matching_rows)})"
        if hone_seconds is not None:
            text += f": Hone runs at {best['seconds'] / hone_seconds:.2f}x its speed"
        report.add_line(check.name, text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=9.5, help="the total timeout (default: 9.5)")
    parser.add_argument("--torch-device", default="cuda", help="where PyTorch runs: cuda (default) or cpu")
    options = parser.parse_args()
    total_seconds = options.minutes * 60
    precision = (DIRECTORY / "precision").read_text().strip()
    checks = CHECKS[precision]

    report = CheckReport()
    results = {check.name: run_bundle(check.name, check.time_fraction * total_seconds) for check in checks}
    completed = [entry for entry in results.values() if entry]
    if completed:
        device, target = completed[0].probe_lines[0], completed[0].variant["target"]
        report.add_line("Device", f"{device}, {target}, --precision {precision}; all weights are seeded")
    seconds = {name: report_bundle(report, name, entry) for name, entry in results.items()}
    edsr_results, edsr_seconds = results.get("edsr"), seconds.get("edsr")
    if edsr_results and edsr_seconds:
        report_edsr(report, edsr_results, edsr_seconds)
    timed_checks = [check for check in checks if check.torch_model]
    for check in timed_checks:
        report_torch(report, check, options.torch_device, seconds[check.name], TORCH_TIME_FRACTION * total_seconds)
    files = " and ".join(f"{check.name}/results.txt" for check in timed_checks)
    report.add_line("Next", f"import {files}; Hone's times are from before that batch")

    text = "\n".join(report.lines) + "\n"
    (DIRECTORY / "report.txt").write_text(text)
    print(f"\n{text}", end="")
    if report.has_mismatch:
        return 1
    return 3 if report.is_incomplete else 0


if __name__ == "__main__":
    sys.exit(main())
