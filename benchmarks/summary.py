"""Print the manual's tables from the JSON of benchmarks.speed."""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

from benchmarks import catalog

Row = dict[str, dict[str, Any]]  # One workload's figures, by mode.
Table = dict[str, Row]

TITLES = {"arrays": "Array programs", "inference": "Inference", "training": "Training"}
PEERS = {"compile": "`torch.compile`", "frozen": "Frozen Inductor"}


def ran(row: Row, mode: str) -> bool:
    return mode in row and "error" not in row[mode]


def gain_over_eager(row: Row) -> float:
    """Whoever meets a failure goes back to eager, so it counts as 1."""
    return float(row["torchy"]["speedup"]) if ran(row, "torchy") else 1.0


def peer_of(rows: list[Row]) -> str | None:
    return next((mode for mode in reversed(PEERS) if any(mode in row for row in rows)), None)


def over_peer(rows: list[Row]) -> str:
    """Only workloads that both ran count, so that a peer's failure is no gain."""
    peer = peer_of(rows)
    both = [row for row in rows if peer and ran(row, peer) and ran(row, "torchy")]
    if not peer or not both:
        return "-"
    mean = statistics.geometric_mean(r["torchy"]["speedup"] / r[peer]["speedup"] for r in both)
    return f"{mean:.2f}x {PEERS[peer]} on {len(both)}"


def select(table: Table, group: str, suite: str | None = None) -> Table:
    return {
        workload.name: table[workload.label]
        for workload in catalog.find()
        if workload.label in table and workload.group == group and suite in (None, workload.suite)
    }


def markdown(header: list[str], rows: list[list[str]]) -> str:
    """Leaves out the columns of a peer that was not run."""
    kept = [at for at in range(len(header)) if any(row[at] != "-" for row in rows)]
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells[at] for at in kept)} |" for cells in lines)


def headline(table: Table) -> str:
    lines = []
    for group, title in TITLES.items():
        for name, suite in [(title, None), ("- of which from libraries", "libraries")]:
            rows = [row for row in select(table, group, suite).values() if "torchy" in row]
            if gains := [gain_over_eager(row) for row in rows]:
                figures = statistics.geometric_mean(gains), statistics.median(gains), min(gains)
                lines.append(
                    [name, str(len(rows)), *map("{:.2f}x".format, figures), over_peer(rows)]
                )
    header = ["Speed over eager", "Programs", "Geometric mean", "Median", "Worst"]
    return markdown([*header, "Over the peer, where both ran"], lines)


def details(table: Table, group: str) -> str:
    rows, from_libraries = select(table, group), select(table, group, "libraries")
    peer = peer_of(list(rows.values())) or "compile"
    peers = [peer] if any(peer in row for row in rows.values()) else []

    def cell(row: Row, key: str, form: str, *modes: str) -> str:
        return ", ".join(form.format(row[m][key]) if ran(row, m) else "-" for m in modes)

    lines = [
        [
            f"`{name}`" + " (L)" * (name in from_libraries),
            cell(row, "step_ms", "{:.3g}", "eager"),
            *(cell(row, "speedup", "{:.2f}x", mode) for mode in ("torchy", peer)),
            cell(row, "first_s", "{:.2f}", "eager", "torchy", *peers),
            cell(row, "peak_mb", "{:.0f}", "eager", "torchy"),
        ]
        for name, row in rows.items()
    ]
    header = ["Workload", "Eager step (ms)", "Torchy", PEERS[peer]]
    header += ["First steps (s): eager, Torchy" + ", peer" * len(peers), "Peak (MB): eager, Torchy"]
    return markdown(header, lines)


def read_arguments(program: str, description: str) -> Table:
    parser = argparse.ArgumentParser(prog=program, description=description)
    parser.add_argument("files", nargs="+", type=Path, help="written by benchmarks.speed --json")
    table: Table = {}
    for path in parser.parse_args().files:
        try:
            table |= json.loads(path.read_bytes())
        except (OSError, TypeError, ValueError) as error:
            parser.error(f"cannot read {path}: {error}")
    return table


def main() -> None:
    table = read_arguments("python -m benchmarks.summary", __doc__)
    print(headline(table))
    for group, title in TITLES.items():
        print(f"\n## {title}\n\n{details(table, group)}")


if __name__ == "__main__":
    main()
