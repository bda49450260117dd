"""A launch has work for many threads even where no single axis does."""

import pytest
import torch
from support.runtime import assert_like_eager, counter, start_counting
from support.values import rand

import torchy

THREADS = 64


@pytest.fixture
def many_threads():
    torch.set_num_threads(THREADS)


@pytest.mark.parametrize("shape", [(8, 12, 128, 200), (5, 7, 11, 3, 2000), (1, 3_000_001)])
def test_every_thread_gets_a_part(shape, many_threads, jit):
    x, gains = rand(*shape), [rand(size, *[1] * back) for back, size in enumerate(shape[::-1])]

    def program():
        result = x
        for gain in gains:
            result = result * gain
        return (result - result.amax(-1, keepdim=True)) if len(shape) > 2 else result

    assert_like_eager(program, jit, exact=True)
    start_counting()
    torchy.flush(program())
    assert (counter("kernel_launches"), counter("launched_parts")) == (1, THREADS)
