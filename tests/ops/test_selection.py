"""Selecting by a mask gives eager's elements, sizes and strides."""

import pytest
import torch
from support.runtime import assert_like_eager, left_to_aten
from support.values import outcome, rand

import torchy

SELECTIONS = {
    "elements": lambda x, keep: x[keep(x)],
    "rows": lambda x, keep: x[keep(x[..., 0]).contiguous()],
    "column": lambda x, keep: x.view(-1, 1)[keep(x).view(-1, 1)],
    "flat": lambda x, keep: x.view(-1)[keep(x).view(-1)],
    "columns": lambda x, keep: x.view(3, -1)[:, keep(x[..., 0]).reshape(-1)],
    "inner rows": lambda x, keep: x.view(1, -1, 3)[:, keep(x[..., 0]).reshape(-1)],
    "masked_select": lambda x, keep: x.masked_select(keep(x)),
    "nonzero": lambda x, keep: keep(x).nonzero(),
    "flat nonzero": lambda x, keep: keep(x).view(-1).nonzero(),
    "where": lambda x, keep: torch.where(keep(x).unsqueeze(1)),
}


def first(count):
    return lambda x: torch.arange(x.numel()).view(x.shape) < count


@pytest.mark.parametrize(
    "keep", [lambda x: x > 0, first(2), first(10**6)], ids=["half", "2", "all"]
)
@pytest.mark.parametrize("select", SELECTIONS.values(), ids=SELECTIONS)
def test_the_selection_is_deferred(select, keep, jit):
    assert_like_eager(lambda: select(rand(201, 199, 3) * 2, keep), jit, exact=True)
    assert not left_to_aten() & {"index", "masked_select", "nonzero"}


@pytest.mark.parametrize("count", [0, 1])
@pytest.mark.parametrize("select", SELECTIONS.values(), ids=SELECTIONS)
def test_next_to_nothing_is_selected(select, count, auto):
    assert_like_eager(lambda: select(rand(201, 199, 3), first(count)), auto, exact=True)


@pytest.mark.parametrize("count", [0, 1, 2, 30_000, 201 * 199])
@pytest.mark.parametrize("row", [(), (3,)])
def test_an_assignment_reaches_the_selected_rows(row, count, backend):
    def program():
        x, mask = rand(201, 199, *row) * 2, first(count)(torch.empty(201, 199)).flip(1)
        x[mask] = x[mask] + 1
        x[~mask] = rand(1, *row)
        return x

    assert_like_eager(program, backend, exact=True)


@pytest.mark.parametrize("least", [-100, 0, 100], ids=["all", "half", "none"])
def test_an_assignment_fuses_with_its_values(least, jit):
    def program():
        x = rand(50_000, 1)
        mask, out = x > least, torch.zeros_like(x)
        out[mask] = x[mask] * 2 + 1
        return out, out._version

    assert_like_eager(program, jit, exact=True)
    assert "index_put_" not in left_to_aten()


@pytest.mark.parametrize("least", [-100, 0, 100], ids=["all", "half", "none"])
@pytest.mark.parametrize(
    "values",
    [
        lambda x, mask: rand(7),
        lambda x, mask: x[mask].double(),
        lambda x, mask: x[: int(mask.sum())],
    ],
    ids=["size", "dtype", "overlap"],
)
def test_a_wrong_assignment_raises_as_in_eager(values, least, auto):
    def program():
        x = rand(50_000) * 2
        return outcome(lambda: x.__setitem__(x > least, values(x, x > least))), x

    assert_like_eager(program, auto, exact=True)


def test_a_single_value_may_have_another_dtype(auto):
    assert_like_eager(
        lambda: (rand(50_000) * 2).index_put_((rand(50_000) > 0,), torch.tensor([1])), auto
    )


def test_later_writes_do_not_reach_the_selection(auto):
    def program():
        x = rand(50_000)
        mask = x > 0
        picked = x[mask]
        x.zero_(), mask.logical_not_()
        return picked, x[mask]

    assert_like_eager(program, auto, exact=True)


def test_a_mask_of_another_shape_raises(auto):
    with pytest.raises(IndexError, match="shape of the mask"):
        rand(50_000)[rand(49_999) > 0]


def test_the_gradient_goes_to_the_selected(auto):
    x = rand(50_000).requires_grad_()
    x[x > 0].sum().backward()
    torchy.flush()
    assert torch.equal(x.grad, (x > 0).float())
