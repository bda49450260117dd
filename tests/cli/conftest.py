import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


class Shell:
    """Runs Python and the torchy command in a scratch folder."""

    def __init__(self, folder):
        self.folder = folder
        self.root = str(ROOT)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def python(self, *words, **variables):
        return subprocess.run(
            [sys.executable, *words],
            cwd=self.folder,
            env={**os.environ, "PYTHONPATH": self.root, "PYTHONUTF8": "1", **variables},
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )

    def torchy(self, *words, **variables):
        return self.python("-m", "torchy", *words, **variables)


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)
