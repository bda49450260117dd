"""The report as text for a terminal. Only a site's location may exceed the width."""

import textwrap
from collections.abc import Callable, Sequence

from torchy.stats import advice, figures
from torchy.stats.figures import counted, duration, largest_first, percent, printable
from torchy.stats.model import Counts, Site
from torchy.stats.reasons import remedy_for

WIDTH = 80
_SITES_SHOWN = 15
_OPS_SHOWN = 12
_ORIGINS_SHOWN = 3
_NAMES_SHOWN = 8
_KERNELS_SHOWN = 2
_BAR_WIDTH = 30
_SITE_INDENT = " " * 6


def render_text(snapshot: Counts) -> str:
    outcomes = figures.op_outcomes(snapshot) if snapshot.total_ops else []
    unfused = [] if snapshot.op_times else largest_first(snapshot.unfused_ops)[:_NAMES_SHOWN]
    timed = snapshot.timed_seconds > 0
    sections = {
        figures.time_title(snapshot): _bars(figures.time_parts(snapshot), duration)
        if timed
        else [],
        "What to do next": _findings(snapshot) if timed else [],
        "Ops and kernels, by time": _op_times(snapshot),
        **_site_sections(snapshot),
        "Flushes by reason": _bars(largest_first(snapshot.flushes))
        + wrap(figures.missing_sites_note(snapshot), "  "),
        "Ops": _bars(outcomes),
        "Flushes by trace length, in ops": _bars(figures.length_buckets(snapshot)),
        "Commonest ops that did not fuse": _counts(unfused),
        "Rewrites": _counts(largest_first(snapshot.rewrites)),
        "Kernels and memory": table(figures.resources(snapshot)),
    }
    lines = _headline(snapshot)
    for title, body in sections.items():
        if body:
            lines += ["", title, *body]
    return "\n".join(lines) + "\n"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align names to the left of the first column, and figures to the right of the others."""
    cells = [[clip(cell, WIDTH - 20) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for name, *values in cells:
        aligned = [value.rjust(width) for value, width in zip(values, widths[1:], strict=True)]
        lines.append("  ".join(["", name.ljust(widths[0]), *aligned]).rstrip())
    return lines


def clip(text: str, width: int = WIDTH) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 3] + "..."


def describe_place(site: Site, prefix: str) -> list[str]:
    lines = [prefix + printable(site.location)]
    if site.source:
        lines.append(clip(f"{_SITE_INDENT}| {site.source}"))
    if site.caller_file:
        lines.append(f"{_SITE_INDENT}called from {printable(site.caller_location)}")
    if site.caller_source:
        lines.append(clip(f"{_SITE_INDENT}| {site.caller_source}"))
    return lines


def describe_cause(site: Site) -> str:
    return f"{site.reason} ({site.op})" if site.op else site.reason


def wrap(text: str, indent: str = _SITE_INDENT) -> list[str]:
    return textwrap.wrap(printable(text), WIDTH, initial_indent=indent, subsequent_indent=indent)


def _headline(snapshot: Counts) -> list[str]:
    title = "Torchy flush report"
    subject = printable(figures.subject(snapshot))
    if subject and len(f"{title}: {subject}") > WIDTH:
        subject = "..." + subject[len(title) + 5 - WIDTH :]
    heading = f"{title}: {subject}" if subject else title
    return [heading, *wrap(figures.flush_summary(snapshot), "")]


def _findings(snapshot: Counts) -> list[str]:
    lines = []
    for finding in advice.findings(snapshot):
        share = percent(finding.seconds, figures.total_time(snapshot))
        first, *others = wrap(f"{finding.subject}{' at' if finding.site else '.'}", " " * 7)
        lines += [f"{share:>6}{first[6:]}", *others]
        if site := finding.site:
            lines.append(" " * 7 + printable(site.caller_location or site.location))
        lines += wrap(finding.advice, " " * 7)
    return lines or wrap(advice.NOTHING_TO_DO, "  ")


def _op_times(snapshot: Counts) -> list[str]:
    if not snapshot.op_times:
        return []
    shown, rest = snapshot.op_times[:_OPS_SHOWN], snapshot.op_times[_OPS_SHOWN:]
    rows = table(
        [("", "calls", "time")]
        + [(clip(row.op, 36), f"{row.calls:,}", duration(row.seconds)) for row in shown]
    )
    whys = ["why not Torchy", *(row.why for row in shown)]
    lines = [clip(f"{row}  {why}".rstrip()) for row, why in zip(rows, whys, strict=True)]
    if rest:
        lines.append(f"  and {len(rest):,} more, {duration(sum(row.seconds for row in rest))}")
    return lines


def _site_sections(snapshot: Counts) -> dict[str, list[str]]:
    sections = {}
    listed = 0
    for title, sites in advice.site_groups(snapshot):
        shown, rest = sites[: _SITES_SHOWN - listed], sites[_SITES_SHOWN - listed :]
        lines = [line for rank, site in enumerate(shown, listed + 1) for line in _site(rank, site)]
        listed += len(shown)
        if rest:
            flushes = counted(sum(site.count for site in rest), "flush", "flushes")
            lines += wrap(
                f"and {counted(len(rest), 'more site')} with {flushes}, "
                f"{duration(sum(site.seconds for site in rest))}; the HTML and JSON forms list all."
            )
        sections[title] = lines
    return sections


def _site(rank: int, site: Site) -> list[str]:
    lines = describe_place(site, f"{rank:>4}. ")
    lost = f"; about {duration(site.lost_seconds)} lost" if site.cuts else ""
    lines += wrap(
        f"{describe_cause(site)}: {counted(site.count, 'flush', 'flushes')}, "
        f"{site.ops_per_flush:,.1f} ops each, {duration(site.seconds)}{lost}"
    )
    lines += wrap(remedy_for(site))
    for origin in figures.origins(site)[:_ORIGINS_SHOWN]:
        place = printable(origin.location)
        lines.append(f"{_SITE_INDENT}{duration(origin.seconds)} recorded at {place}")
        if origin.source and origin.source != site.source:
            lines.append(clip(f"{_SITE_INDENT}| {origin.source}"))
    for label, launches in largest_first(site.kernels)[:_KERNELS_SHOWN]:
        lines.append(clip(f"{_SITE_INDENT}kernel x{launches:,}: {label}"))
    return lines


def _counts(entries: Sequence[tuple[str, int]]) -> list[str]:
    return table([(name, f"{count:,}") for name, count in entries])


def _bars(
    entries: Sequence[tuple[str, float]], write: Callable[[float], str] = "{:,}".format
) -> list[str]:
    total = sum(count for _, count in entries) or 1
    rows = table([(name, write(count), percent(count, total)) for name, count in entries])
    return [
        f"{row}  {'#' * round(_BAR_WIDTH * count / total)}".rstrip()
        for row, (_, count) in zip(rows, entries, strict=True)
    ]
