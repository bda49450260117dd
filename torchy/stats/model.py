"""The data of a report. Its fields are also the keys of the JSON form."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, TypeVar

_TOTALS = (
    "ops_deferred",
    "ops_immediate",
    "ops_dropped",
    "ops_fused",
    "ops_replayed",
    "kernels_compiled",
    "kernel_launches",
    "cache_hits",
    "compile_seconds",
    "flush_seconds",
    "wall_seconds",
    "timed_seconds",
)
_TABLES = ("flushes", "unfused_ops", "rewrites", "time_split")
# What is left of a time after an equal one has been taken from it.
_NO_TIME = 1e-10


@dataclass(frozen=True)
class OpTime:
    """The runs of one kernel, or of one op for one reason."""

    op: str
    calls: int
    seconds: float
    why: str


@dataclass(frozen=True)
class Origin:
    """A line that recorded some of what a site's flushes ran."""

    file: str
    line: int
    source: str
    seconds: float

    @property
    def location(self) -> str:
        return _location(self.file, self.line)


@dataclass(frozen=True)
class Site:
    """The flushes that one source line caused for one reason."""

    file: str
    line: int
    source: str
    caller_file: str
    caller_line: int
    caller_source: str
    reason: str
    op: str
    count: int
    ops: int
    seconds: float
    kernels: dict[str, int]
    # Here and below, a field with a default may be missing from a saved report.
    function: str = ""
    cuts: int | None = None
    lost_seconds: float = 0.0
    origins: list[Origin] = field(default_factory=list)

    @property
    def location(self) -> str:
        return _location(self.file, self.line)

    @property
    def caller_location(self) -> str:
        return f"{self.caller_file}:{self.caller_line}" if self.caller_file else ""

    @property
    def ops_per_flush(self) -> float:
        return self.ops / self.count if self.count else 0.0


@dataclass(frozen=True)
class Counts:
    """What a report shows. docs/report.md describes each field."""

    program: str
    process: str
    flushes: dict[str, int]
    ops_deferred: int
    ops_immediate: int
    ops_dropped: int
    ops_fused: int
    ops_replayed: int
    ops_pending: int
    kernels_compiled: int
    kernel_launches: int
    cache_hits: int
    compile_seconds: float
    flush_seconds: float
    wall_seconds: float
    trace_lengths: list[int]
    unfused_ops: dict[str, int]
    rewrites: dict[str, int]
    pool_bytes: int
    packed_bytes: int
    cache_sizes: dict[str, int]
    sites: list[Site] = field(repr=False)
    timed_seconds: float = 0.0
    time_split: dict[str, float] = field(default_factory=dict)
    op_times: list[OpTime] = field(default_factory=list, repr=False)

    @property
    def total_flushes(self) -> int:
        return sum(self.flushes.values())

    @property
    def total_ops(self) -> int:
        return self.ops_deferred + self.ops_immediate


_Counts = TypeVar("_Counts", bound=Counts)
_Row = TypeVar("_Row", Site, OpTime, Origin)


def subtract(later: _Counts, earlier: Counts) -> _Counts:
    """What happened in between. Levels, such as pool_bytes, are the later ones.

    Ops that were pending at the start count as deferred in between, so that deferred ops
    still equal the fused, replayed, dropped and pending ones.
    """
    change = _combine(later, earlier, -1)
    return replace(change, ops_deferred=change.ops_deferred + earlier.ops_pending)


def add(first: _Counts, second: Counts) -> _Counts:
    """The work of two processes. Levels, such as pool_bytes, are the first one's."""
    return replace(_combine(first, second, 1), ops_pending=first.ops_pending + second.ops_pending)


def merge_sites(sites: Iterable[Site]) -> list[Site]:
    def join(a: Site, b: Site) -> Site:
        return replace(
            a,
            count=a.count + b.count,
            ops=a.ops + b.ops,
            seconds=a.seconds + b.seconds,
            kernels=_sum_tables(a.kernels, b.kernels, 1),
            cuts=(a.cuts or 0) + (b.cuts or 0),
            lost_seconds=a.lost_seconds + b.lost_seconds,
            origins=merge_origins(a.origins + b.origins),
        )

    def key(site: Site) -> Hashable:
        caller = site.caller_file, site.caller_line
        return site.file, site.line, caller, site.function, site.reason, site.op

    return [site for site in _merge(sites, key, join) if site.count]


def merge_origins(origins: Iterable[Origin]) -> list[Origin]:
    merged = _merge(
        origins,
        lambda row: (row.file, row.line),
        lambda a, b: replace(a, seconds=a.seconds + b.seconds),
    )
    return [origin for origin in merged if abs(origin.seconds) > _NO_TIME]


def merge_op_times(times: Iterable[OpTime]) -> list[OpTime]:
    def join(a: OpTime, b: OpTime) -> OpTime:
        return replace(a, calls=a.calls + b.calls, seconds=a.seconds + b.seconds)

    return [row for row in _merge(times, lambda row: (row.op, row.why), join) if row.calls]


def _merge(
    rows: Iterable[_Row], key: Callable[[_Row], Hashable], join: Callable[[_Row, _Row], _Row]
) -> list[_Row]:
    """One row for each key, costliest first."""
    merged: dict[Hashable, _Row] = {}
    for row in rows:
        name = key(row)
        merged[name] = join(merged[name], row) if name in merged else row
    return sorted(merged.values(), key=lambda row: -row.seconds)


def _combine(first: _Counts, second: Counts, sign: int) -> _Counts:
    changes: dict[str, Any] = {}
    for name in _TOTALS:
        changes[name] = getattr(first, name) + sign * getattr(second, name)
    for name in _TABLES:
        changes[name] = _sum_tables(getattr(first, name), getattr(second, name), sign)
    lengths = zip_longest(first.trace_lengths, second.trace_lengths, fillvalue=0)
    changes["trace_lengths"] = [a + sign * b for a, b in lengths]
    changes["sites"] = merge_sites([*first.sites, *(_times(sign, site) for site in second.sites)])
    times = [replace(t, calls=sign * t.calls, seconds=sign * t.seconds) for t in second.op_times]
    changes["op_times"] = merge_op_times(first.op_times + times)
    return replace(first, **changes)


def _times(sign: int, site: Site) -> Site:
    return replace(
        site,
        count=sign * site.count,
        ops=sign * site.ops,
        seconds=sign * site.seconds,
        kernels=_sum_tables({}, site.kernels, sign),
        cuts=sign * (site.cuts or 0),
        lost_seconds=sign * site.lost_seconds,
        origins=[replace(origin, seconds=sign * origin.seconds) for origin in site.origins],
    )


def _sum_tables(first: Mapping[str, Any], second: Mapping[str, Any], sign: int) -> dict[str, Any]:
    sums = {name: first.get(name, 0) + sign * second.get(name, 0) for name in {**first, **second}}
    return {name: value for name, value in sums.items() if abs(value) > _NO_TIME}


def _location(file: str, line: int) -> str:
    return f"{file}:{line}" if file else "(elsewhere)"
