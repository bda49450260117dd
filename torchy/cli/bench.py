"""`torchy bench`: time programs under eager PyTorch and under Torchy, in fresh processes."""

import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from torchy.cli.launch import lazy_environment
from torchy.cli.load import Load
from torchy.cli.report import report
from torchy.cli.verdict import judge_outputs, judge_times

if TYPE_CHECKING:
    from torchy.stats import Snapshot

_DEMO_FOLDER = Path(__file__).parent / "demo"
_DEMOS = ("option_prices.py", "gravity.py", "training.py", "heat_flow.py")
_REPORT_NAME = "report.json"
_BUSY_SHARE = 0.15
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class _RunError(Exception):
    """A run gave no time that could be compared."""


@dataclass(frozen=True)
class _Run:
    seconds: float
    startup_seconds: float  # Starting and stopping Python, and importing torch and torchy.
    peak_bytes: int
    printed: bytes


def bench(program: list[str], repeats: int) -> int:
    # Not in this process, whose children would inherit its peak memory if it imported torch. This
    # also warms the file cache for the first run.
    build = subprocess.run([sys.executable, "-m", "torchy", "build"], stdout=subprocess.DEVNULL)
    if build.returncode != 0:
        return build.returncode
    with tempfile.TemporaryDirectory(prefix="torchy-bench-") as name:
        folder = Path(name)
        saved_report = folder / _REPORT_NAME
        if program:
            programs = {shlex.join(program): program}
        else:
            # Copied out of the package, whose own lines a report skips.
            programs = {demo: [str(shutil.copy(_DEMO_FOLDER / demo, folder))] for demo in _DEMOS}
        try:
            for title, words in programs.items():
                _compare(title, words, repeats, saved_report)
        except _RunError as error:
            print(f"torchy: {error}", file=sys.stderr)
            return 1
        print(f"Where the time of {title} went, as `torchy run` reports it:\n")
        report([saved_report], None)
    return 0


def _compare(title: str, program: list[str], repeats: int, saved_report: Path) -> None:
    from torchy.stats import figures, saved

    load = Load()
    eager, lazy = [], []
    for turn in range(1, repeats + 1):
        print(f"Running {title} under eager and Torchy, {turn} of {repeats} ...", file=sys.stderr)
        eager.append(_time(title, program, saved_report.parent, lazy=False))
        # Only the last run pays for recording a report.
        lazy.append(_time(title, program, saved_report.parent, lazy=True, reports=turn == repeats))
    busy = load.share_of_others()
    eager_times, lazy_times = ([run.seconds for run in runs] for runs in (eager, lazy))
    ratio = statistics.median(eager_times) / statistics.median(lazy_times)

    print(title)
    for name, runs, times in [("eager", eager, eager_times), ("torchy", lazy, lazy_times)]:
        startup = statistics.median(run.startup_seconds for run in runs)
        peak = figures.size(max(run.peak_bytes for run in runs))
        print(f"  {name:7} {statistics.median(times):8.3f} s   plus start-up {startup:.2f} s")
        print(f"          runs from {min(times):.3f} to {max(times):.3f} s, peak memory {peak}")
    print(f"  ratio   {ratio:8.2f}x   eager's median over Torchy's, of {repeats} each")
    print(f"  Verdict: {judge_times(eager_times, lazy_times)}.")
    if busy > _BUSY_SHARE:
        print(f"  Warning: the machine was busy. Other programs took {busy:.0%} of its processors.")
    print(f"  {judge_outputs([run.printed for run in eager], [run.printed for run in lazy])}")
    print(f"  {_describe_dropped(saved.load(saved_report))}\n", flush=True)


def _time(title: str, program: list[str], folder: Path, lazy: bool, reports: bool = False) -> _Run:
    mode = "Torchy" if lazy else "eager"
    timing, saved_report = folder / "seconds", folder / _REPORT_NAME
    timing.unlink(missing_ok=True)
    saved_report.unlink(missing_ok=True)
    environment = lazy_environment(str(saved_report) if reports else "0")
    environment.update(TORCHY="1" if lazy else "0", _TORCHY_TIMING=str(timing))

    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        began = time.perf_counter()
        command = [sys.executable, *program]
        with subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        elapsed = time.perf_counter() - began
        stdout.seek(0)
        stderr.seek(0)
        printed, complaints = stdout.read(), stderr.read()

    if process.returncode != 0:
        sys.stderr.write(complaints.decode(errors="replace"))
        raise _RunError(f"{title} failed under {mode}, with exit status {process.returncode}")
    if not timing.exists() or (reports and not saved_report.exists()):
        raise _RunError(f"{title} cannot be timed: it must import torch, and exit normally")
    seconds = float(timing.read_text())
    return _Run(seconds, elapsed - seconds, usage.ru_maxrss * _RSS_UNIT, printed)


def _describe_dropped(snapshot: "Snapshot") -> str:
    # What was still pending at exit was not computed either.
    dropped = snapshot.ops_dropped + snapshot.ops_pending
    total = snapshot.ops_deferred + snapshot.ops_immediate
    ending = "; eager ran them, which flatters the ratio." if dropped else "."
    return f"{dropped:,} of {total:,} ops were dropped unread{ending}"
