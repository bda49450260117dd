"""Loads the extension, after making sure that it fits the installed torch."""

import importlib
import shlex
import sys
from pathlib import Path

_PACKAGE = Path(__file__).parent
_BUILD_RECORD = _PACKAGE / "_built_against.txt"  # Written by setup.py.


class BuildError(ImportError):
    """The extension is missing, or was built for another torch."""

    def __init__(self, problem: str) -> None:
        pip = f"{shlex.quote(sys.executable)} -m pip install --no-build-isolation --no-deps"
        if (_PACKAGE.parent / "setup.py").exists():
            command = f"{pip} -e {shlex.quote(str(_PACKAGE.parent))}"
        else:
            command = f"{pip} --force-reinstall --no-cache-dir PATH_OR_GIT_URL_OF_TORCHY"
        super().__init__(f"{problem}. Build it against this torch with: {command}")


def started_as_command() -> bool:
    """Whether this process is `torchy ...` or `python -m torchy ...`."""
    if not sys.argv:
        return False
    if sys.argv[0] == "-m":  # Python is still importing the packages above the module to run.
        return sys.orig_argv[-len(sys.argv)] in ("torchy", "-mtorchy")
    return Path(sys.argv[0]).name == "torchy"


def load_extension() -> None:
    """Import torchy._C. Loading it beside another torch could crash, so that is checked first."""
    import torch

    try:
        built_against = _BUILD_RECORD.read_text(errors="replace").strip()
    except FileNotFoundError:
        raise BuildError(f"Torchy's extension has not been built in {_PACKAGE}") from None
    if built_against != str(torch.__version__):
        raise BuildError(
            f"Torchy was built against torch {built_against!r}, "
            f"but torch {str(torch.__version__)!r} is installed"
        )
    try:
        importlib.import_module("torchy._C")
    except ModuleNotFoundError:
        raise BuildError(f"Torchy's extension is not built for this Python in {_PACKAGE}") from None
    except ImportError as error:
        raise BuildError(f"Torchy's extension cannot be loaded ({error})") from None
