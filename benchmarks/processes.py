"""What the benchmarks need to know about, and do with, the processes that they measure."""

import importlib
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import TypeVar

_Result = TypeVar("_Result")


def steady_malloc() -> None:
    """Tell glibc, in processes started from now on, to keep freed tensors for reuse.

    Whether it hands them back to the kernel is otherwise luck, fixed per process, which makes eager
    measure 0.4 to 2.4 times its own speed. Keeping them shows the peers at their best.
    """
    os.environ["MALLOC_MMAP_THRESHOLD_"] = str(32 << 20)
    os.environ["MALLOC_TRIM_THRESHOLD_"] = str(4 << 30)


def import_torchy() -> ModuleType:
    """Refuses a Torchy that has fallen back to eager, whose figures would be eager's."""
    torchy = importlib.import_module("torchy")
    if not torchy.is_enabled():
        raise RuntimeError("Torchy is not running: see `torchy doctor`")
    return torchy


def peak_megabytes() -> float:
    """This process's own peak: ru_maxrss would also count its parent's."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def call_in_new_process(function: Callable[..., _Result], *arguments: object) -> _Result:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
