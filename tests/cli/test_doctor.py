"""`torchy doctor` says what works, what does not, and why."""

import os
import platform
import re
import signal
import subprocess
import sys

import torch

from torchy import _C
from torchy._hooks.table import HOOKS


def facts(result):
    return dict(re.findall(r"^ *(\S.*?)  +(.*)$", result.stdout, re.MULTILINE))


def test_all_is_well(shell):
    result = shell.torchy("doctor")
    seen = facts(result)
    assert result.returncode == 0, result.stdout + result.stderr
    assert seen["torch"].startswith(torch.__version__)
    assert seen["Python"].startswith(platform.python_version())
    assert seen["Build"].startswith(_C.__file__)
    assert seen["CPU"] and seen["C++ compiler"] and "LLVM" in seen["Kernels"]
    assert {seen[hook.name] for hook in HOOKS} == {"passed"}
    assert seen["product"].startswith("on" if _C.microkernels() else "off")


def test_what_is_off_has_its_reason(shell):
    shell.write("site/sitecustomize.py", "import torch\ndel torch._tensor_str._tensor_str\n")
    shell.write("site/llvmlite/__init__.py", "raise ImportError('no LLVM here')")
    path = f"{shell.folder / 'site'}:{shell.root}"
    result = shell.torchy("doctor", PYTHONPATH=path, ATEN_CPU_CAPABILITY="default")
    seen = facts(result)
    assert result.returncode == 1
    assert re.fullmatch(r"FAILED \(.*_tensor_str.*\), so printing .*", seen["printing"])
    assert seen["capture"] == "passed"
    assert seen["product"].startswith("off: it needs AVX2")
    assert "no LLVM here" in seen["Kernels"]


def test_a_reader_that_has_gone_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "torchy", "doctor"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, timeout=300)
    os.close(writer)
    assert (result.returncode, result.stderr) == (-signal.SIGPIPE, b"")
