"""Computes the statistics of timed rows, and formats them."""

from statistics import median
from typing import Any

from interleaving import ResultRow

Record = dict[str, Any]


def summarize_row(row: ResultRow) -> Record:
    summary = {"name": row.name, "precision": row.precision}
    if row.failure is not None:
        return summary | {"failure": row.failure}
    samples = [sample for run in row.runs for sample in run]
    return summary | {"min_ms": min(samples), "median_ms": median(samples), "runs": len(samples)} | row.details


def compute_speedup(baseline: ResultRow, subject: ResultRow) -> Record:
    """Returns the median and range of one ratio per run, of `baseline`'s time to `subject`'s.

    A run's ratio is the median over its cycles of the two calls' ratio. A row that is not interleaved has no cycles,
    so its ratio is that of the two medians.
    """
    ratios = []
    for baseline_run, subject_run in zip(baseline.runs, subject.runs, strict=True):
        if subject.is_interleaved:
            pairs = zip(baseline_run, subject_run, strict=True)
            ratios.append(median(baseline_ms / subject_ms for baseline_ms, subject_ms in pairs))
        else:
            ratios.append(median(baseline_run) / median(subject_run))
    statistics = {"median": median(ratios), "min": min(ratios), "max": max(ratios)}
    return statistics | {"per_run": ratios, "interleaved": subject.is_interleaved}


def make_report(peers: list[ResultRow], subjects: list[ResultRow], precision: str) -> Record:
    """The report's baseline is the fastest `precision` row of `peers`, or the first subject if `peers` is empty."""
    comparable = [row for row in peers if row.precision == precision and row.failure is None]
    fastest = min(comparable, key=lambda row: summarize_row(row)["median_ms"], default=None)
    baseline = fastest if peers or subjects[0].failure is not None else subjects[0]
    ratios = {
        row.name: compute_speedup(baseline, row)
        for row in subjects
        if baseline and row is not baseline and row.failure is None
    }
    return {
        "rows": [summarize_row(row) for row in peers + subjects],
        "fastest": fastest and fastest.name,
        "baseline": baseline and baseline.name,
        "speedups": {name: ratio["median"] for name, ratio in ratios.items()},
        "ratios": ratios,
    }


def format_report(report: Record) -> str:
    formats = {"min_ms": ".2f", "median_ms": ".2f", "runs": "d", "load_ms": ".0f", "peak_mib": ".0f"}
    formats |= {"max_error": ".3g", "share_equal": ".2%"}
    lines = [f"CPU: {report['cpu']}", f"{'':22}{'precision':10}" + "".join(f"{key:>12}" for key in formats)]
    for row in report["rows"]:
        cells = "".join(f"{format(row[key], spec) if key in row else '-':>12}" for key, spec in formats.items())
        result = f"failed: {row['failure']}" if "failure" in row else cells
        lines.append(f"{row['name']:22}{row['precision']:10}{result}")
    lines.append(f"fastest {report['precision']} peer: {report['fastest'] or 'none'}")
    for name, ratio in report["ratios"].items():
        lines.append(
            f"{name} runs at {ratio['median']:.3f}x the speed of {report['baseline']} "
            f"(range {ratio['min']:.3f} to {ratio['max']:.3f}, run count {len(ratio['per_run'])}, "
            f"{'interleaved' if ratio['interleaved'] else 'not interleaved'})"
        )
    return "\n".join(lines)
