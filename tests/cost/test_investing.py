"""What is worth compiling, and what is worth storing."""

import random

import torch
from support.runtime import assert_equal, compiling, counter, start_counting
from support.values import rand

import torchy
from torchy import _C


def test_formulas_seen_once_are_not_compiled(auto):
    choose = random.Random(0)
    x = rand(20_000)
    for _ in range(100):
        y = x
        for _ in range(12):
            y = choose.choice([torch.add, torch.mul, torch.sub, torch.copysign])(y, x).sin()
        torchy.flush(y)
    assert counter("kernels_compiled") == 1  # That of sin alone.


def test_new_lengths_compile_nothing(auto):
    table = rand(400, 256)

    def update_rows(lengths):
        for length in lengths:
            hidden = torch.cat([table[:length].tanh() * 0.5, table[length : length + 40]])
            table[:length] += hidden[:length] * hidden[:length].sum(1, keepdim=True).sign()
            torchy.flush()

    with compiling("always"):
        update_rows([130, 300])
        start_counting()
        update_rows(range(131, 300))
    assert counter("kernels_compiled") == 0


def test_a_virtual_result_that_is_read_again_and_again_is_stored(jit):
    y = rand(1_000_000) * 2 + 1
    states = [(torchy.flush(y.amax()), torchy.is_pending(y))[1] for _ in range(8)]
    assert states[0]
    assert not states[-1]


def test_a_huge_state_is_updated_and_not_recomputed(jit):
    x = torch.zeros(70_000_000)
    torchy.flush(x)
    for step in range(3):
        assert_equal(x.add_(1).amax().item(), step + 1.0)
        assert not torchy.is_pending(x)


def test_a_few_ops_with_long_code_are_not_compiled_at_first_sight(auto):
    y = rand(4_000_000).abs()
    torchy.flush(y.pow(2.4))
    torchy.flush(y.tan())
    start_counting()
    for _ in range(8):
        y = y.pow(2.4).tan()
    torchy.flush(y)
    _C.wait_for_compiler()
    assert counter("kernels_compiled") == 0
