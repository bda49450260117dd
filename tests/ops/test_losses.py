"""Losses fuse with what feeds them, and a bad class raises at its statement."""

import pytest
import torch
import torch.nn.functional as F
from support.runtime import assert_like_eager, counter, flushes, start_counting
from support.values import rand

import torchy

ROWS, CLASSES = 2600, 131


def targets(high=CLASSES):
    return torch.randint(high, (ROWS,), generator=torch.Generator().manual_seed(0))


def with_gradient(loss):
    scores = rand(ROWS, CLASSES).requires_grad_()
    value = loss(scores * 2)
    return value, torch.autograd.grad(value.sum(), scores)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("loss", [F.mse_loss, F.smooth_l1_loss, F.huber_loss])
def test_losses_of_differences(loss, reduction, backend):
    def program():
        return with_gradient(lambda x: loss(x, rand(ROWS, CLASSES, seed=1), reduction=reduction))

    assert_like_eager(program, backend)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("ignored", [-100, 3])
def test_cross_entropy(ignored, weighted, reduction, backend):
    def loss(x):
        classes = targets().masked_fill(torch.arange(ROWS) % 5 == 0, ignored)
        weight = rand(CLASSES).abs() if weighted else None
        return F.cross_entropy(x, classes, weight, ignore_index=ignored, reduction=reduction)

    assert_like_eager(lambda: with_gradient(loss), backend)


def test_only_the_picked_score_matters(jit):
    def program():
        scores = rand(ROWS, CLASSES)
        scores[:, -1], scores[:, -2], scores[0, targets(50)[0]] = torch.nan, torch.inf, torch.nan
        return F.nll_loss(scores * 2, targets(50), reduction="none")

    assert_like_eager(program, jit, exact=True)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("ignored", [-100, 0, 1, 3])
@pytest.mark.parametrize("pending", [False, True])
def test_a_loss_over_few_rows_has_eagers_bits(pending, ignored, reduction, auto):
    def program():
        scores = rand(ROWS, CLASSES) * 2
        if not pending:
            torchy.flush(scores)
        classes = targets().masked_fill(torch.arange(ROWS) % 5 == 0, ignored)
        return F.nll_loss(scores, classes, ignore_index=ignored, reduction=reduction)

    counters = assert_like_eager(program, auto, exact=True)
    assert ("decomposition" in counters["rewrites"]) == pending


@pytest.mark.parametrize(("first", "parts"), [(lambda x: x.log_softmax(1), 2), (torch.neg, 0)])
def test_its_gradient_is_decomposed_only_for_log_softmax(first, parts, auto):
    scores = rand(ROWS, CLASSES).requires_grad_()
    loss = F.nll_loss(first(scores), targets())
    start_counting()
    loss.backward()
    assert counter("rewrites").get("decomposition", 0) == parts


def test_a_class_out_of_range_raises_at_the_statement(backend):
    with pytest.raises(IndexError, match="out of bounds"):
        F.cross_entropy(rand(ROWS, CLASSES) * 2, targets() + 1)


def test_cross_entropy_does_not_flush_the_scores(auto):
    scores, classes = rand(ROWS, CLASSES), targets()
    start_counting()
    F.cross_entropy(scores * 2, classes)
    assert flushes() == {}


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_binary_cross_entropy(reduction, backend):
    def loss(x):
        chances = (x * 0.3 + 0.5).clamp(0, 1)  # Some logarithms are infinite.
        target = rand(ROWS, CLASSES, seed=1).clamp(0, 1)
        return F.binary_cross_entropy(chances, target, reduction=reduction)

    assert_like_eager(lambda: with_gradient(loss), backend)


@pytest.mark.parametrize("bad", [-0.1, 1.5, torch.nan])
@pytest.mark.parametrize("which", [0, 1])
def test_a_chance_out_of_range_raises_at_the_statement(which, bad, backend):
    pair = [rand(ROWS, CLASSES).sigmoid() for _ in range(2)]
    pair[which][5, 7] = bad
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        F.binary_cross_entropy(*pair)
