"""`torchy run`: become `python PROGRAM`, in an environment that makes it lazy."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from torchy import settings
from torchy.cli.arguments import UsageError
from torchy.cli.launch import lazy_environment


def run(program: list[str], report: str | None, verify: bool) -> NoReturn:
    from_variable = settings.current().report
    if report is None and from_variable != settings.REPORT_TO_STDERR:
        report = from_variable
    destination = settings.REPORT_TO_STDERR if report is None else _claim(report, program)

    environment = lazy_environment(destination)
    environment["_TORCHY_MAIN"] = str(os.getpid())
    if verify:
        environment["TORCHY_VERIFY"] = "1"
    os.execve(sys.executable, [sys.executable, *program], environment)


def _claim(report: str, program: list[str]) -> str:
    """Check the report's file, and reserve it for this process id so children write beside it."""
    # `torchy run --report train.py data.py` has most likely lost its file name.
    if report.endswith(".py") or os.path.realpath(report) == os.path.realpath(program[0]):
        raise UsageError(f"the report would overwrite {report!r}: name a .txt, .json or .html file")
    from torchy.stats import output

    try:
        output.check_destination(report)
    except output.ReportError as error:
        raise UsageError(str(error)) from None
    output.claim(Path(report))
    return os.path.abspath(report)
