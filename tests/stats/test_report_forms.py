"""Text, JSON and comparisons, from a saved report."""

import json
import re
from dataclasses import fields, replace
from pathlib import Path

import pytest

from torchy.stats import Site, Snapshot
from torchy.stats.advice import ADVICE
from torchy.stats.output import ReportError, check_destination, render_saved
from torchy.stats.reasons import REMEDIES
from torchy.stats.saved import load, render_json

DOCS = Path(__file__).parents[2] / "docs"


def save(snapshot, path):
    path.write_text(render_json(snapshot))
    return path


def test_a_version_1_file_is_rendered(saved_file, saved):
    text = render_saved([saved_file], None)
    assert re.findall(r"\d\. /home/me/(.*)", text) == [f"bounce.py:{n}" for n in (10, 12, 10, 18)]
    assert "435 flushes took 1.30 s" in text
    assert all(site.source in text for site in saved.sites)
    assert all(REMEDIES[reason] in " ".join(text.split()) for reason in saved.flushes)
    assert max(map(len, text.splitlines())) <= 80


def test_a_version_1_file_can_be_saved_again(saved_file, saved, tmp_path):
    render_saved([saved_file], tmp_path / "again.json")
    old, new = (json.loads(path.read_text()) for path in (saved_file, tmp_path / "again.json"))
    assert all(new[key] == value for key, value in old.items() if key != "sites")
    assert all(a.items() <= b.items() for a, b in zip(old["sites"], new["sites"], strict=True))
    assert load(tmp_path / "again.json") == saved


def test_the_text_starts_with_where_the_time_went(timed):
    text = str(timed)
    shares = re.findall(r"^  (\S.*?) +[\d.]+ m?s +(\d+%)", text, re.MULTILINE)
    assert dict(shares) == {
        "compiled kernels": "20%",
        "Torchy's routines": "0%",
        "PyTorch's kernels": "60%",
        "compiling": "0%",
        "recording": "5%",
        "Python and the rest": "15%",
    }
    assert re.search(r"aten::mm +9 +1.20 s +this dtype \(bfloat16\)", text)
    assert max(map(len, text.splitlines())) <= 80


def test_only_locations_exceed_the_width_and_they_are_whole(saved):
    long = "/a folder/é" * 30
    site = replace(saved.sites[0], file=long, caller_file=long, source=long, kernels={long: 1})
    text = str(replace(saved, program=long, sites=[site] * 40, unfused_ops={long: 1}))
    wide = [line for line in text.splitlines() if len(line) > 80]
    assert wide and all(re.search(f"{long}:[0-9]+$", line) for line in wide)
    assert "25 more sites" in text


def test_control_characters_and_stray_bytes_are_spelled_out(saved, tmp_path):
    site = replace(saved.sites[0], file="a\x1b[2J\nb\udcff.py", source="x\u202e = 1")
    path = save(replace(saved, sites=[site]), tmp_path / "odd.json")
    assert load(path).sites == [site]
    for name in "odd.txt", "odd.html":
        render_saved([path], tmp_path / name)
        content = (tmp_path / name).read_text(encoding="utf-8")
        assert r"a\x1b[2J\nb\udcff.py" in content and r"x\u202e = 1" in content


def test_json_round_trips_and_ignores_unknown_keys(hostile, tmp_path):
    path = tmp_path / "report.json"
    path.write_text(json.dumps({**json.loads(render_json(hostile)), "added_later": 1}))
    assert load(path) == hostile


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "newer than this Torchy"),
        ({"version": "1"}, "no valid version"),
        ({"format": "other"}, "not a Torchy report"),
        ({"flushes": []}, "report.flushes should be an object"),
        ({"flushes": {"re\nad": -1}}, "should be a count"),
        ({"ops_fused": None}, "report.ops_fused should be a count"),
        ({"ops_fused": 10**400}, "report.ops_fused should be a count"),
        ({"flush_seconds": float("nan")}, "should be a time"),
        ({"trace_lengths": [1] * 20000}, "too long"),
        ({"op_times": [{"op": "mul"}]}, r"op_times\[0\].calls should be a count"),
        ({"sites": [{"file": 3}]}, r"report.sites\[0\].file should be a string"),
    ],
)
def test_a_damaged_or_newer_report_gets_one_line(saved_file, tmp_path, change, message):
    path = tmp_path / "report.json"
    path.write_text(json.dumps(json.loads(saved_file.read_text()) | change))
    with pytest.raises(ReportError, match=message) as caught:
        render_saved([path], None)
    assert "\n" not in str(caught.value) and str(path) in str(caught.value)


@pytest.mark.parametrize(
    "content", [b"", b'{"format": "torc', b"\xff\xfe\xfa", b"[1]", b"[" * 10**5], ids=range(5)
)
def test_a_file_that_is_no_report(tmp_path, content):
    (tmp_path / "report.json").write_bytes(content)
    with pytest.raises(ReportError, match=r"--report FILE\.json"):
        render_saved([tmp_path / "report.json"], None)


def test_bad_paths(saved, tmp_path):
    path = save(saved, tmp_path / "report.json")
    with pytest.raises(ReportError, match="cannot read"):
        render_saved([tmp_path / "missing.json"], None)
    with pytest.raises(ReportError, match="two to compare"):
        render_saved([path] * 3, None)
    with pytest.raises(ReportError, match="being read"):
        render_saved([path], path)
    with pytest.raises(ReportError, match=r"not as \.json"):
        render_saved([path, path], tmp_path / "changes.json")
    with pytest.raises(ReportError, match="is a folder"):
        check_destination(tmp_path)
    with pytest.raises(ReportError, match="no folder"):
        check_destination(tmp_path / "missing" / "report.txt")
    assert list(tmp_path.iterdir()) == [path]


def test_a_comparison_follows_sites_whose_lines_moved(saved, saved_file, tmp_path):
    gone, fewer, same = saved.sites[:3]
    new = replace(same, source="something_else()", line=900)
    sites = [replace(fewer, count=1, line=500), replace(same, line=600), new]
    after = replace(saved, sites=sites, flushes={**saved.flushes, "fork": 2})
    text = render_saved([saved_file, save(after, tmp_path / "after.json")], None)
    assert f"gone: {gone.location}" in text
    assert f"fewer: {fewer.file}:500" in text and f"{fewer.count:,} -> 1 flushes" in text
    assert f"new: {new.location}" in text
    assert ":600" not in text
    assert re.search(r"fork +0 +2 +\+2", text)
    assert "No site changed" in render_saved([saved_file, saved_file], None)


def test_the_manual_has_every_reason_and_field():
    flushes = (DOCS / "flushes.md").read_text()
    assert all(f"| `{reason}` |" in flushes for reason in REMEDIES)
    report = (DOCS / "report.md").read_text()
    assert all(f"`{field.name}`" in report for field in fields(Snapshot) + fields(Site))
    assert all(f"| `{why}" in report for why in ADVICE)
