"""Torchy in a notebook's kernel: results stay pending between cells, and display."""

import pytest
from jupyter_client.manager import KernelManager

TIMEOUT = 120


@pytest.fixture
def run_cell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    manager = KernelManager(ip="127.0.0.1", connection_file=str(tmp_path / "kernel.json"))
    manager.start_kernel()
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(TIMEOUT)

    def run(source):
        shown = []

        def collect(message):
            if message["msg_type"] == "execute_result":
                shown.append(message["content"]["data"]["text/plain"])
            elif message["msg_type"] == "error":
                shown.append(message["content"]["ename"])

        client.execute_interactive(source, timeout=TIMEOUT, output_hook=collect)
        return "".join(shown)

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_cells_share_pending_tensors(run_cell):
    assert run_cell("import torch, torchy\nx = torch.arange(3.0) * 2 + 1") == ""
    assert run_cell("x.add_(1)\ny = x * x\ntorchy.is_pending(y)") == "True"
    assert run_cell("x + torch.ones(2)") == "RuntimeError"
    assert run_cell("y") == "tensor([ 4., 16., 36.])"
    assert run_cell("%timeit -n 3 -r 1 torchy.flush(torch.ones(2_000_000) * 2 + 1)") == ""
    assert run_cell("torchy.stats.snapshot().kernel_launches > 0") == "True"
