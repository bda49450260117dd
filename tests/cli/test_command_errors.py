"""Every mistake gets one line that says what is accepted."""

import pytest

from torchy import settings


def assert_one_line(result, *parts):
    assert result.returncode == 2
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    for part in parts:
        assert part in line


@pytest.mark.parametrize(
    ("words", "parts"),
    [
        ([], ["run,bench,report,cache,build,doctor"]),
        (["walk"], ["walk", "run", "bench"]),
        (["run"], ["missing", "-m MODULE"]),
        (["run", "absent.py"], ["absent.py", "SCRIPT.py"]),
        (["run", "two\nlines.py"], ["two\\nlines.py"]),
        (["run", "-m"], ["missing"]),
        (["run", "-m", "absent_module"], ["absent_module"]),
        (["run", "--fast", "ok.py"], ["--fast", "--verify", "--report"]),
        (["run", "--report"], ["--report FILE"]),
        (["run", "--report", "ok.py", "ok.py"], ["overwrite", ".json"]),
        (["run", "--report", "absent/report.txt", "ok.py"], ["no folder absent"]),
        (["run", "-c"], ["code is missing"]),
        (["bench", "--repeats", "0", "ok.py"], ["--repeats", "above 0"]),
        (["bench", "absent.py"], ["absent.py"]),
        (["bench", "--fast"], ["--fast", "SCRIPT.py"]),
        (["report"], ["FILE.json"]),
        (["report", "ok.py"], ["ok.py"]),
        (["cache", "burn"], ["burn", "clear"]),
    ],
)
def test_bad_arguments(shell, words, parts):
    script = shell.write("ok.py", "print('ran')")
    assert_one_line(shell.torchy(*words), *parts)
    assert script.read_text() == "print('ran')"


@pytest.mark.parametrize(
    ("name", "value", "accepted"),
    [
        ("TORCHY", "off", "0 or 1"),
        ("TORCHY_BACKEND", "fast", "auto, replay or jit"),
        ("TORCHY_REPORT", "true", "path"),
        ("TORCHY_VERIFY", "2", "0 or 1"),
        ("TORCHY_CHECK_METADATA", "yes", "0 or 1"),
        ("TORCHY_PACKED_MB", "-1", "whole number"),
        ("TORCHY_POOL_MB", "1G", "whole number"),
        ("TORCHY_POOL_MB", "9" * 30, "whole number"),
        ("TORCHY_TARGET", "sse\n2", "host, avx2 or avx512"),
    ],
)
def test_bad_variables(shell, name, value, accepted):
    shell.write("ok.py", "print('ran')")
    assert_one_line(shell.torchy("run", "ok.py", **{name: value}), name, accepted)


def test_bad_variable_stops_the_import(shell):
    result = shell.python("-c", "import torchy", TORCHY_BACKEND="fast")
    assert result.returncode == 1
    assert "auto, replay or jit" in result.stderr.splitlines()[-1]


def test_good_variables_are_read(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCHY_BACKEND", "")
    monkeypatch.setenv("TORCHY_PACKED_MB", "0")
    monkeypatch.setenv("TORCHY_CACHE_DIR", "kernels")
    monkeypatch.setenv("TORCHY_REPORT", "0")
    current = settings.current()
    assert (current.backend, current.packed_mb, current.report) == ("auto", 0, None)
    assert current.cache_dir == tmp_path / "kernels"
