"""Peak memory and time of programs in which memory is the point, each in a fresh process."""

import argparse
import functools
import math
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import torch

from benchmarks import catalog
from benchmarks.processes import call_in_new_process, import_torchy, peak_megabytes

TOLERANCE = 1e-3
POINTS = 50_000


def deep_gelu_mlp() -> float:
    """Five training steps in which activations dominate."""
    (workload,) = catalog.find(["deep_gelu_mlp"])
    step = workload.build()
    losses = [step()[0] for _ in range(5)]
    return float(losses[-1])


def nearest_neighbour(rows_at_once: int) -> float:
    """For each of 50,000 points, the nearest of 50,000 others."""
    torch.manual_seed(0)
    queries, points = torch.rand(POINTS, 3), torch.rand(POINTS, 3)
    nearest = []
    for block in queries.split(rows_at_once):
        difference = block[:, None, :] - points[None, :, :]
        distance = (difference**2).sum(dim=-1)
        nearest.append(distance.argmin(dim=1))
    return (queries - points[torch.cat(nearest)]).norm(dim=1).mean().item()


def never_reading(ops: int, size: int) -> float:
    """A loop that reads no value until its end."""
    torch.manual_seed(0)
    state, drive = torch.rand(size), torch.rand(size)
    for _ in range(ops // 2):
        state = state * 0.999 + drive
    return state.mean().item()


class Program(NamedTuple):
    run: Callable[[], float]
    eager_substitute: Callable[[], float] | None = None  # Where eager cannot run it as written.


PROGRAMS = {
    "deep_gelu_mlp": Program(deep_gelu_mlp),
    # All rows at once need 30 GB under eager for the differences alone.
    "nearest_neighbour": Program(
        functools.partial(nearest_neighbour, POINTS), functools.partial(nearest_neighbour, 100)
    ),
    "never_reading_small_1m": Program(functools.partial(never_reading, 10**6, 16)),
    "never_reading_small_10m": Program(functools.partial(never_reading, 10**7, 16)),
    "never_reading_large_10k": Program(functools.partial(never_reading, 10**4, 10**6)),
    "never_reading_large_100k": Program(functools.partial(never_reading, 10**5, 10**6)),
}


class Outcome(NamedTuple):
    result: float
    seconds: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.peak_mb:.0f} MB, {self.seconds:.3g} s"


def measure(run: Callable[[], float], lazy: bool) -> Outcome:
    if lazy:
        import_torchy()
    start = time.perf_counter()
    result = run()
    return Outcome(result, time.perf_counter() - start, peak_megabytes())


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.memory", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"parts of {', '.join(PROGRAMS)}")
    args = parser.parse_args()
    names = [name for name in PROGRAMS if any(part in name for part in args.names or [name])]
    if not names:
        parser.error(f"no program matches: use parts of {', '.join(PROGRAMS)}")

    failed = False
    for name in names:
        program = PROGRAMS[name]
        eager = call_in_new_process(measure, program.eager_substitute or program.run, False)
        lazy = call_in_new_process(measure, program.run, True)
        baseline = "eager in blocks" if program.eager_substitute else "eager"
        line = f"{name}: {baseline} {eager} | torchy {lazy}"
        line += f" | {lazy.peak_mb / eager.peak_mb:.2f} of the memory"
        if not math.isclose(eager.result, lazy.result, rel_tol=TOLERANCE):
            failed = True
            line += f" FAILED: {lazy.result} differs from eager's {eager.result}"
        print(line, flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
