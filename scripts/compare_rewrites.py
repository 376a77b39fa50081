#!/usr/bin/env python3
"""Tunes a model with and without rewriting, for the same budget, and times the two libraries in interleaved rounds."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from compare_strategies import parse_median_ms, run_command

FLAGS = {"rewritten": [], "--no-rewrite": ["--no-rewrite"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to tune, as --model does.")
    parser.add_argument("--budget", default="2m")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--tune", type=Path, default=Path(__file__).resolve().parent.parent / "tune")
    args, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as directory:
        arguments = {name: [*options, *flags, "--db", f"{directory}/{len(flags)}.db"] for name, flags in FLAGS.items()}
        for i, tune_arguments in enumerate(arguments.values()):
            # Each search has a separate kernel cache. Otherwise cache hits would give the second search more trials.
            cache = f"HONE_CACHE={directory}/cache{i}"
            run_command("env", cache, args.tune, *tune_arguments, "--budget", args.budget, "--out", f"{directory}/out")
        times: dict[str, list[float]] = {name: [] for name in arguments}
        for round_index in range(args.rounds):
            for name in sorted(arguments, reverse=round_index % 2 == 1):
                times[name].append(parse_median_ms(run_command(args.tune, "bench", *arguments[name], "--json")))
        rules = json.loads(run_command(args.tune, "show", *arguments["rewritten"], "--json"))["rewriting"]["rules"]
    print(f"rules: {', '.join(rules) or 'none'}")
    for name, samples in times.items():
        print(f"{name}: {statistics.median(samples):.3f} ms")
    ratios = sorted(original / rewritten for rewritten, original in zip(*times.values(), strict=True))
    print(f"speed-up: median {statistics.median(ratios):.3f}x, from {ratios[0]:.3f}x to {ratios[-1]:.3f}x")


if __name__ == "__main__":
    main()
