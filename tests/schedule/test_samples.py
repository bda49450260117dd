"""A loop that logs a little of a large state holds no more versions of it than eager would."""

import pytest
import torch
from support.runtime import (
    assert_equal,
    compiling,
    counter,
    most_bytes_allocated,
    run_eagerly,
    start_counting,
)
from support.values import whole

import torchy

ELEMENTS, STEPS = 100_000, 40


def in_place(x):
    return x.add_(1)


def anew(x):
    return x + 1


def with_a_source(x):
    x *= -1
    x[5] += 1
    return x


def stencil(x):
    x[1:-1] = torch.maximum(x[2:], x[:-2])
    return x


SAMPLES = {
    "slice": lambda x: x[:10].clone(),
    "small_sum": lambda x: x[:10].sum(),
    "expression": lambda x: (x[3] - x[7]).abs(),
    "reduction": lambda x: x.view(100, -1).amax(0),
}


@pytest.mark.parametrize("read", ["log", "state", "first sample"])
@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("step", [in_place, anew, with_a_source, stencil])
def test_few_versions_are_alive_at_once(step, sample, read, backend):
    def program():
        torchy.flush(x := whole(ELEMENTS).clone())
        log = []
        for _ in range(STEPS):
            x = step(x)
            log.append(SAMPLES[sample](x))
        return {"state": x, "first sample": log[0], "log": torch.stack(log)}

    want = run_eagerly(program)
    with compiling("always"):
        got = program()
        assert torchy.is_pending(got[read])
        assert most_bytes_allocated(lambda: torchy.flush(got[read])) <= 6 * 4 * ELEMENTS
    assert_equal(got, want, exact=True)


def test_statistics_that_feed_the_next_step_are_no_samples(jit):
    torchy.flush(x := whole(100, 1000).clone())
    start_counting()
    for _ in range(4):
        x = x * 2
        x = x - x.amax(1, keepdim=True)
    torchy.flush(x)
    assert counter("kernel_launches") == 1


def test_masks_that_a_formula_selects_with_are_no_samples(jit):
    torchy.flush(x := whole(100_000).clone())
    start_counting()
    for _ in range(6):
        x = x * 2
        mask = x > 5
        x = x - 3
        x = x.where(mask, 1)
    del mask
    torchy.flush(x)
    assert counter("kernel_launches") == 1


def test_a_sum_over_short_rows_is_shared_between_threads(jit):
    """Nested in the last sum, whose few terms make one part, it would run on one thread."""
    torchy.flush(x := whole(16_000, 32).clone())
    start_counting()
    torchy.flush(x.amax(1).sum())
    assert counter("kernel_launches") == 2


def test_a_kernel_makes_only_a_few_passes_over_a_row(jit):
    def program():
        torchy.flush(x := whole(20_000).clone())
        start_counting()
        for _ in range(STEPS):
            x = x.amax() - x
        return x

    want = run_eagerly(program)
    assert_equal(program(), want, exact=True)
    assert counter("kernel_launches") >= STEPS / 5
