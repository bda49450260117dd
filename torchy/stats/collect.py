"""Reads the runtime's counters. Nothing here flushes."""

import linecache
import sys
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import torchy
from torchy.stats.display import Snapshot
from torchy.stats.model import (
    OpTime,
    Origin,
    Site,
    merge_op_times,
    merge_origins,
    merge_sites,
    subtract,
)

# It is looked up at each use, as `torchy report` imports this package without torch.
if TYPE_CHECKING:
    import torchy._C

_LONGEST_SOURCE_LINE = 300

_reset_time = time.perf_counter()
_cache_hits_at_reset = 0
_open_recordings: list["Recording"] = []


def snapshot() -> Snapshot:
    """Return the counters of the whole process since the last reset. Never flushes."""
    times = torchy._C.times()
    return Snapshot(
        program=sys.argv[0] if sys.argv else "",
        process="",
        cache_hits=_cache_hits() - _cache_hits_at_reset,
        wall_seconds=time.perf_counter() - _reset_time,
        sites=merge_sites(map(_with_source, torchy._C.sites())),
        timed_seconds=times["timed_seconds"],
        time_split=times["time_split"],
        op_times=merge_op_times(OpTime(**row) for row in times["op_times"]),
        **torchy._C.counters(),
    )


def report() -> str:
    """Return the flush report since the last reset, as text."""
    return str(snapshot())


def reset() -> None:
    """Set the counters to zero and forget the sites. Open recordings keep their counts."""
    global _reset_time, _cache_hits_at_reset
    for recording in list(_open_recordings):
        recording._survive_reset()
    torchy._C.reset_counters()
    _reset_time = time.perf_counter()
    _cache_hits_at_reset = _cache_hits()


class Recording:
    """Records sites during a `with` block, and counts what every thread does in it."""

    def __init__(self) -> None:
        self._start: Snapshot | None = None
        self._result: Snapshot | None = None

    def __enter__(self) -> Self:
        if self._start is not None:
            raise RuntimeError("a recording is used once; call torchy.stats.record() again")
        torchy._C.nest_recording(1)
        self._start = snapshot()
        _open_recordings.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _open_recordings.remove(self)
        torchy._C.nest_recording(-1)
        self._result = self.snapshot()

    def snapshot(self) -> Snapshot:
        """Return what happened in the block, or so far if it is still open."""
        if self._start is None:
            raise RuntimeError("use it as `with torchy.stats.record() as recording:`")
        return self._result or subtract(snapshot(), self._start)

    def report(self) -> str:
        """Return the flush report of the block, as text."""
        return str(self.snapshot())

    def _repr_html_(self) -> str:
        return self.snapshot()._repr_html_()

    def _survive_reset(self) -> None:
        """Move the start below zero by as much as the counters are about to lose."""
        assert self._start is not None
        moved = subtract(self._start, snapshot())
        self._start = replace(moved, ops_pending=self._start.ops_pending)


def record() -> Recording:
    """Use as `with torchy.stats.record() as recording:`. Recordings may be nested."""
    return Recording()


def _cache_hits() -> int:
    # The compiler is slow to import, and has had no hits until something else imports it.
    count = getattr(sys.modules.get("torchy.compiler"), "cache_hits", None)
    return int(count()) if count else 0


def _with_source(site: "torchy._C.Site") -> Site:
    origins = (Origin(source=_source_line(o["file"], o["line"]), **o) for o in site["origins"])
    fields: dict[str, Any] = {**site, "origins": merge_origins(origins)}
    # Code from exec() has the same name as a program from -c, and is told from it by its caller.
    nameless = site["file"] == "<string>" and site["caller_file"]
    return Site(
        source="" if nameless else _source_line(site["file"], site["line"]),
        caller_source=_source_line(site["caller_file"], site["caller_line"]),
        **fields,
    )


def _source_line(file: str, line: int) -> str:
    try:
        source = (linecache.getline(file, line) or _command_line(file, line)).strip()
    except (LookupError, ValueError):  # Its coding line names a codec that cannot read it.
        return ""
    if len(source) > _LONGEST_SOURCE_LINE:
        return source[:_LONGEST_SOURCE_LINE] + "..."
    return source


def _command_line(file: str, line: int) -> str:
    """A line of the program that was given with -c."""
    if file != "<string>" or sys.argv[:1] != ["-c"] or len(sys.argv) > len(sys.orig_argv):
        return ""
    return "".join(sys.orig_argv[-len(sys.argv)].removeprefix("-c").split("\n")[line - 1 : line])
