"""The environment in which a plain `python` process turns lazy: see startup/sitecustomize.py."""

import os
import sys
from pathlib import Path

_STARTUP_FOLDER = Path(__file__).parent / "startup"


def lazy_environment(report: str) -> dict[str, str]:
    """This process's variables, plus those that make Python import torchy along with torch."""
    environment = dict(os.environ)
    folders = [str(_STARTUP_FOLDER), *filter(None, [environment.get("PYTHONPATH")])]
    environment["PYTHONPATH"] = os.pathsep.join(folders)
    environment["_TORCHY_PREFIX"] = sys.prefix
    environment["TORCHY_REPORT"] = report
    return environment
