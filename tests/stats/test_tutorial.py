"""Runs the tutorial's code, and checks what its text says about it."""

import re
import runpy
from pathlib import Path

import pytest
import torch

import torchy

TUTORIAL = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text()
SLOW, FIX, PIN = re.findall(r"```python\n(.*?)```", TUTORIAL, re.DOTALL)
FIXED = re.sub(r"def step.*?\n\n\n", FIX + "\n\n", SLOW, flags=re.DOTALL)


def run(source, path):
    torchy.flush()
    path.write_text(source)
    with torchy.stats.record() as recording:
        namespace = runpy.run_path(str(path), run_name="__main__")
    return namespace, recording.snapshot()


def test_the_fix_removes_the_flushes_and_keeps_the_result(auto, tmp_path, capsys):
    slow, before = run(SLOW, tmp_path / "slow.py")
    fixed, after = run(FIXED, tmp_path / "fixed.py")
    printed_before, printed_after = capsys.readouterr().out.splitlines()
    assert printed_before == printed_after
    assert torch.equal(slow["height"], fixed["height"])
    shown = re.findall(r"bounce\.py:(\d+)\n +\| (.*)\n +(\w+)", TUTORIAL)
    found = {(str(site.line), site.source, site.reason) for site in before.sites}
    assert len(shown) == 2 and set(shown) <= found
    assert before.total_flushes > 400
    assert after.flushes == {"read": 40}

    exec(PIN, fixed)
    fixed["test_a_step_does_not_flush"]()
    exec(PIN, slow)
    with pytest.raises(torchy.FlushError):
        slow["test_a_step_does_not_flush"]()
