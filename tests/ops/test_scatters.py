"""Scatters of single elements, reductions other than sums, and histograms."""

import pytest
import torch
import torch.nn.functional as F
from support.runtime import assert_like_eager, counter, left_to_aten, start_counting
from support.values import LARGE, outcome, rand, whole

import torchy

BINS, TERMS = 300, 5003


def bins(*shape, high=BINS, seed=0):
    return torch.randint(high, shape or (TERMS,), generator=torch.Generator().manual_seed(seed))


SCATTERS = {
    "elements": lambda: rand(BINS).index_add_(0, bins(), rand(TERMS) * 2),
    "scatter_add": lambda: rand(BINS, 7).scatter_add(0, bins(TERMS, 7), rand(TERMS, 7) + 1),
    "integers": lambda: bins(BINS).scatter_add_(0, bins(seed=1), bins(seed=2) * 3),
    "the_last_wins": lambda: rand(BINS).scatter_(0, bins(), rand(TERMS) * 2),
    "one_number": lambda: rand(BINS, 40).scatter(0, bins(200, 1).expand(-1, 40), 2.5),
    "one_hot": lambda: F.one_hot(bins(), BINS).float(),
    "put_rows": lambda: (rand(TERMS, 9) * 1).index_put_((torch.randperm(TERMS),), -rand(TERMS, 9)),
    "bincount": lambda: torch.bincount(bins(2**18), minlength=BINS + 5),
}


@pytest.mark.parametrize("name", SCATTERS)
def test_scatters_keep_eagers_bits(name, backend):
    assert_like_eager(SCATTERS[name], backend, exact=True, deferred=0)


@pytest.mark.parametrize("name", SCATTERS)
def test_scatters_are_deferred(name, jit):
    assert torchy.is_pending(SCATTERS[name]())


@pytest.mark.parametrize("width", [1, 40])
@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("reduction", ["sum", "mean", "prod", "amax", "amin"])
def test_scatter_reduce(reduction, include_self, width, jit):
    def program():
        terms = rand(TERMS, width, seed=1) * 0.1 + 1
        terms[17] = torch.nan
        index = bins(TERMS, 1, high=BINS - 9).expand(-1, width)
        return rand(BINS, width).scatter_reduce(
            0, index, terms, reduction, include_self=include_self
        )

    assert_like_eager(program, jit)
    assert "scatter_reduce" not in left_to_aten()


def test_a_histogram_has_the_same_bits_on_any_number_of_threads(auto):
    def histogram(threads):
        torch.set_num_threads(threads)
        return torch.bincount(bins(2**18), rand(2**18)).tolist()

    assert histogram(1) == histogram(2) == histogram(7)
    assert_like_eager(lambda: torch.bincount(bins(2**18), whole(2**18)), auto, exact=True)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: torch.bincount(bins(LARGE) - 1),
        lambda: F.one_hot(bins(), BINS - 1),
        lambda: rand(BINS - 1).scatter_(0, bins(), rand(TERMS) * 2),
        lambda: rand(BINS).scatter_reduce(0, bins() - 1, rand(TERMS) * 2, "amax"),
        lambda: rand(BINS).scatter_reduce(0, bins(), rand(TERMS) * 2, "median"),
        lambda: rand(BINS, 40).scatter(0, bins(200, 1).expand(-1, 40), 1e300),
    ],
)
def test_misuse_raises_as_in_eager(misuse, backend):
    assert_like_eager(lambda: outcome(misuse)[0], backend, deferred=0)
    assert outcome(misuse) != "ok"


def test_a_one_hot_matrix_is_not_stored_for_its_reader(jit):
    classes, scores = bins(), rand(TERMS, BINS)
    start_counting()
    picked = (F.one_hot(classes, BINS) * scores).sum(1)
    assert picked.tolist() == scores[range(TERMS), classes].tolist()
    assert "scatter_" not in left_to_aten()
    assert counter("bytes_inherited") == 0


@pytest.mark.filterwarnings("error")
def test_a_scatter_of_constants_compiles(jit):
    bins = torch.zeros(50000, dtype=torch.long)
    assert torch.zeros(3).scatter_add_(0, bins, torch.ones(50000)).tolist() == [50000, 0, 0]


def test_a_histogram_keeps_an_untouched_negative_zero(backend):
    bins = torch.randint(40, (140000,))
    counts = torch.full((50,), -0.0).scatter_add_(0, bins, torch.ones(140000))
    assert counts[40:].signbit().all() and counts.sum() == 140000


@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.parametrize("sizes", [(64, 40, 64), (3001, 7, 6), (3, 300, 200)])
def test_a_batch_is_scattered_along_any_dimension_in_eagers_order(sizes, dim, jit):
    def program():
        index = rand(sizes[dim]).mul(99).long() % sizes[dim]
        return rand(*sizes).clone().index_add_(dim, index, rand(*sizes, seed=1) * 3)

    assert_like_eager(program, jit, exact=True)
    assert not [op for op in left_to_aten() if "index_add" in op or "scatter" in op]


def test_a_repeated_position_keeps_eagers_term_when_the_operands_are_transposed(auto):
    def program():
        index = (rand(300, 200).mul(999).long() % 50).t()
        return torch.zeros(50, 4).index_put_((index,), rand(300, 200, 4).transpose(0, 1) * 2)

    torch.set_num_threads(1)
    assert_like_eager(program, auto, exact=True)


def test_the_largest_of_two_zeros_does_not_depend_on_what_is_pending(auto):
    def signs(stored):
        index = (rand(10_000, 1).mul(99).long() % 4).expand(-1, 64)
        terms = rand(10_000, 64) * 0
        torchy.flush(index, *[terms] * stored)
        return torch.full((4, 64), -1.0).scatter_reduce_(0, index, terms, "amax").signbit()

    assert torch.equal(signs(stored=True), signs(stored=False))
