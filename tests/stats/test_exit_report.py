"""TORCHY_REPORT in fresh processes: however they end, and however many there are."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap

import pytest

PRELUDE = """
import multiprocessing, os, signal, subprocess, sys, time
import torch, torchy

def read(times):
    for _ in range(times):
        (torch.randn(3) + 1).tolist()
"""


@pytest.fixture
def run(tmp_path):
    def run_script(body, report="report.json", **variables):
        (tmp_path / "script.py").write_text(PRELUDE + textwrap.dedent(body))
        variables = {"TORCHY_REPORT": report, "TORCHY_BACKEND": "replay", **variables}
        return subprocess.run(
            [sys.executable, "script.py"],
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )

    return run_script


def reads(path):
    report = json.loads(path.read_text())
    assert sum(site["count"] for site in report["sites"]) == sum(report["flushes"].values())
    return report["flushes"].get("read")


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("os.chdir('..'); 1 / 0", 1),
        ("signal.default_int_handler(signal.SIGINT, None)", -signal.SIGINT),
        ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(200)", -signal.SIGTERM),
    ],
    ids=["failure", "interrupt", "sigterm"],
)
def test_it_is_written_however_the_script_ends(run, tmp_path, ending, status):
    assert run(f"read(2)\n{ending}").returncode == status
    assert reads(tmp_path / "report.json") == 2


def test_each_child_writes_its_own_file_with_only_its_own_work(run, tmp_path):
    process = run("""
        def read_until_terminated(times, done):
            read(times)
            done.set()
            time.sleep(200)

        if sys.argv[1:] == ["child"]:
            read(5)
        elif __name__ == "__main__":
            read(1)
            fork, spawn = map(multiprocessing.get_context, ["fork", "spawn"])
            done = fork.Event()
            children = [
                fork.Process(target=read_until_terminated, args=(2, done)),
                fork.Process(target=read, args=(3,)),
                spawn.Process(target=read, args=(4,)),
                fork.Process(target=read, args=(0,)),
            ]
            for child in children:
                child.start()
            subprocess.run([sys.executable, __file__, "child"], check=True)
            done.wait()
            children[0].terminate()
            for child in children:
                child.join()
            print([child.exitcode for child in children])
    """)
    assert process.stdout == "[-15, 0, 0, 0]\n", process.stderr
    assert reads(tmp_path / "report.json") == 1
    assert sorted(map(reads, tmp_path.glob("report.pid*.json"))) == [2, 3, 4, 5]


def test_a_rank_writes_its_own_file_and_the_last_call_wins(run, tmp_path):
    body = "torchy.stats.output.report_at_exit('last.html')\nread(1)"
    process = run(body, RANK="3", WORLD_SIZE="4")
    assert {path.name for path in tmp_path.iterdir()} == {"script.py", "last.rank3.html"}
    assert "script.py:7" in (tmp_path / "last.rank3.html").read_text(), process.stderr


def test_a_report_that_cannot_be_written_goes_to_stderr(run, tmp_path):
    (tmp_path / "out").mkdir()
    process = run("read(2)\nos.rmdir('out')", report="out/report.json")
    assert process.returncode == 0
    assert "cannot write the report" in process.stderr and "script.py:7" in process.stderr


LOADERS = """
    class Reads(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            read(1)
            return index

    if __name__ == "__main__":
        read(1)
        loaders = [
            torch.utils.data.DataLoader(Reads(), num_workers=count, **options)
            for count, options in [(2, {}), (2, {"persistent_workers": True})]
        ]
        for loader in loaders * 3:
            list(loader)
        list(torch.utils.data.DataLoader(Reads(), num_workers=1, multiprocessing_context="spawn"))
"""


def test_the_workers_of_every_loader_and_epoch_share_one_file(run, tmp_path):
    (tmp_path / "report.workers.json").write_text("from an earlier run")
    with tempfile.TemporaryDirectory() as folder:  # tmp_path is too long for a socket's name.
        process = run(LOADERS, TMPDIR=folder)
        assert not [name for name in os.listdir(folder) if name.startswith("torchy-")]
    assert process.returncode == 0, process.stderr
    assert {path.name for path in tmp_path.glob("*.json")} == {"report.json", "report.workers.json"}
    assert reads(tmp_path / "report.json") == 1
    assert reads(tmp_path / "report.workers.json") == 4 * 7


def test_busy_workers_are_given_up_on_with_a_message(run):
    process = run("""
        class Stuck(torch.utils.data.Dataset):
            def __getitem__(self, index):
                time.sleep(200 * index)
                return index

        loader = torch.utils.data.DataLoader(
            Stuck(), sampler=range(9), num_workers=2, persistent_workers=True
        )
        next(iter(loader))
    """)
    assert process.returncode == 0 and "still busy" in process.stderr
