"""Long chains are cut where little has to be stored, into kernels that compile quickly."""

import re

import pytest
import torch
import torch.nn.functional as F
from support.runtime import (
    assert_equal,
    assert_like_eager,
    counter,
    flushes,
    most_bytes_allocated,
    needs_routines,
    run_eagerly,
    start_counting,
)
from support.values import rand, whole

import torchy


def stores_of_kernels(result):
    stores = re.findall(r"^  stores (.*)", str(torchy.explain(result)), re.MULTILINE)
    return [line.count("v") for line in stores]


def sum_of_wide_terms(x, width, terms=12):
    """Each term holds `width` temporaries at once."""
    total = x
    for term in range(terms):
        parts = [x + term]
        for _ in range(width - 1):
            parts.append(parts[-1] * 0.5 + parts[0])
        product = parts[-1]
        for part in parts:
            product = product * 0.25 + part
        total = total + product
    return total


def sum_of_samples(volume, grid, terms):
    total = 0
    for term in range(terms):
        total = total + F.grid_sample(volume, grid + term / 100, align_corners=False)
    return total


def assert_first_result_fits(program, most_bytes):
    want = run_eagerly(program)
    results = program()
    assert most_bytes_allocated(lambda: torchy.flush(results[0])) < most_bytes
    assert_equal(results, want, exact=True)


@pytest.mark.parametrize("width", [9, 24, 40, 50])
def test_a_cut_stores_only_the_running_total(width, jit):
    stores = stores_of_kernels(sum_of_wide_terms(rand(40_000), width))
    assert len(stores) > 1
    assert set(stores) == {1}
    assert_like_eager(lambda: sum_of_wide_terms(rand(40_000), width), jit, exact=True)


def test_a_chain_of_gathers_is_cut_sooner(jit):
    tables, x = rand(60, 100), rand(40_000)
    index = (x * 99).long().clamp(0, 99)
    torchy.flush()
    total = x
    for table in tables:
        total = total + table[index]
    assert len(stores_of_kernels(total)) >= 3


@needs_routines
def test_a_full_trace_is_not_flushed_inside_a_decomposed_op(jit):
    volume, grid = rand(1, 1, 4, 4, 4).double(), rand(1, 32, 32, 32, 3).double()
    torchy.flush()
    start_counting()
    total = sum_of_samples(volume, grid, 45)
    assert flushes() == {"limit": 1}
    # The volume, a grid and the total so far, and none of a sample's temporaries.
    assert len(re.findall(r"^  in\d+:", str(torchy.explain(total)), re.MULTILINE)) <= 4


@pytest.mark.parametrize("other", ["state", "log"])
def test_readers_outside_the_flush_do_not_keep_every_step_alive(other, backend):
    elements, steps = 500_000, 200

    def program():
        table, index = whole(elements), torch.arange(elements)
        total, top, log = torch.zeros(elements), torch.zeros(elements), []
        torchy.flush()
        for step in range(steps):
            term = table[(index + step) % elements]
            total = total + term
            if other == "state":
                top = torch.maximum(top, term)
            else:
                log.append(((term > 1) * term.max() + (term < 1)).max())
        return total, top, log

    assert_first_result_fits(program, steps // 4 * elements * 4)


def test_a_chain_is_cut_although_another_is_interleaved_with_it(jit):
    elements, steps = 100_000, 200

    def program():
        x = whole(elements)
        top, level, other = x + 1, x + 2, x + 3
        torchy.flush()
        for step in range(steps):
            term = (x + step).abs() % 7
            level = level + term.max()
            top = torch.maximum(top, term)
            other = (other * other).clamp(0, 1) + other * 0.25 + x
        return top, level, other

    want = run_eagerly(program)
    results = program()
    assert most_bytes_allocated(torchy.flush) < steps // 2 * elements * 4
    assert_equal(results, want, exact=True)


def ring_buffer(x, kept, step):
    kept[step % len(kept)] = x
    return kept


@pytest.mark.parametrize(
    ("elements", "rows", "steps", "keep"),
    [
        (500_000, 8, 120, ring_buffer),
        (500_000, 4, 120, lambda x, kept, step: kept + x),
        (4_000_000, 1, 36, lambda x, kept, step: kept + x),
    ],
)
def test_a_second_state_keeps_up_with_a_stencil(elements, rows, steps, keep, backend):
    def program():
        x, kept = whole(elements), torch.zeros(rows, elements)
        torchy.flush()
        for step in range(steps):
            x = (x.roll(1) + x.roll(-1)) * 0.5
            kept = keep(x, kept, step)
        return x, kept

    assert_first_result_fits(program, steps // 3 * elements * 4)


def test_small_temporaries_do_not_pile_up_either(backend):
    elements, steps = 60_000, 900
    x, total, index = whole(elements), torch.zeros(elements), torch.arange(elements).flip(0)
    torchy.flush()
    for _ in range(steps):
        x = -x[index]
        total = total + x
    assert most_bytes_allocated(lambda: torchy.flush(x)) < steps // 4 * elements * 4


def test_the_chains_of_a_loop_are_cut_together(jit):
    states, drive = [rand(40_000, seed=seed) for seed in range(8)], rand(40_000)
    torchy.flush()
    start_counting()
    for _ in range(600):
        drive = drive * 0.99 + 0.001
        states = [state * 0.9 + drive * weight for weight, state in enumerate(states)]
    torchy.flush()
    assert counter("kernels_compiled") < 30


def test_partial_writes_are_not_recomputed_from_the_first_step(jit):
    def program():
        u, w = rand(100_000).clone(), rand(100_000).flip(0)
        index = torch.arange(99_998).flip(0)
        torchy.flush()
        for _ in range(80):
            u[1:-1] += 0.1 * (w[index] - u[1:-1])
            w = w * 0.9 + u
            u[0] = 0
        return w

    kernels = str(torchy.explain(program())).split("\nstep ")[1:]
    assert max(kernel.count(" = ") for kernel in kernels) < 50
    assert_like_eager(program, jit, exact=True)
