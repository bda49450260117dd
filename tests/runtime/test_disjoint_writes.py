"""Threads may write different elements of one tensor, so an op writes only what eager does."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.kernels import TIMEOUT, before_each_launch
from support.runtime import using

SIZE = 1 << 16
ROUNDS = 1500


def on_two_threads(work):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(work, range(2)))


@pytest.mark.parametrize(
    "assign",
    [torch.Tensor.__setitem__, lambda x, mask, value: x.masked_fill_(mask, torch.tensor(value))],
    ids=["subscript", "masked_fill"],
)
def test_assignments_through_complementary_masks(assign, backend):
    x = torch.zeros(SIZE)

    def count_lost(thread):
        mask, lost = torch.arange(SIZE) % 2 == thread, 0
        for step in range(ROUNDS):
            assign(x, mask, float(step))
            lost += x[thread].item() != step
        return lost

    assert on_two_threads(count_lost) == [0, 0]


def test_one_hot_scatters_into_different_columns(backend):
    tables = [torch.zeros(1024, 64) for _ in range(ROUNDS // 5)]
    barrier = threading.Barrier(2, timeout=TIMEOUT)

    def mark(thread):
        column = torch.tensor([[thread]] * 1024)
        for table in tables:
            barrier.wait()
            table.scatter_(1, column, 1.0)

    on_two_threads(mark)
    assert {table.sum().item() for table in tables} == {2048}


def test_a_histogram_in_shared_memory_leaves_unreached_bins_alone(backend):
    signalling_nan = 0x7FA00000  # Any arithmetic on it would show.
    array = np.zeros(65, np.float32)
    array.view(np.int32)[-1] = signalling_nan
    torch.from_numpy(array).scatter_add_(0, torch.arange(1 << 20) % 64, torch.ones(1 << 20))
    assert array[:-1].tolist() == [1 << 14] * 64
    assert array.view(np.int32)[-1] == signalling_nan


@pytest.mark.parametrize("verify", [False, True])
def test_a_write_to_shared_columns_leaves_the_others_alone(verify, monkeypatch):
    array = np.zeros((64, 2), np.float32)
    with using("jit", verify=verify):
        before_each_launch(monkeypatch, lambda: array[:, 1].fill(7))  # As another thread might.
        torch.from_numpy(array)[:, 0].cos_()
    assert array.tolist() == [[1, 7]] * 64
