"""Random programs on several threads, which share storages but no element that is written."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from generator.generate import generate
from generator.judge import find_fault
from support.kernels import before_each_launch
from support.runtime import counter

pytestmark = pytest.mark.filterwarnings("ignore")

THREADS = 3
PROGRAMS_PER_THREAD = 6
ELEMENTS = 40_000  # Large enough for a launch to be split.
SHARED = f"""
common = torch.arange({ELEMENTS}.0) % 7 - 3
buffer = torch.zeros({THREADS * ELEMENTS})
"""
# Each part has a version counter of its own.
PARTS = {
    "rows": f"buffer.data.view({THREADS}, -1)[{{}}]",
    "columns": f"buffer.data[{{}}::{THREADS}]",
}


@pytest.fixture(params=[1, 2, 7, 16])
def intra_op_threads(request):
    torch.set_num_threads(request.param)
    return request.param


@pytest.mark.parametrize("layout", PARTS)
def test_threads_over_shared_storages(layout, backend, intra_op_threads, pytestconfig, monkeypatch):
    if pytestconfig.getoption("full"):  # Kernels that linger let the other threads get far ahead.
        pauses = random.Random(0)
        before_each_launch(monkeypatch, lambda: time.sleep(0.01 * pauses.random() ** 20))
    source = random.Random(f"{layout} {intra_op_threads} {pytestconfig.getoption('slice_seed')}")
    count = PROGRAMS_PER_THREAD * (20 if pytestconfig.getoption("full") else 1)
    parts = [PARTS[layout].format(thread) for thread in range(THREADS)]
    drawn = [
        [generate(source, 0.2, f"{SHARED}own = {part}\n") for _ in range(count)] for part in parts
    ]
    shared = {"torch": torch}
    exec(SHARED, shared)

    def run(part, programs):
        return [program.run(shared | {"own": eval(part, shared)}) for program, _ in programs]

    with ThreadPoolExecutor(THREADS) as pool:
        outcomes = list(pool.map(run, parts, drawn))
    assert counter("ops_deferred") > THREADS * count
    for programs, found in zip(drawn, outcomes, strict=True):
        for (program, expected), got in zip(programs, found, strict=True):
            fault = find_fault(program, expected, backend, got)
            assert fault is None, f"{fault}\n{program}"
