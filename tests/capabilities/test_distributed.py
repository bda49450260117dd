"""Two local processes over gloo, on the loopback interface."""

import socket
import sys
from pathlib import Path

from support.processes import EXAMPLES, run_python

LOOPBACK = "127.0.0.1"


def torchrun(script):
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        port = probe.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", f"--local-addr={LOOPBACK}"]
    rendezvous = [f"--master-addr={LOOPBACK}", f"--master-port={port}"]
    interface = "lo0" if sys.platform == "darwin" else "lo"
    return run_python(*launcher, *rendezvous, script, GLOO_SOCKET_IFNAME=interface).stdout


def test_collectives_and_ddp_match_eager_under_every_backend():
    output = torchrun(Path(__file__).with_name("distributed_worker.py"))
    assert "rank 0 agrees" in output
    assert "rank 1 agrees" in output


def test_ddp_example_runs_and_learns():
    lines = torchrun(EXAMPLES / "ddp.py").splitlines()
    _, first, _, last = next(line for line in lines if line.startswith("loss")).split()
    assert float(last) < 0.5 * float(first)
