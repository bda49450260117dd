"""How busy other programs keep the processors that this one may use."""

import os
from pathlib import Path

_TIMES = Path("/proc/stat")
_IDLE_COLUMNS = slice(3, 5)
_COLUMNS = 8  # The last is the time that a hypervisor gave to other guests.


class Load:
    """Measures from now on. Off Linux it sees nothing."""

    def __init__(self) -> None:
        self._start = _processor_seconds()

    def share_of_others(self) -> float:
        whole, others = (a - b for a, b in zip(_processor_seconds(), self._start, strict=True))
        return others / whole if whole else 0.0


def _processor_seconds() -> tuple[float, float]:
    """All of them, and those used by anything but this process and its finished children."""
    if not _TIMES.exists():
        return 0.0, 0.0
    ours = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    lines = map(str.split, _TIMES.read_text().splitlines())
    rows = [list(map(int, words[1 : 1 + _COLUMNS])) for words in lines if words[0] in ours]
    tick = 1 / os.sysconf("SC_CLK_TCK")
    whole = tick * sum(map(sum, rows))
    idle = tick * sum(sum(row[_IDLE_COLUMNS]) for row in rows)
    return whole, whole - idle - sum(os.times()[:4])
