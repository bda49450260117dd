"""Adds up the reports of DataLoader workers, of which a run may start thousands."""

import fcntl
import gc
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from torchy.stats import saved
from torchy.stats.display import Snapshot
from torchy.stats.model import add


def is_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None


def hand_in(snapshot: Snapshot, token: str) -> None:
    """Add this worker's report to those that its parent will collect."""
    parent = multiprocessing.parent_process()
    path = _path(token, parent.pid or 0 if parent else 0)
    with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        total = add(snapshot, saved.load(path)) if path.stat().st_size else snapshot
        file.write(saved.render_json(total))
        file.truncate()


def collect(token: str) -> Snapshot | None:
    """The sum of this process's workers' reports, if there are any. For use at exit."""
    _stop_workers()
    path = _path(token, os.getpid())
    if not path.exists():
        return None
    try:
        return saved.load(path)
    finally:
        path.unlink()


def _path(token: str, parent: int) -> Path:
    return Path(tempfile.gettempdir(), f"torchy-workers-{token}-{parent}.json")


def _stop_workers() -> None:
    """Persistent workers would be killed in a moment, with no chance to report."""
    if not multiprocessing.active_children():
        return
    loaders = sys.modules.get("torch.utils.data.dataloader")
    kind = getattr(loaders, "_MultiProcessingDataLoaderIter", ())
    for iterator in [found for found in gc.get_objects() if issubclass(type(found), kind)]:
        # A forked child has copies of its parent's.
        if any(w in multiprocessing.active_children() for w in getattr(iterator, "_workers", ())):
            iterator._shutdown_workers()
