"""`torchy report`: render a saved report, or compare two."""

import io
import sys
from pathlib import Path

from torchy.cli.arguments import UsageError


def report(files: list[Path], destination: Path | None) -> None:
    from torchy.stats import output

    try:
        text = output.render_saved(files, destination)
    except output.ReportError as error:
        raise UsageError(str(error)) from None
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Source lines may hold any letter.
    sys.stdout.write(text)
