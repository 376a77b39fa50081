"""Times several runtimes call by call, in a balanced order."""

import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from worker import WorkerError, describe_exit

# The call time above which warm-up is omitted: cache refill is negligible, and warm-up would double the run's duration.
MAX_WARM_UP_MS = 1000

Item = TypeVar("Item")


class TimedRuntime(Protocol):
    def time_call(self, warm_up: bool) -> float: ...
    def get_metrics(self) -> dict[str, float]: ...
    def close(self) -> None: ...


@dataclass
class ResultRow:
    """The measurements of one runtime. `runs[r][c]` is the milliseconds of its call in cycle `c` of run `r`."""

    name: str
    precision: str
    runs: list[list[float]] = field(default_factory=list)
    details: dict[str, float] = field(default_factory=dict)
    failure: str | None = None
    is_interleaved: bool = True


@contextmanager
def record_failure(row: ResultRow) -> Iterator[None]:
    try:
        yield
    except subprocess.CalledProcessError as error:
        row.failure = describe_exit(error.returncode, error.stderr)
    except (OSError, ValueError, WorkerError) as error:
        row.failure = str(error)


def get_call_order(items: Sequence[Item], cycle_index: int) -> list[Item]:
    """Orders `items`. Odd cycles reverse the order, which cancels linear drift. Each cycle pair rotates it by one."""
    offset = cycle_index // 2 % max(len(items), 1)
    order = [*items[offset:], *items[:offset]]
    return order[::-1] if cycle_index % 2 else order


def time_cycle(runtimes: Sequence[tuple[ResultRow, TimedRuntime]], warm_up: bool) -> list[float]:
    """Appends one sample to the last run of each row that has not failed, and returns those samples."""
    samples = []
    for row, runtime in runtimes:
        if row.failure is None:
            with record_failure(row):
                samples.append(runtime.time_call(warm_up))
                row.runs[-1].append(samples[-1])
    return samples


def time_run(factories: Sequence[tuple[ResultRow, Callable[[], TimedRuntime]]], run_index: int, seconds: float) -> None:
    """Starts a new process per runtime, and times pairs of cycles until the mean total per runtime reaches `seconds`.

    A runtime's details must include `first_call_ms`, which selects warm-up calls for all runtimes or for none.
    """
    with ExitStack() as stack:
        runtimes = []
        for row, start_runtime in get_call_order(factories, run_index):
            if row.failure is None:
                with record_failure(row):
                    runtime = stack.enter_context(closing(start_runtime()))
                    row.details = runtime.get_metrics()
                    row.runs.append([])
                    runtimes.append((row, runtime))
        warm_up = any(row.details["first_call_ms"] < MAX_WARM_UP_MS for row, _ in runtimes)
        cycle_index, total_ms = 0, 0.0
        while cycle_index == 0 or cycle_index % 2 or total_ms < seconds * 1e3:
            samples = time_cycle(get_call_order(runtimes, cycle_index), warm_up)
            if not samples:
                break
            total_ms += sum(samples) / len(samples)
            cycle_index += 1
        for row, runtime in runtimes:
            if row.failure is None:
                row.details = runtime.get_metrics()
