#!/usr/bin/env python3
"""Tunes a model with each strategy for the same number of trials, and evaluates the plans and the cost model."""

import argparse
import json
import sqlite3
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

STRATEGIES = ["guided", "random"]
ROUND_COUNT = 5

# The query that selects each schedule's latest measured time and the cost model's prediction.
LATEST_TRIALS_QUERY = """
SELECT workload_id, steady_seconds, predicted_seconds FROM trials
WHERE outcome = 'ok' AND id IN (SELECT max(id) FROM trials GROUP BY workload_id, schedule)
"""


def run_command(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def parse_median_ms(report: str) -> float:
    runs = [entry for entry in json.loads(report)["benchmarks"] if entry["run_type"] == "iteration"]
    return float(statistics.median(entry["real_time"] for entry in runs))


def compute_ranks(values: tuple[float, ...]) -> list[int]:
    order = sorted(values)
    return [order.index(value) for value in values]


def evaluate_cost_model(database: Path) -> None:
    """Prints the cost model's accuracy. `database` must hold random trials, as the model biases guided trials."""
    layers = defaultdict(list)
    for workload, measured, predicted in sqlite3.connect(database).execute(LATEST_TRIALS_QUERY):
        layers[workload].append((measured, predicted))
    correlations, regrets = [], []
    for trials in (trials for trials in layers.values() if len(trials) >= 10):
        measured, predicted = zip(*trials, strict=True)
        correlations.append(statistics.correlation(compute_ranks(measured), compute_ranks(predicted)))
        regrets.append(measured[predicted.index(min(predicted))] / min(measured) - 1)
    print(f"cost model, on {len(regrets)} layers with 10 or more random trials:")
    print(f"  rank correlation with measured time: median {statistics.median(correlations):.2f}")
    print(f"  regret of its top-ranked schedule: mean {statistics.mean(regrets):.1%}, worst {max(regrets):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to tune, as --model does.")
    parser.add_argument("--trials", default="300")
    parser.add_argument("--tune", type=Path, default=Path(__file__).resolve().parent.parent / "tune")
    args, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as directory:
        databases = {strategy: Path(directory) / f"{strategy}.db" for strategy in STRATEGIES}
        for strategy, database in databases.items():
            search = ["--strategy", strategy, "--trials", args.trials, "--budget", "1h"]
            run_command(args.tune, *options, *search, "--db", database, "--out", Path(directory) / "out")
        times = defaultdict(list)
        for _ in range(ROUND_COUNT):
            for strategy, database in databases.items():
                report = run_command(args.tune, "bench", *options, "--db", database, "--json")
                times[strategy].append(parse_median_ms(report))
        for strategy in STRATEGIES:
            print(f"{strategy}: {statistics.median(times[strategy]):.2f} ms after {args.trials} trials")
        evaluate_cost_model(databases["random"])


if __name__ == "__main__":
    main()
