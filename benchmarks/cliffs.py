"""Check that no awkward program is much slower or larger under Torchy than under eager PyTorch.

Each scenario runs in a fresh process, once without Torchy and once with an empty kernel cache, and
returns a number that must agree. One that falls short is tried again, as machines are noisy.
"""

import argparse
import ast
import importlib
import math
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.processes import call_in_new_process, import_torchy, peak_megabytes

TIME_FACTOR, EXTRA_SECONDS = 1.15, 0.3
MEMORY_FACTOR, EXTRA_MB = 1.1, 200


def labels() -> list[str]:
    return [
        f"{path.stem}.{node.name}"
        for path in sorted(Path(__file__).with_name("scenarios").glob("*.py"))
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")
    ]


def run(label: str, lazy: bool) -> tuple[float, float, float]:
    """The result, the seconds and the peak megabytes."""
    import torch

    if lazy:
        import_torchy()
    module, name = label.split(".")
    scenario = getattr(importlib.import_module(f"benchmarks.scenarios.{module}"), name)
    torch.manual_seed(0)
    start = time.perf_counter()
    result = float(scenario())
    return result, time.perf_counter() - start, peak_megabytes()


def judge(label: str) -> tuple[bool, str]:
    # Fragmentation in glibc's heap would inflate either side's peak by luck.
    threshold = 128 << 10 if label.startswith("memory.") else 32 << 20
    os.environ["MALLOC_MMAP_THRESHOLD_"] = str(threshold)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHY_CACHE_DIR"] = cache
        try:
            want, eager_s, eager_mb = call_in_new_process(run, label, False)
            got, seconds, peak = call_in_new_process(run, label, True)
        except Exception as error:
            return False, f"{type(error).__name__}: {error}"
    if not math.isclose(got, want, rel_tol=1e-3):
        return False, f"{got} instead of {want}"
    fast = seconds <= TIME_FACTOR * eager_s + EXTRA_SECONDS
    small = peak <= MEMORY_FACTOR * eager_mb + EXTRA_MB
    figures = f"{seconds:.2f} s, {peak:.0f} MB; eager {eager_s:.2f} s, {eager_mb:.0f} MB"
    return fast and small, figures


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cliffs", description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of names such as memory.sum_over_shards")
    parts = parser.parse_args().names or [""]
    chosen = [label for label in labels() if any(part in label for part in parts)]
    if not chosen:
        parser.error(f"no scenario matches: use parts of {', '.join(labels())}")
    short = 0
    for label in chosen:
        holds, text = judge(label)
        if not holds:
            holds, text = judge(label)
        short += not holds
        print("ok   " if holds else "SHORT", f"{label}: {text}", flush=True)
    print(f"{len(chosen) - short} of {len(chosen)} hold")
    return int(short > 0)


if __name__ == "__main__":
    sys.exit(main())
