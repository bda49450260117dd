"""`torchy run` behaves as `python` does, but lazily and with a report."""

import json
import signal

import pytest

LAZY = """
import sys
import torch

result = torch.rand(100) * 2 + 1
assert sys.modules["torchy"].is_pending(result)
result.tolist()
"""

SHOW_START = """
import sys
print(__name__, __file__, __package__, sys.argv, sys.path, sys.modules["__main__"].__file__)
"""


def read_report(path):
    return json.loads(path.read_text(encoding="utf-8"))


@pytest.mark.parametrize("program", [["app/main.py"], ["-m", "app.main"]])
def test_starts_as_python_does(shell, program):
    shell.write("app/main.py", SHOW_START + LAZY.replace("assert", "#") + "sys.exit(7)")
    words = [*program, "--verify", "-m", "--", "two words", "-h"]
    want, got = shell.python(*words), shell.torchy("run", *words)
    assert (got.returncode, got.stdout) == (7, want.stdout)
    assert "main.py:" in got.stderr


def test_traceback_is_pythons_and_the_report_follows(shell):
    shell.write("fails.py", "import torch\ndef f():\n    (torch.ones(2) + 1).view(3)\nf()\n")
    want = shell.python("fails.py")
    got = shell.torchy("run", "--report", "out.json", "fails.py")
    assert (got.returncode, got.stderr) == (1, want.stderr)
    assert read_report(shell.folder / "out.json")["ops_deferred"] >= 1


def test_interrupted_script_still_reports(shell):
    shell.write("stops.py", LAZY + "import signal\nsignal.raise_signal(signal.SIGINT)\n")
    result = shell.torchy("run", "stops.py")
    assert result.returncode == -signal.SIGINT
    assert "stops.py:7" in result.stderr.partition("KeyboardInterrupt")[2]


@pytest.mark.parametrize(
    "content",
    [
        (LAZY + "print('é')\n").replace("\n", "\r\n").encode("utf-8-sig"),
        ("# coding: latin-1" + LAZY + "print('é')\n").encode("latin-1"),
    ],
    ids=["bom and crlf", "coding line"],
)
def test_scripts_as_people_save_them(shell, content):
    shell.write("mes données/模型 1.py", content)
    result = shell.torchy("run", "mes données/模型 1.py")
    assert (result.returncode, result.stdout) == (0, "é\n")
    assert "模型 1.py:7" in result.stderr


def test_script_sets_variables_before_torch_loads(shell):
    source = "import os\nos.environ['OMP_NUM_THREADS'] = os.environ['MKL_NUM_THREADS'] = '1'\n"
    shell.write("one.py", source + LAZY + "print(torch.get_num_threads())")
    assert shell.torchy("run", "one.py").stdout == "1\n"


def test_script_without_torch_gets_an_empty_report_and_its_own_sitecustomize(shell):
    shell.write("site/sitecustomize.py", "print('site')")
    shell.write("plain.py", "import sitecustomize\nprint(sitecustomize.__file__)")
    folders = [str(shell.folder / "site"), shell.root]
    result = shell.torchy("run", "--report", "r.json", "plain.py", PYTHONPATH=":".join(folders))
    assert str(shell.folder / "site/sitecustomize.py") in result.stdout
    assert read_report(shell.folder / "r.json")["ops_deferred"] == 0


def test_children_are_lazy_and_write_their_own_reports(shell):
    shell.write("work.py", LAZY)
    shell.write(
        "parent.py",
        """
import multiprocessing, subprocess, sys

def work():
    import work

if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=work)
    child.start()
    subprocess.run([sys.executable, "work.py"], check=True)
    child.join()
    sys.exit(child.exitcode)
""",
    )
    result = shell.torchy("run", "--report", "r.json", "parent.py")
    assert result.returncode == 0, result.stderr
    children = [read_report(path)["flushes"] for path in shell.folder.glob("r.pid*.json")]
    assert children == [{"read": 1}, {"read": 1}]
    assert read_report(shell.folder / "r.json")["flushes"] == {}


def test_verify_passes_right_kernels(shell):
    shell.write("right.py", LAZY + "assert sys.modules['torchy'].stats.snapshot().kernel_launches")
    result = shell.torchy("run", "--verify", "right.py", TORCHY_BACKEND="jit")
    assert result.returncode == 0, result.stderr


def test_verify_fails_on_a_wrong_kernel_and_loses_no_output(shell):
    shell.write(
        "wrong.py",
        """
import json
import torch

# The compiler is made to read a description in which additions have become subtractions.
loads = json.loads
json.loads = lambda text, **options: loads(text.replace('"add.', '"sub.'), **options)
left, right = torch.rand(2, 100)
(left * right + right).tolist()
json.loads = loads
never_closed = open("result.txt", "w")
never_closed.write("kept")
""",
    )
    cache = str(shell.folder / "cache")
    result = shell.torchy(
        "run", "--verify", "wrong.py", TORCHY_BACKEND="jit", TORCHY_CACHE_DIR=cache
    )
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert (shell.folder / "result.txt").read_text() == "kept"


def test_code_runs_as_with_python_and_its_lines_are_shown(shell):
    code = "import sys, torch\nprint(sys.argv, repr(sys.path[0]), __name__)\n"
    code += "sys.exit((torch.ones(3) + 1).sum().long().item())"
    lazy, eager = shell.torchy("run", "-c", code, "--verify"), shell.python("-c", code, "--verify")
    assert (lazy.returncode, lazy.stdout) == (eager.returncode, eager.stdout)
    assert "<string>:3\n      | sys.exit((torch.ones(3)" in lazy.stderr
