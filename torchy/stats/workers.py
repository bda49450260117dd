"""Adds up the reports of DataLoader workers, of which a run may start thousands."""

import fcntl
import gc
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

from torchy.stats import saved
from torchy.stats.display import Snapshot
from torchy.stats.model import add

_PATIENCE_SECONDS = 3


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
    """The sum of this process's workers' reports, if there are any."""
    path = _path(token, os.getpid())
    if not path.exists():
        return None
    try:
        return saved.load(path)
    finally:
        path.unlink()


def _path(token: str, parent: int) -> Path:
    return Path(tempfile.gettempdir(), f"torchy-workers-{token}-{parent}.json")


def stop_persistent() -> bool:
    """At exit they would be killed, with no chance to report. Returns whether all were prompt."""
    children = set(multiprocessing.active_children())
    loaders = sys.modules.get("torch.utils.data.dataloader")
    if not children or loaders is None:
        return True
    kind = loaders._MultiProcessingDataLoaderIter
    iterators = [found for found in gc.get_objects() if issubclass(type(found), kind)]
    # It waits this long for each worker in turn, and then kills those that are left.
    loaders._utils.MP_STATUS_CHECK_INTERVAL = patience = _PATIENCE_SECONDS / len(children)
    prompt = True
    for iterator in iterators:
        # A forked child has copies of its parent's.
        if children.intersection(getattr(iterator, "_workers", ())):
            began = time.monotonic()
            iterator._shutdown_workers()
            prompt &= time.monotonic() - began < patience
    return prompt
