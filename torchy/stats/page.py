"""The report as one self-contained HTML page, or as a fragment for a notebook."""

import base64
import hashlib
import re
from collections.abc import Callable
from importlib import resources

from torchy.stats import advice, charts, figures
from torchy.stats.compare import Comparison, SiteChange
from torchy.stats.figures import counted, duration, largest_first, percent
from torchy.stats.markup import Markup, tag
from torchy.stats.model import Counts, OpTime, Origin, Site
from torchy.stats.reasons import remedy_for

_NAMES_SHOWN = 8
_OPS_SHOWN = 12
_SITES_SHOWN = 6
_ORIGINS_SHOWN = 3


def render_page(snapshot: Counts) -> str:
    return _document(f"Torchy flush report: {figures.subject(snapshot)}", _report(snapshot))


def render_fragment(snapshot: Counts) -> str:
    return tag("div", tag("style", _asset("page.css")), _report(snapshot)).html


def render_comparison(comparison: Comparison) -> str:
    title = "Torchy flush reports compared"
    totals = [
        tag("tr", tag("td", name, class_="indented"), *[_number(value) for value in values])
        for name, *values in comparison.totals
    ]
    changes = [_change_row(change) for change in comparison.sites]
    counts = ["Flushes before", "Flushes after", "Time before", "Time after"]
    body = _frame(
        title,
        f"{comparison.before_name} \N{RIGHTWARDS ARROW} {comparison.after_name}",
        _card(
            "Sites that changed",
            _sortable_table(["Site", "Reason", "Change"], counts, changes)
            if changes
            else _note("No site changed its number of flushes."),
        ),
        _card("Totals", _table([tag("th"), *map(_heading, ["Before", "After", "Change"])], totals)),
    )
    return _document(title, body)


def _asset(name: str) -> Markup:
    return Markup(resources.files("torchy.stats").joinpath(name).read_text(encoding="utf-8"))


def _document(title: str, body: Markup) -> str:
    script = _asset("page.js")
    digest = base64.b64encode(hashlib.sha256(script.html.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", _asset("page.css")),
    )
    page = tag(
        "html", head, tag("body", body, tag("script", script), class_="torchy-page"), lang="en"
    )
    return f"<!DOCTYPE html>\n{page.html}\n"


def _frame(title: str, subject: str, *content: Markup) -> Markup:
    header = tag("header", tag("h1", title), tag("code", subject, class_="quiet"))
    return tag("div", header, *content, class_="torchy-report")


def _report(snapshot: Counts) -> Markup:
    lengths = figures.length_buckets(snapshot)
    unfused = largest_first(snapshot.unfused_ops)[:_NAMES_SHOWN]
    rewrites = largest_first(snapshot.rewrites)
    overview = [
        _card("Flushes by reason", _bars(largest_first(snapshot.flushes))),
        _card("What became of the ops", charts.stacked_bar(figures.op_outcomes(snapshot))),
        _card("Flushes by trace length, in ops", charts.histogram(lengths) if lengths else _none()),
    ]
    details = [_card("Kernels and memory", _definitions(figures.resources(snapshot)))]
    if not snapshot.op_times:
        details.insert(0, _card("Commonest ops that did not fuse", _bars(unfused)))
    if rewrites:
        details.append(_card("Rewrites", _bars(rewrites)))
    return _frame(
        "Torchy flush report",
        figures.subject(snapshot),
        *_times(snapshot),
        *_sites(snapshot),
        tag("div", *overview, class_="row"),
        tag("div", *details, class_="row"),
    )


def _times(snapshot: Counts) -> list[Markup]:
    if not snapshot.timed_seconds:
        return []
    whole = figures.total_time(snapshot)
    split = _card(
        figures.time_title(snapshot), charts.stacked_bar(figures.time_parts(snapshot), duration)
    )
    rows = [_op_row(row, whole) for row in snapshot.op_times]
    ops = _folded(
        rows,
        _OPS_SHOWN,
        lambda some: _sortable_table(["Op or kernel", "Run by"], ["Calls", "Time"], some, "Time"),
    )
    return [
        tag("div", split, _card("What to do next", _findings(snapshot)), class_="headline"),
        _card("Ops and kernels, by time", *(ops if rows else [_none()])),
    ]


def _findings(snapshot: Counts) -> Markup:
    cells = []
    for finding in advice.findings(snapshot):
        parts = [tag("strong", finding.subject)]
        if site := finding.site:
            parts += _line(site.caller_location or site.location, site.caller_source or site.source)
        share = percent(finding.seconds, figures.total_time(snapshot))
        cells += [tag("dt", share), tag("dd", *parts, tag("p", finding.advice))]
    return tag("dl", *cells, class_="findings") if cells else _note(advice.NOTHING_TO_DO)


def _op_row(row: OpTime, whole: float) -> Markup:
    runner = [tag("span", "Torchy", class_="badge own")]
    if row.why:
        runner = [tag("span", "PyTorch", class_="badge"), tag("span", row.why, class_="why")]
    return tag(
        "tr",
        tag("td", tag("code", row.op), class_="name", data_key=row.op),
        tag("td", *runner, data_key=row.why),
        _number(f"{row.calls:,}", key=row.calls, unit="calls"),
        _number(duration(row.seconds), charts.meter(row.seconds, whole), key=row.seconds),
    )


def _sites(snapshot: Counts) -> list[Markup]:
    def table(rows: list[Markup]) -> Markup:
        return _sortable_table(["Site", "Reason"], ["Flushes", "Ops per flush", "Time"], rows)

    costliest = max((site.seconds for site in snapshot.sites), default=0)
    cards = [
        _card(title, *_folded([_site_row(site, costliest) for site in sites], _SITES_SHOWN, table))
        for title, sites in advice.site_groups(snapshot)
    ]
    summary = figures.flush_summary(snapshot) if snapshot.total_flushes else "Nothing flushed."
    return [_note(f"{summary} {figures.missing_sites_note(snapshot)}"), *cards]


def _folded(
    rows: list[Markup], shown: int, table: Callable[[list[Markup]], Markup]
) -> list[Markup]:
    if len(rows) <= shown:
        return [table(rows)]
    more = tag("summary", f"{len(rows) - shown:,} more")
    return [table(rows[:shown]), tag("details", more, table(rows[shown:]), class_="more")]


def _site_row(site: Site, costliest: float) -> Markup:
    time: list[Markup | str] = [duration(site.seconds), charts.meter(site.seconds, costliest)]
    if site.cuts:
        time.append(tag("span", f"about {duration(site.lost_seconds)} lost", class_="quiet"))
    remedy = tag("p", remedy_for(site), class_="remedy")
    return tag(
        "tr",
        _place(site, remedy, *_origins(figures.origins(site)), *_kernels(site)),
        _cause(site),
        _number(f"{site.count:,}", key=site.count, unit="flushes"),
        _number(f"{site.ops_per_flush:,.1f}", key=site.ops_per_flush, unit="ops each"),
        _number(*time, key=site.seconds),
    )


def _origins(origins: list[Origin]) -> list[Markup]:
    items = [
        tag(
            "li", *_line(f"{duration(origin.seconds)} recorded at {origin.location}", origin.source)
        )
        for origin in origins
    ]
    lists = _folded(items, _ORIGINS_SHOWN, lambda some: tag("ul", *some, class_="origins"))
    return lists if items else []


def _change_row(change: SiteChange) -> Markup:
    verdict = tag("span", change.verdict, class_=f"badge {change.verdict}")
    return tag(
        "tr",
        _place(change.site),
        _cause(change.site),
        tag("td", verdict, data_key=change.verdict),
        _number(f"{change.count_before:,}", key=change.count_before, unit="before"),
        _number(f"{change.count_after:,}", key=change.count_after, unit="after"),
        _number(duration(change.seconds_before), key=change.seconds_before),
        _number(duration(change.seconds_after), key=change.seconds_after),
    )


def _place(site: Site, *more: Markup) -> Markup:
    parts = _line(site.location, site.source)
    if site.caller_file:
        parts += _line(f"called from {site.caller_location}", site.caller_source)
    return tag("td", *parts, *more, class_="place", data_key=site.location)


def _line(location: str, source: str) -> list[Markup]:
    short = re.sub(r"/.*/(site|dist)-packages/", "", location, count=1)
    place = tag("code", short, class_="location", title=location)
    return [place, tag("code", source, class_="source")] if source else [place]


def _kernels(site: Site) -> list[Markup]:
    if not site.kernels:
        return []
    launches = counted(sum(site.kernels.values()), "launch", "launches")
    summary = tag("summary", f"{counted(len(site.kernels), 'kernel')}, {launches}")
    items = [
        tag("li", f"{count:,} \N{MULTIPLICATION SIGN} ", tag("code", label))
        for label, count in largest_first(site.kernels)
    ]
    return [tag("details", summary, tag("ul", *items))]


def _cause(site: Site) -> Markup:
    badge = tag("span", site.reason, class_="badge")
    return tag("td", badge, tag("code", site.op, class_="op"), data_key=f"{site.reason} {site.op}")


def _sortable_table(
    texts: list[str], numbers: list[str], rows: list[Markup], sorted_by: str = ""
) -> Markup:
    headings = [
        tag(
            "th",
            tag("button", name, type="button"),
            class_="number" if name in numbers else "text",
            aria_sort="descending" if name == sorted_by else "none",
        )
        for name in texts + numbers
    ]
    return _table(headings, rows, "sortable")


def _table(headings: list[Markup], rows: list[Markup], kind: str = "plain") -> Markup:
    table = tag("table", tag("thead", tag("tr", *headings)), tag("tbody", *rows), class_=kind)
    return tag("div", table, class_="scrolls")


def _heading(name: str) -> Markup:
    return tag("th", name, class_="number")


def _number(*content: Markup | str, key: float = 0, unit: str = "") -> Markup:
    """The unit is shown on a narrow screen, which has no room for columns."""
    return tag("td", *content, class_="number", data_key=str(key), data_unit=unit)


def _definitions(entries: list[tuple[str, str]]) -> Markup:
    cells = []
    for name, value in entries:
        cells += [tag("dt", name), tag("dd", value)]
    return tag("dl", *cells, class_="figures")


def _bars(entries: list[tuple[str, int]]) -> Markup:
    return charts.bar_chart(entries) if entries else _none()


def _card(title: str, *content: Markup) -> Markup:
    return tag("section", tag("h2", title), *content)


def _note(text: str) -> Markup:
    return tag("p", text, class_="quiet")


def _none() -> Markup:
    return _note("None.")
