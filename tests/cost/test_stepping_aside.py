"""A thread on which laziness loses runs its small ops at once, and comes back."""

import pytest
import torch
from support.runtime import compiling, counter, needs_routines, start_counting
from support.values import LARGE, rand

import torchy
from torchy import _C


def read_every_op(x, count):
    for _ in range(count):
        x.neg().tolist()


def test_reading_every_tiny_op_makes_the_thread_step_aside(auto):
    read_every_op(rand(3), 30_000)
    start_counting()
    read_every_op(rand(3), 100)
    assert counter("ops_deferred") == 0


def test_a_loop_that_gains_stays_lazy(auto):
    x = rand(8)
    with compiling("always"):
        for _ in range(2000):
            y = x
            for _ in range(15):
                y = y * 0.5 + x
            y.tolist()
    assert counter("ops_immediate") < 10


def test_large_ops_are_deferred_all_the_same(auto):
    column, large = rand(1000, 1), rand(LARGE)
    _C.step_aside()
    assert not torchy.is_pending(column * 2)
    assert torchy.is_pending(large * 2)
    assert torchy.is_pending(column * column.t())


def test_it_comes_back_when_the_program_changes(auto):
    x = rand(3)
    while not _C.has_stepped_aside():
        read_every_op(x, 1)
    ops = next(count for count in range(1_000_000) if torchy.is_pending(x.neg()))
    assert 1000 < ops < 100_000


def test_a_strict_region_raises_no_more_than_before(auto):
    pending = rand(3) * 2
    _C.step_aside()
    with torchy.strict():
        assert torchy.is_pending(pending + 1)


def test_a_tensor_made_meanwhile_takes_deferred_writes_later(auto):
    _C.step_aside()
    x = torch.ones(3) * 2
    torchy.enable()
    assert torchy.is_pending(x.add_(1))
    assert x.tolist() == [3, 3, 3]


@pytest.mark.parametrize("op", ["add.Tensor", "add_.Tensor", "t", "index.Tensor", "sum", "cat"])
def test_common_ops_are_entered_without_boxing(op):
    lines = torch._C._dispatch_dump(f"aten::{op}").splitlines()
    assert "unboxed" in next(line for line in lines if line.startswith(f"{_C.capture_key}:"))


@needs_routines
def test_small_ops_between_large_products_stay_lazy(auto):
    """Stepping aside would flush for each product."""
    weight, x = rand(512, 512) / 512, rand(1, 512)
    with compiling("never"):
        for _ in range(1500):
            y = x
            for _ in range(10):
                y = (y @ weight).neg()
            y.tolist()
    assert counter("ops_immediate") < 10
