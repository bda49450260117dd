"""Measure what recording a report adds to a step, under Torchy.

Steps with and without a recording alternate in one process, and the figure is the median ratio.
"""

import argparse
import contextlib
import statistics
import time

from benchmarks import catalog
from benchmarks.catalog import Workload
from benchmarks.processes import call_in_new_process, import_torchy, steady_malloc

WARM_SECONDS = 1.5
FEWEST_PAIRS = 6


def cost(workload: Workload, seconds: float) -> float:
    torchy = import_torchy()
    step = workload.build()

    def timed(recorded: bool) -> float:
        with torchy.stats.record() if recorded else contextlib.nullcontext():
            start = time.perf_counter()
            step()
            return time.perf_counter() - start

    start = time.perf_counter()
    while time.perf_counter() - start < WARM_SECONDS:
        timed(recorded=True)
    ratios: list[float] = []
    start = time.perf_counter()
    while len(ratios) < FEWEST_PAIRS or time.perf_counter() - start < seconds:
        order = (True, False) if len(ratios) % 2 else (False, True)
        times = {recorded: timed(recorded) for recorded in order}
        ratios.append(times[True] / times[False])
    return statistics.median(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report_cost", description=__doc__)
    parser.add_argument("names", nargs="*", default=["inference.", "training."])
    parser.add_argument("--seconds", type=float, default=5, help="of steps for each workload")
    args = parser.parse_args()
    steady_malloc()
    ratios = []
    for workload in catalog.find(args.names):
        ratios.append(call_in_new_process(cost, workload, args.seconds))
        print(f"{workload.label}: {ratios[-1] - 1:+.1%}", flush=True)
    print(
        f"geometric mean {statistics.geometric_mean(ratios) - 1:+.1%}, worst {max(ratios) - 1:+.1%}"
    )


if __name__ == "__main__":
    main()
