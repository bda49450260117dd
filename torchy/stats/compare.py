"""What changed between two reports."""

from collections.abc import Callable
from dataclasses import dataclass

from torchy.stats import figures, text
from torchy.stats.figures import duration, printable
from torchy.stats.model import Counts, Site

_SITES_SHOWN = 20


@dataclass(frozen=True)
class SiteChange:
    site: Site
    count_before: int
    count_after: int
    seconds_before: float
    seconds_after: float

    @property
    def verdict(self) -> str:
        if not self.count_after:
            return "gone"
        if not self.count_before:
            return "new"
        return "more" if self.count_after > self.count_before else "fewer"


@dataclass(frozen=True)
class Comparison:
    before_name: str
    after_name: str
    totals: list[tuple[str, str, str, str]]  # Name, before, after, change.
    sites: list[SiteChange]


def compare(before: Counts, after: Counts, before_name: str, after_name: str) -> Comparison:
    return Comparison(
        before_name, after_name, _compare_totals(before, after), _compare_sites(before, after)
    )


def render_comparison_text(comparison: Comparison) -> str:
    lines = [
        "Torchy flush reports compared",
        f"  before: {printable(comparison.before_name)}",
        f"  after:  {printable(comparison.after_name)}",
        "",
        *text.table([("", "before", "after", "change"), *comparison.totals]),
        "",
        "Sites that changed" if comparison.sites else "No site changed its number of flushes.",
    ]
    for change in comparison.sites[:_SITES_SHOWN]:
        lines += text.describe_place(change.site, f"  {change.verdict}: ")
        lines += text.wrap(
            f"{text.describe_cause(change.site)}: "
            f"{change.count_before:,} -> {change.count_after:,} flushes, "
            f"{duration(change.seconds_before)} -> {duration(change.seconds_after)}"
        )
    if rest := comparison.sites[_SITES_SHOWN:]:
        lines.append(f"  and {len(rest):,} more; the HTML form lists all.")
    return "\n".join(lines) + "\n"


def _compare_totals(before: Counts, after: Counts) -> list[tuple[str, str, str, str]]:
    rows = [_row("flushes", before.total_flushes, after.total_flushes)]
    for reason in sorted({*before.flushes, *after.flushes}):
        counts = before.flushes.get(reason, 0), after.flushes.get(reason, 0)
        rows.append(_row(f"  {reason}", *counts))
    rows.append(_row("ops", before.total_ops, after.total_ops))
    outcomes_after = dict(figures.op_outcomes(after))
    for outcome, count in figures.op_outcomes(before):
        rows.append(_row(f"  {outcome}", count, outcomes_after[outcome]))
    if before.timed_seconds and after.timed_seconds:
        parts = zip(figures.time_parts(before), figures.time_parts(after), strict=True)
        rows += [_row(f"time: {name}", old, new, duration) for (name, old), (_, new) in parts]
    return [
        *rows,
        _row("kernels compiled", before.kernels_compiled, after.kernels_compiled),
        _row("disk cache hits", before.cache_hits, after.cache_hits),
        _row("kernel launches", before.kernel_launches, after.kernel_launches),
        _row("compile time", before.compile_seconds, after.compile_seconds, duration),
        _row("time in flushes", before.flush_seconds, after.flush_seconds, duration),
        _row("wall time", before.wall_seconds, after.wall_seconds, duration),
        _row("buffer pool", before.pool_bytes, after.pool_bytes, figures.size),
        _row("packed weights", before.packed_bytes, after.packed_bytes, figures.size),
    ]


def _row(
    name: str, before: float, after: float, write: Callable[[float], str] = "{:,}".format
) -> tuple[str, str, str, str]:
    change = ""
    if write(after) != write(before):
        change = ("+" if after > before else "-") + write(abs(after - before))
    return name, write(before), write(after), change


def _group_sites(snapshot: Counts) -> dict[tuple[str | int, ...], list[Site]]:
    """An edit moves lines, so a site is known by its source text where there is any."""
    groups: dict[tuple[str | int, ...], list[Site]] = {}
    for site in snapshot.sites:
        place = site.file, site.source or site.line
        caller = site.caller_file, site.caller_source or site.caller_line
        groups.setdefault((*place, *caller, site.reason, site.op), []).append(site)
    return groups


def _compare_sites(before: Counts, after: Counts) -> list[SiteChange]:
    groups_before, groups_after = _group_sites(before), _group_sites(after)
    changes = []
    for key, sites in {**groups_before, **groups_after}.items():
        old, new = groups_before.get(key, []), groups_after.get(key, [])
        change = SiteChange(
            site=sites[0],
            count_before=sum(site.count for site in old),
            count_after=sum(site.count for site in new),
            seconds_before=sum(site.seconds for site in old),
            seconds_after=sum(site.seconds for site in new),
        )
        if change.count_before != change.count_after:
            changes.append(change)
    return sorted(changes, key=lambda change: -abs(change.seconds_after - change.seconds_before))
