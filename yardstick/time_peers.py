#!/usr/bin/env python3
"""Times an ONNX model on other runtimes and on Hone's libraries, interleaved call by call."""

import argparse
import copy
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

import cpu
import runtimes
from edsr_reference import load_array
from hone_library import link_library
from interleaving import ResultRow, record_failure, time_run
from peers import RuntimeSpec, get_precision, select_runtimes
from report import Record, format_report, make_report
from worker import Worker


def make_input(model: onnx.ModelProto, path: Path | None, shape: list[int]) -> np.ndarray:
    if not model.graph.input:
        raise ValueError("the model is empty or has no input")
    declared = model.graph.input[0].type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
    sizes = [dim.dim_value or dim.dim_param for dim in declared.shape.dim]
    x = load_array(path) if path else None
    default_shape = [1 if axis == 0 and isinstance(size, str) else size for axis, size in enumerate(sizes)]
    shape = shape or list(default_shape if x is None else x.shape)
    if any(isinstance(size, str) for size in shape):
        raise ValueError(f"the model's input is {sizes}; give --shape or --input")
    if len(shape) != len(sizes) or any(isinstance(size, int) and size != n for size, n in zip(sizes, shape)):
        raise ValueError(f"the model's input is {sizes}, not {shape}")
    if x is None:
        return np.random.RandomState(0).uniform(0, 256 if dtype == np.uint8 else 1, shape).astype(dtype)
    if x.dtype != dtype or x.ndim != len(shape):
        raise ValueError(f"{path} is {x.dtype} {list(x.shape)}, but the model takes {dtype} {sizes}")
    return x[np.ix_(*(np.arange(size) % available for size, available in zip(shape, x.shape)))]


def compare_output(output: np.ndarray, expected: np.ndarray, precision: str) -> Record:
    if output.shape[1:] != expected.shape[1:]:
        raise ValueError(f"the output is {list(output.shape)}, but --expected is {list(expected.shape)}")
    difference = np.abs(output.astype(np.float64) - expected)
    # A converter may drop an unsupported operator, and the altered model's time would not be comparable.
    if precision == "f32" and not difference.max() <= 1e-2 * np.abs(expected).max():
        raise ValueError(f"the output differs from --expected by {difference.max():.3g}")
    return {"max_error": difference.max(), "share_equal": np.mean(difference == 0)}


def start_worker(module: str, path: Path, precision: str, args: argparse.Namespace, settings: dict[str, str]) -> Worker:
    """`path` is the runtime's model file, in a subdirectory of the directory that holds input.npy."""
    worker_arguments = {"module": module, "model": str(path), "input": str(path.parent.with_name("input.npy"))}
    worker_arguments |= {"thread_count": args.threads, "max_isa": args.max_isa, **settings}
    worker = Worker([sys.executable, runtimes.__file__, json.dumps(worker_arguments)])
    try:
        if args.expected:
            worker.details |= compare_output(np.load(path.with_name("output.npy")), np.load(args.expected), precision)
    except (OSError, ValueError):
        worker.close()
        raise
    return worker


def start_peer(peer: RuntimeSpec, model: onnx.ModelProto, work_directory: Path, args: argparse.Namespace) -> Worker:
    path = work_directory / peer.name / "model.onnx"
    if not path.exists():
        model = copy.deepcopy(model)
        batch, *other_sizes = np.load(work_directory / "input.npy").shape
        # Hone compiles for one shape, so the baseline runtimes also use a static shape.
        shape = [batch if peer.supports_batch else 1, *other_sizes]
        for dim, size in zip(model.graph.input[0].type.tensor_type.shape.dim, shape):
            dim.dim_value = size
        if peer.rewrite_weights:
            peer.rewrite_weights(model.graph)
        path.parent.mkdir()
        onnx.save(model, path)
        if peer.convert_model:
            peer.convert_model(path)
    return start_worker(peer.module, path, peer.precision, args, peer.settings)


def start_library(directory: Path, shared_object: Path, precision: str, args: argparse.Namespace) -> Worker:
    if not shared_object.exists():
        shared_object.parent.mkdir()
        link_library(directory, shared_object)
    return start_worker("hone_library", shared_object, precision, args, settings={})


def run_benchmark(command: str) -> list[float]:
    stdout = subprocess.run(command, shell=True, check=True, capture_output=True).stdout
    try:
        entries = [entry for entry in json.loads(stdout)["benchmarks"] if entry["run_type"] == "iteration"]
        if failed := [entry for entry in entries if entry.get("error_occurred") or entry.get("skipped")]:
            raise ValueError(failed[0].get("error_message", "the benchmark was skipped"))
        if not entries:
            raise ValueError("the command reported no timed run; drop its filter or aggregates-only flag")
        entries = [entry for entry in entries if entry["name"] == entries[0]["name"]]  # Entry 0 is the whole model.
        to_ms = {"ns": 1e-6, "us": 1e-3, "ms": 1, "s": 1e3}
        return [entry["real_time"] * to_ms[entry["time_unit"]] for entry in entries]
    except (json.JSONDecodeError, KeyError, TypeError):
        raise ValueError("stdout is not Google Benchmark JSON; pass --benchmark_format=json") from None


def time_rows(
    peers: list[RuntimeSpec], model: onnx.ModelProto, x: np.ndarray, args: argparse.Namespace
) -> list[ResultRow]:
    """Returns the rows of `peers`, then those of --library, then those of --extra."""
    precision = get_precision(model)
    commands = [(ResultRow(name, precision, is_interleaved=False), command) for name, command in args.extra]
    with tempfile.TemporaryDirectory() as temporary_path:
        work_directory = Path(temporary_path)
        np.save(work_directory / "input.npy", x)
        factories: list[tuple[ResultRow, Callable[[], Worker]]] = [
            (ResultRow(peer.name, peer.precision), partial(start_peer, peer, model, work_directory, args))
            for peer in peers
        ]
        for index, (name, directory) in enumerate(args.library):
            shared_object = work_directory / f"library{index}" / "model.so"
            start = partial(start_library, Path(directory), shared_object, precision, args)
            factories.append((ResultRow(name, precision), start))
        for run_index in range(args.rounds):
            time_run(factories, run_index, args.seconds)
            for row, command in commands:
                if row.failure is None:
                    with record_failure(row):
                        row.runs.append(run_benchmark(command))
    return [row for row, _ in factories] + [row for row, _ in commands]


def parse_positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_shape(text: str) -> list[int]:
    return [parse_positive_int(size) for size in text.split("x")]


def parse_named_value(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, but got '{text}'")
    return name, value


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arg = parser.add_argument
    add_arg("model", type=Path)
    add_arg("--threads", type=parse_positive_int, required=True)
    add_arg("--shape", type=parse_shape, nargs="+", default=[], help="as 1x160x90x3; crops or repeats --input")
    add_arg("--input", type=Path, help=".npy (default: random values)")
    add_arg("--expected", type=Path, help=".npy that each runtime's output is compared with")
    add_peer_arg = parser.add_mutually_exclusive_group().add_argument
    add_peer_arg("--peers", nargs="+", help="peers to time (default: each runtime's fastest configuration)")
    add_peer_arg("--no-peers", action="store_true", help="time no peer, and use the first --library as the baseline")
    add_named_arg = partial(add_arg, type=parse_named_value, action="append", default=[])
    add_named_arg("--library", metavar="NAME=DIRECTORY", help="also time the library that Hone wrote to DIRECTORY")
    add_named_arg(
        "--extra", metavar="NAME=COMMAND", help="after each run, time a command that prints Google Benchmark JSON"
    )
    add_arg(
        "--max-isa",
        choices=["avx2", "avx512", "native"],
        default="avx512",
        help="the peers' instruction set limit; only native allows AMX (default: avx512)",
    )
    add_arg("--rounds", type=parse_positive_int, default=3, help="runs, each with new processes (default: 3)")
    add_arg("--seconds", type=float, default=1, help="mean timed seconds per runtime and run (default: 1)")
    add_arg("--json", action="store_true")
    return parser


def main() -> int:
    parser = make_parser()
    args = parser.parse_args()
    if args.no_peers and not args.library:
        parser.error("--no-peers needs a --library as the baseline")
    for _, directory in args.library:
        if not Path(directory, "manifest.json").is_file():
            parser.error(f"--library needs an output directory of `tune`, but '{directory}' has no manifest.json")
    cpuinfo = cpu.read_cpuinfo()
    try:
        model = onnx.load(args.model, format="protobuf")
        needs_avx2_limit = args.max_isa == "avx2" and cpu.has_extensions_beyond_avx2(cpuinfo)
        peers = [] if args.no_peers else select_runtimes(model, args.peers, needs_avx2_limit)
        x = make_input(model, args.input, sum(args.shape, []))
        if args.expected:
            load_array(args.expected)  # This call validates the --expected file before timing starts.
    except DecodeError:
        parser.error(f"{args.model} is truncated or is not an ONNX file")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    names = [peer.name for peer in peers] + [name for name, _ in args.library + args.extra]
    if duplicates := sorted({name for name in names if names.count(name) > 1}):
        parser.error(f"row names must be distinct, but these repeat: {', '.join(duplicates)}")
    if args.threads > (core_count := len(os.sched_getaffinity(0))):
        print(f"warning: {args.threads} threads on {core_count} cores inflate the peers' times", file=sys.stderr)
    rows, precision = time_rows(peers, model, x, args), get_precision(model)
    report = {"model": args.model.name, "shape": x.shape, "threads": args.threads, "precision": precision}
    report |= {"cpu": cpu.describe_cpu(cpuinfo), "max_isa": args.max_isa}
    report |= make_report(rows[: len(peers)], rows[len(peers) :], precision)
    print(json.dumps(report, indent=1) if args.json else format_report(report))
    return int(any(row.failure is not None for row in rows))


if __name__ == "__main__":
    sys.exit(main())
