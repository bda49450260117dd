"""Runs the tutorial's code, and checks what its text says about it."""

import re
import runpy
from pathlib import Path

import pytest
import torch

import torchy

TUTORIAL = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text()
SLOW, FIX, PIN = re.findall(r"```python\n(.*?)```", TUTORIAL, re.DOTALL)
FIXED = re.sub(r"def simulate.*?\n\n\n", FIX + "\n\n", SLOW, flags=re.DOTALL)


def run(source, path):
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
    for site in before.sites[:2]:
        assert f"bounce.py:{site.line}\n      | {site.source}\n      {site.reason}" in TUTORIAL
    assert before.total_flushes >= 400
    assert after.total_flushes - after.flushes.get("limit", 0) <= 2

    exec(PIN, fixed)
    fixed["test_simulate_stays_lazy"]()
    exec(PIN, slow)
    with pytest.raises(torchy.FlushError):
        slow["test_simulate_stays_lazy"]()
