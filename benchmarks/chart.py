"""Print the README's chart, as SVG, from the JSON of benchmarks.speed."""

import math
from xml.etree import ElementTree

from benchmarks import summary

PANEL, NAMES, ROW, TOP = 350, 165, 17, 34
BARS = PANEL - NAMES - 48
TUNED, FROM_LIBRARIES, SLOWER, INK, LINE = "#9aa0a8", "#19806a", "#d9531e", "#1f2328", "#d0cec8"


def draw(table: summary.Table) -> str:
    groups = {group: summary.select(table, group) for group in summary.TITLES}
    gains = [summary.gain_over_eager(row) for rows in groups.values() for row in rows.values()]
    if not gains:
        raise SystemExit("the files hold no workload")
    lowest, highest = math.log2(min(0.8, *gains)), math.log2(max(2, *gains))
    width, bottom = PANEL * len(groups), TOP + ROW * max(map(len, groups.values()))
    svg = ElementTree.Element(
        "svg",
        {"font-family": "sans-serif", "font-size": "12"},
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width} {bottom + 34}",
    )

    def box(x: float, y: float, across: float, down: float, fill: str) -> None:
        sizes = {"x": x, "y": y, "width": across, "height": down}
        ElementTree.SubElement(svg, "rect", {k: f"{v:.1f}" for k, v in sizes.items()}, fill=fill)

    def text(x: float, y: float, words: str, style: str = "") -> None:
        place = {"x": f"{x:.1f}", "y": f"{y:.1f}", "fill": INK, "style": style}
        ElementTree.SubElement(svg, "text", place).text = words

    def position(panel: int, gain: float) -> float:
        return panel * PANEL + NAMES + BARS * (math.log2(gain) - lowest) / (highest - lowest)

    box(0, 0, width, bottom + 34, "#ffffff")
    for panel, (group, rows) in enumerate(groups.items()):
        text(panel * PANEL + 8, 20, summary.TITLES[group], "font-weight:bold;font-size:14px")
        eager = position(panel, 1)
        box(eager - 0.5, TOP - 4, 1, ROW * len(rows) + 4, LINE)
        from_libraries = summary.select(table, group, "libraries")
        ranked = sorted(rows, key=lambda name: -summary.gain_over_eager(rows[name]))
        for place, name in enumerate(ranked):
            gain, y = summary.gain_over_eager(rows[name]), TOP + ROW * place
            end = position(panel, gain)
            colour = SLOWER if gain < 1 else FROM_LIBRARIES if name in from_libraries else TUNED
            box(min(eager, end), y, max(abs(end - eager), 1), ROW - 5, colour)
            label = name + " (L)" * (name in from_libraries)
            text(panel * PANEL + NAMES - 2, y + 10, label, "text-anchor:end")
            text(max(eager, end) + 4, y + 10, f"{gain:.2f}x")
    legend = "Speed over eager, on a log scale. Green, or (L): from other people's libraries."
    text(8, bottom + 22, f"{legend} Orange: slower than eager.")
    ElementTree.indent(svg)
    return ElementTree.tostring(svg, encoding="unicode")


if __name__ == "__main__":
    print(draw(summary.read_arguments("python -m benchmarks.chart", __doc__)))
