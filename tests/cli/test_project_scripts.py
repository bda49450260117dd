"""The README's code, and the checks that the benchmarks and the flush profiles make."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import bandwidth, catalog, chart, speed, summary
from stats import flushes

README = Path(__file__).parents[2] / "README.md"


def test_readme_code_prints_what_its_comments_say(shell):
    blocks = re.findall(r"```python\n(.*?)```", README.read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    for block in blocks:
        shell.write("example.py", block)
        result = shell.python("example.py")
        assert result.returncode == 0, result.stderr
        assert result.stdout.splitlines() == re.findall(r"^print\(.*  # (.*)$", block, re.MULTILINE)


def test_the_published_figures_are_those_of_every_workloads_run():
    docs = README.parent / "docs"
    table = json.loads((docs / "speed.json").read_bytes())
    assert set(table) == {workload.label for workload in catalog.find()}
    assert summary.headline(table) in README.read_text(encoding="utf-8")
    assert chart.draw(table) + "\n" == (docs / "speed.svg").read_text(encoding="utf-8")
    manual = (docs / "performance.md").read_text(encoding="utf-8")
    assert all(summary.details(table, group) in manual for group in summary.TITLES)


def test_catalog_knows_which_workloads_download():
    downloads = {workload.label: workload.needs_download for workload in catalog.find()}
    assert downloads["inference.bert_base"]
    assert not downloads["inference.llama_decode"]
    assert set(bandwidth.TRAFFIC) <= set(downloads)


def test_speed_notices_wrong_results():
    want = [np.array([1.0, 2.0])]
    assert speed.worst_error(want, want) == 0
    for wrong in ([1.0, 2.1], [1.0, np.nan], [1.0], [1, 2]):
        assert speed.worst_error(want, [np.array(wrong)]) > speed.TOLERANCE


def test_the_headline_covers_a_whole_group_and_a_peers_failure_is_no_gain():
    def row(torchy, peer):
        return {"torchy": {"speedup": torchy}, "compile": peer}

    table = {
        "training.mlp_adam": row(4.0, {"speedup": 2.0}),
        "training.pinn": row(4.0, {"error": "fails"}),
        "training.gru_packed": row(0.5, {"speedup": 1.0}),
    }
    assert summary.headline(table).splitlines()[2:] == [
        "| Training | 3 | 2.00x | 4.00x | 0.50x | 1.00x `torch.compile` on 2 |",
        "| - of which from libraries | 1 | 0.50x | 0.50x | 0.50x | 0.50x `torch.compile` on 1 |",
    ]


def test_profile_check_fails_only_on_more_flushes_or_less_fusion():
    saved = flushes.Profile(
        flushes={"read": 2},
        causes={"read": 2},
        ops_fused=8,
        ops_replayed=2,
        ops_immediate=0,
        ops_dropped=0,
        kernel_launches=2,
        unfused_ops={"aten::mm": 2},
    )
    more_flushes = replace(saved, flushes={"read": 2, "op": 1}, causes={"op aten::sort": 1})
    less_fusion = replace(saved, ops_fused=7, ops_replayed=3, unfused_ops={"aten::add": 1})
    assert flushes.regressions(saved, saved) == []
    assert "aten::sort" in flushes.regressions(saved, more_flushes)[0]
    assert "aten::add" in flushes.regressions(saved, less_fusion)[0]
    assert flushes.regressions(more_flushes, saved) == []
    assert flushes.regressions(less_fusion, saved) == []
