"""The figures that every form of the report shows, and how they are written."""

import unicodedata
from collections.abc import Mapping
from dataclasses import replace

from torchy.stats.model import Counts, Origin, Site

_PARTS_OF_TIME = {
    "kernels": "compiled kernels",
    "routines": "Torchy's routines",
    "pytorch": "PyTorch's kernels",
    "compiling": "compiling",
    "recording": "recording",
}


def printable(text: str) -> str:
    """Spell out what a terminal would obey or could not encode, such as ESC or a stray byte."""
    return "".join(
        character
        if character.isprintable() or unicodedata.category(character) == "Zs"
        else character.encode("unicode_escape").decode()
        for character in text
    )


def duration(seconds: float) -> str:
    if abs(seconds) >= 1:
        return f"{seconds:,.2f} s"
    if abs(seconds) >= 0.001:
        return f"{seconds * 1000:.1f} ms"
    return f"{seconds * 1000:.3f} ms" if seconds else "0 ms"


def size(nbytes: float) -> str:
    return f"{nbytes / 2**20:,.1f} MB"


def percent(part: float, whole: float) -> str:
    return f"{part / whole if whole else 0:.0%}"


def counted(count: int, singular: str, plural: str = "") -> str:
    noun = singular if count == 1 else plural or singular + "s"
    return f"{count:,} {noun}"


def largest_first(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))


def subject(snapshot: Counts) -> str:
    """The program and, if there are several, the process that a report is about."""
    process = f"({snapshot.process})" if snapshot.process else ""
    return f"{snapshot.program} {process}".strip()


def total_time(snapshot: Counts) -> float:
    """What shares of time are shares of. Times add up over threads, and can exceed the clock's."""
    return max(snapshot.timed_seconds, sum(snapshot.time_split.values()))


def python_time(snapshot: Counts) -> float:
    return total_time(snapshot) - sum(snapshot.time_split.values())


def time_parts(snapshot: Counts) -> list[tuple[str, float]]:
    """Every moment that was timed is in exactly one of these."""
    parts = [(name, snapshot.time_split.get(key, 0.0)) for key, name in _PARTS_OF_TIME.items()]
    return [*parts, ("Python and the rest", python_time(snapshot))]


def time_title(snapshot: Counts) -> str:
    whole = total_time(snapshot)
    if whole > snapshot.timed_seconds:
        return f"Where {duration(whole)} went, added up over threads"
    if whole < 0.99 * snapshot.wall_seconds - 0.01:
        return f"Where the {duration(whole)} that were recorded went"
    return f"Where {duration(whole)} went"


def origins(site: Site) -> list[Origin]:
    """Their times come from samples, and are scaled down if they add up to more than the site's."""
    total = sum(origin.seconds for origin in site.origins)
    scale = site.seconds / total if total > site.seconds else 1
    return [replace(origin, seconds=origin.seconds * scale) for origin in site.origins]


def flush_summary(snapshot: Counts) -> str:
    return (
        f"{counted(snapshot.total_flushes, 'flush', 'flushes')} took "
        f"{duration(snapshot.flush_seconds)} of {duration(snapshot.wall_seconds)}, "
        "with the work that they ran."
    )


def op_outcomes(snapshot: Counts) -> list[tuple[str, int]]:
    """Every op is in exactly one of these."""
    return [
        ("fused", snapshot.ops_fused),
        ("replayed", snapshot.ops_replayed),
        ("run at once", snapshot.ops_immediate),
        ("dropped", snapshot.ops_dropped),
        ("pending", snapshot.ops_pending),
    ]


def length_buckets(snapshot: Counts) -> list[tuple[str, int]]:
    """Flushes by trace length, from the shortest bucket in use to the longest."""
    used = [power for power, count in enumerate(snapshot.trace_lengths) if count]
    if not used:
        return []
    return [
        (f"{2**power}-{2 ** (power + 1) - 1}" if power else "1", snapshot.trace_lengths[power])
        for power in range(used[0], used[-1] + 1)
    ]


def resources(snapshot: Counts) -> list[tuple[str, str]]:
    return [
        ("kernels compiled", f"{snapshot.kernels_compiled:,}"),
        ("disk cache hits", f"{snapshot.cache_hits:,}"),
        ("compile time", duration(snapshot.compile_seconds)),
        ("kernel launches", f"{snapshot.kernel_launches:,}"),
        ("buffer pool", size(snapshot.pool_bytes)),
        ("packed weights", size(snapshot.packed_bytes)),
    ]


def missing_sites_note(snapshot: Counts) -> str:
    """Accounts for the flushes that have no site, so that the totals add up."""
    missing = snapshot.total_flushes - sum(site.count for site in snapshot.sites)
    if missing <= 0:
        return ""
    return (
        f"No source line was recorded for {counted(missing, 'flush', 'flushes')}. "
        "Use torchy run, TORCHY_REPORT or torchy.stats.record() to see them."
    )
