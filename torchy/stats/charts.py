"""The page's charts, drawn with styled elements so that they need no script."""

from collections.abc import Callable, Sequence

from torchy.stats.figures import percent
from torchy.stats.markup import Markup, tag

Entries = Sequence[tuple[str, int]]


def meter(part: float, whole: float) -> Markup:
    fill = tag("span", style=f"width:{_share(part, whole)}")
    return tag("span", fill, class_="meter")


def bar_chart(entries: Entries) -> Markup:
    largest = max(count for _, count in entries)
    cells = []
    for name, count in entries:
        cells += [tag("code", name), meter(count, largest), tag("span", f"{count:,}")]
    return tag("div", *cells, class_="bars")


def histogram(entries: Entries) -> Markup:
    largest = max(count for _, count in entries)
    columns = []
    for name, count in entries:
        label = tag("span", f"{count:,}" if count else "")
        bar = tag("div", label, class_="bar", style=f"height:{_share(count, largest)}")
        lowest = name.partition("-")[0]
        plot = tag("div", bar, class_="plot")
        columns.append(tag("div", plot, f"{lowest}+" if lowest != name else name, title=name))
    return tag("div", *columns, class_="histogram")


def stacked_bar(
    entries: Sequence[tuple[str, float]], write: Callable[[float], str] = "{:,}".format
) -> Markup:
    total = sum(count for _, count in entries)
    segments, legend = [], []
    for position, (name, count) in enumerate(entries):
        colour = f"colour{position}"
        if count:
            flex = f"flex:{1000 * count / total:.1f}"
            segments.append(tag("span", class_=colour, style=flex, title=name))
        legend += [
            tag("span", tag("span", class_=f"swatch {colour}"), name),
            tag("span", write(count)),
            tag("span", percent(count, total), class_="quiet"),
        ]
    return tag("div", tag("div", *segments, class_="stack"), tag("div", *legend, class_="legend"))


def _share(part: float, whole: float) -> str:
    return f"{min(part / whole, 1) if whole else 0:.1%}"
