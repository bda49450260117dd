"""Time workloads under eager PyTorch, Torchy and torch.compile, side by side.

Each mode runs in a process of its own, and the processes take turns at blocks of the same steps.
A speed-up is the median, over the turns, of eager's time divided by the mode's. `first` is the
time of the first three steps, whose results must agree with eager's; Torchy starts with an empty
kernel cache. `frozen` is torch.compile with Inductor's weight freezing, for inference only.
`peer` is `frozen` for inference and `compile` otherwise. `baseline` is the Torchy that is built in
the checkout that --baseline names.
"""

import argparse
import json
import math
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import catalog, summary
from benchmarks.catalog import Workload
from benchmarks.processes import import_torchy, peak_megabytes, steady_malloc

MODES = ("torchy", "compile", "frozen", "peer")
CHECKED_STEPS = 3
BLOCK_SECONDS = 0.25
WARM_BLOCKS = 3
TOLERANCE = 1e-3
PATIENCE_SECONDS = 200

Figures = dict[str, Any]


def serve(
    pipe: Connection, mode: str, workload: Workload, cache: str, baseline: Path | None
) -> None:
    """Build one workload, send its first results, then time as many steps as asked."""
    os.environ["TORCHY_CACHE_DIR"] = os.path.join(cache, mode)
    if mode == "baseline":
        sys.path.insert(0, str(baseline))
    import torch

    try:
        lazy = mode in ("torchy", "baseline")
        flush = import_torchy().flush if lazy else lambda: None
        if mode in ("compile", "frozen"):
            from torch._inductor import config

            config.fallback_random = True
            config.freezing = mode == "frozen"
            step = workload.build(torch.compile)
        else:
            step = workload.build()
        flush()

        results, first = [], 0.0
        for _ in range(CHECKED_STEPS):
            start = time.perf_counter()
            values = step()
            first += time.perf_counter() - start
            results += [torch.as_tensor(value).detach().clone().numpy() for value in values]
        del values
        pipe.send((first, results))
        while count := pipe.recv():
            start = time.perf_counter()
            for _ in range(count):
                step()
            flush()
            pipe.send((time.perf_counter() - start) / count)
        pipe.send(peak_megabytes())
    except Exception as error:
        pipe.send(RuntimeError(f"{type(error).__name__}: {error}".splitlines()[0][:160]))


class Worker:
    """One mode's process. After a failure it keeps the reason and answers None."""

    def __init__(self, mode: str, workload: Workload, cache: str, baseline: Path | None) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, other_end = context.Pipe()
        arguments = other_end, mode, workload, cache, baseline
        self.process = context.Process(target=serve, args=arguments)
        self.process.start()
        other_end.close()
        self.error: str | None = None
        self.first, self.results = self.receive() or (None, [])

    def receive(self) -> Any:
        try:
            answered = self.pipe.poll(PATIENCE_SECONDS)
            reply = self.pipe.recv() if answered else RuntimeError("no answer")
        except (EOFError, OSError):
            reply = RuntimeError("the process died")
        if isinstance(reply, Exception):
            self.error = str(reply)
            self.process.kill()  # One that is still compiling would slow the others.
            return None
        return reply

    def ask(self, steps: int) -> Any:
        if self.error:
            return None
        time.sleep(0.03)  # Lets the previous process's OpenMP threads stop spinning.
        self.pipe.send(steps)
        return self.receive()


def worst_error(want: list[np.ndarray], got: list[np.ndarray]) -> float:
    if [(a.shape, a.dtype) for a in want] != [(b.shape, b.dtype) for b in got]:
        return math.inf
    errors = [0.0]
    for a, b in zip(want, got, strict=True):
        if a.size:
            a64, b64 = a.astype(np.float64), b.astype(np.float64)
            slack = 1 if a.dtype == np.uint8 else 0  # A pixel may round to the next level.
            error = (np.abs(a64 - b64).max() - slack) / max(np.abs(a64).max(), 1e-30)
            errors.append(math.inf if math.isnan(error) else float(error))
    return max(errors)


def measure(
    workload: Workload, modes: list[str], turns: int, baseline: Path | None = None
) -> dict[str, Figures]:
    with tempfile.TemporaryDirectory() as cache:
        workers = {mode: Worker(mode, workload, cache, baseline) for mode in ["eager", *modes]}
        eager = workers["eager"]
        probes = {mode: worker.ask(2) for mode, worker in workers.items()}
        count = max(1, round(BLOCK_SECONDS / (probes["eager"] or 1)))
        # A virtual machine is slow to supply the pages that follow eager's, so the order rotates.
        orders = [["eager", *np.roll(modes, turn).tolist()] for turn in range(WARM_BLOCKS + turns)]
        blocks = [{mode: workers[mode].ask(count) for mode in order} for order in orders]
        del blocks[:WARM_BLOCKS]
        row: dict[str, Figures] = {}
        for mode, worker in workers.items():
            peak = worker.ask(0)
            worker.process.kill()
            worker.process.join()
            if error := worker.error or eager.error:
                row[mode] = {"error": error}
                continue
            row[mode] = {
                "step_ms": 1e3 * statistics.median(block[mode] for block in blocks),
                "speedup": statistics.median(block["eager"] / block[mode] for block in blocks),
                "first_s": worker.first,
                "peak_mb": peak,
            }
            if (off := worst_error(eager.results, worker.results)) > TOLERANCE:
                row[mode]["error"] = f"differs from eager by {off:.1e}"
    return row


def describe(mode: str, figures: Figures) -> str:
    text = mode
    if "speedup" in figures:
        speed = f"{figures['step_ms']:.3g} ms" if mode == "eager" else f"{figures['speedup']:.2f}x"
        text += f" {speed} (first {figures['first_s']:.3g} s, {figures['peak_mb']:.0f} MB)"
    return text + (f" FAILED: {figures['error']}" if "error" in figures else "")


def parse_modes(text: str) -> list[str]:
    modes = text.split(",")
    if not set(modes) <= set(MODES):
        raise argparse.ArgumentTypeError(f"use a comma-separated list of {', '.join(MODES)}")
    return modes


def parse_checkout(text: str) -> Path:
    if not any(Path(text).glob("torchy/_C.*.so")):
        raise argparse.ArgumentTypeError(f"no Torchy is built in {text}")
    return Path(text).resolve()


def modes_for(workload: Workload, asked: list[str]) -> list[str]:
    peer = "frozen" if workload.group == "inference" else "compile"
    modes = dict.fromkeys(peer if mode == "peer" else mode for mode in asked)
    return [mode for mode in modes if mode != "frozen" or mode == peer]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of names such as arrays.nbody")
    parser.add_argument("--modes", type=parse_modes, default=["torchy"], help=",".join(MODES))
    parser.add_argument("--baseline", type=parse_checkout, help="another checkout to time as well")
    parser.add_argument("--turns", type=int, default=7, help="timed blocks per mode")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    parser.add_argument(
        "--stock-malloc", action="store_true", help="leave malloc untuned; repeat such runs"
    )
    args = parser.parse_args()
    if args.turns < 1:
        parser.error("--turns must be at least 1")
    if not args.stock_malloc:
        steady_malloc()

    table = {}
    for workload in catalog.find(args.names):
        modes = modes_for(workload, args.modes) + ["baseline"] * bool(args.baseline)
        row = table[workload.label] = measure(workload, modes, args.turns, args.baseline)
        columns = " | ".join(describe(mode, figures) for mode, figures in row.items())
        print(f"{workload.label}: {columns}", flush=True)
        if args.json:
            args.json.write_text(json.dumps(table, indent=1))
    print(summary.headline(table))
    return int(any("error" in row.get("torchy", {}) for row in table.values()))


if __name__ == "__main__":
    sys.exit(main())
