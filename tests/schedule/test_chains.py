"""Long chains are cut where little has to be stored, into kernels that compile quickly."""

import re

import pytest
import torch.nn.functional as F
from support.runtime import assert_like_eager, flushes, needs_routines, start_counting
from support.values import rand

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
    total = sum_of_samples(volume, grid, 30)
    assert flushes() == {"limit": 1}
    # The volume, a grid and the total so far, and none of a sample's temporaries.
    assert len(re.findall(r"^  in\d+:", str(torchy.explain(total)), re.MULTILINE)) <= 4
