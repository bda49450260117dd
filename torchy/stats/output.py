"""Where reports go: which form, which file, and when."""

import contextlib
import multiprocessing
import os
import secrets
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import torchy
from torchy.stats import collect, page, saved, workers
from torchy.stats.compare import compare, render_comparison_text
from torchy.stats.display import Snapshot
from torchy.stats.exit_hooks import ExitHook
from torchy.stats.saved import ReportError

__all__ = ["ReportError", "check_destination", "claim", "render_saved", "report_at_exit"]

# "PID:TOKEN:FILE NAME" of the process that owns a report. Its descendants inherit the variable, and
# thereby know to write beside that file.
_OWNER_VARIABLE = "_TORCHY_REPORT_OWNER"
_HTML_SUFFIXES = (".html", ".htm")


@dataclass(frozen=True)
class _ExitReport:
    path: Path | None
    owner: str
    token: str  # Tells this run's temporary files from any other's.
    rank: str


_exit_report: _ExitReport | None = None


def check_destination(path: str | Path) -> None:
    """Raise ReportError now, rather than after a long run, if `path` cannot be written."""
    folder = os.path.dirname(path) or "."
    if not os.fspath(path):
        raise ReportError("the report needs a file name, such as report.txt, .json or .html")
    if os.path.isdir(path):
        raise ReportError(f"cannot write the report to {path}: it is a folder; name a file")
    if not os.path.isdir(folder):
        raise ReportError(f"cannot write the report to {path}: there is no folder {folder}")
    if not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise ReportError(f"cannot write the report to {path}: permission denied")


def render_saved(paths: list[Path], output: Path | None) -> str:
    """Render one saved report, or what changed between two.

    Without `output`, return the text. With it, write that file in the form that its suffix
    chooses and return "".
    """
    if len(paths) not in (1, 2):
        raise ReportError(f"expected one saved report, or two to compare, but got {len(paths)}")
    snapshots = [saved.load(path) for path in paths]
    if len(snapshots) == 1:
        content = _render(snapshots[0], output)
    elif _suffix(output) == ".json":
        raise ReportError("a comparison is written as text or as .html, not as .json")
    else:
        comparison = compare(snapshots[0], snapshots[1], str(paths[0]), str(paths[1]))
        as_page = _suffix(output) in _HTML_SUFFIXES
        content = (page.render_comparison if as_page else render_comparison_text)(comparison)
    if output is None:
        return content
    check_destination(output)
    if output.exists() and any(output.samefile(path) for path in paths):
        raise ReportError(f"{output} is the report being read; choose another output file")
    _write(output, content)
    return ""


def report_at_exit(destination: str | None) -> None:
    """Record sites, and write the report when the process ends. The last call wins."""
    global _exit_report
    if _exit_report is None:
        torchy._C.nest_recording(1)
        ExitHook(_write_exit_report)  # Kept alive by the callbacks that it registers.
        os.register_at_fork(after_in_child=collect.reset)
    # Absolute, because the program may change its working directory.
    path = None if destination is None else Path(destination).absolute()
    rank = os.environ.get("RANK", "") if "WORLD_SIZE" in os.environ else ""
    _exit_report = _ExitReport(path, *claim(path), rank if rank.isdecimal() else "")


def claim(path: Path | None) -> tuple[str, str]:
    """Reserve a report for this process, unless an ancestor has. Returns its owner and token."""
    name = path.name if path else ""
    owner, _, rest = os.environ.get(_OWNER_VARIABLE, "").partition(":")
    token, _, owned_name = rest.partition(":")
    if not token.isalnum() or owned_name != name:
        owner, token = str(os.getpid()), secrets.token_hex(8)
        os.environ[_OWNER_VARIABLE] = f"{owner}:{token}:{name}"
    return owner, token


def _write_exit_report() -> None:
    assert _exit_report is not None
    snapshot = collect.snapshot()
    labels = [f"rank{_exit_report.rank}"] if _exit_report.rank else []
    is_child = _exit_report.owner != str(os.getpid()) or multiprocessing.parent_process()
    if is_child:
        labels.append(f"pid{os.getpid()}")
    if workers.is_worker() and snapshot.total_ops:
        with contextlib.suppress(OSError, ReportError):  # It then writes a file of its own.
            return workers.hand_in(snapshot, _exit_report.token)
    if snapshot.total_ops or not is_child:  # A helper such as a fork server has nothing to say.
        _publish(snapshot, _exit_report.path, labels)
    if not workers.stop_persistent():
        _print_to_stderr("torchy: DataLoader workers that were still busy may have no report.\n")
    try:
        if total := workers.collect(_exit_report.token):
            _publish(total, _exit_report.path, [*labels, "workers"])
    except (OSError, ReportError) as error:
        _print_to_stderr(f"torchy: the report of the DataLoader workers is lost: {error}\n")


def _publish(snapshot: Snapshot, destination: Path | None, labels: list[str]) -> None:
    snapshot = replace(snapshot, process=" ".join(labels))
    if destination is None:
        _print_to_stderr(str(snapshot))
        return
    path = _labelled(destination, labels)
    try:
        _write(path, _render(snapshot, path))
    except ReportError as error:
        _print_to_stderr(f"torchy: {error}\n{snapshot}")


def _labelled(path: Path, labels: list[str]) -> Path:
    if os.path.exists(path) and not os.path.isfile(path):
        return path  # A pipe or a terminal is shared by all processes.
    return path.with_name(".".join([path.stem, *labels]) + path.suffix)


def _print_to_stderr(text: str) -> None:
    # The program may have closed or replaced its streams, or be in the middle of writing to one.
    with contextlib.suppress(AttributeError, OSError, RuntimeError, ValueError):
        sys.stdout.flush()
    with contextlib.suppress(AttributeError, OSError, RuntimeError, ValueError):
        sys.stderr.write(text)
        sys.stderr.flush()


def _suffix(path: Path | None) -> str:
    return path.suffix.lower() if path else ""


def _render(snapshot: Snapshot, path: Path | None) -> str:
    if _suffix(path) == ".json":
        return saved.render_json(snapshot)
    if _suffix(path) in _HTML_SUFFIXES:
        return page.render_page(snapshot)
    return str(snapshot)


def _write(path: Path, content: str) -> None:
    try:
        path.write_text(content, encoding="utf-8")
    except OSError as error:
        raise ReportError(f"cannot write the report to {path}: {error.strerror}") from None
