"""Writes through any view reach every alias in program order, and stay deferred."""

import pytest
import torch
from support.runtime import assert_like_eager
from support.values import layout, rand

import torchy

VIEWS = {
    "view": lambda x: x.view(4, -1),
    "transpose": lambda x: x.transpose(0, 1),
    "diagonal": lambda x: x.diagonal(1),
    "split": lambda x: x.split(5, 1)[1],
    "unbind": lambda x: x.unbind(1)[3],
    "expand": lambda x: x[2].expand(3, -1)[1],
    "as_strided": lambda x: x.as_strided((5, 3), (20, 2), 7),
    "slices": lambda x: x[1:, ::2][::3, 1:][:, :-1],
    "detach": lambda x: x.detach()[4:],
}


@pytest.mark.parametrize("scale", [1, 24], ids=["small", "large"])
@pytest.mark.parametrize("name", VIEWS)
def test_write_through_a_view(name, scale, backend):
    def program():
        base = rand(12 * scale, 14 * scale) * 2
        sibling, view = base.t()[1:], VIEWS[name](base)
        before = sibling + 1
        view.mul_(3).add_(1)
        between = sibling + 1
        base.sub_(0.5)
        return view, between, before, sibling, base

    counters = assert_like_eager(program, backend, exact=True, deferred=6)
    assert counters["flushes"] == {}


@pytest.mark.parametrize("source", [torch.bool, torch.int32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("shape", [(), (7,), (5, 1), (5, 7)])
def test_copy_across_dtypes_and_shapes(source, shape, backend):
    def program():
        target = rand(7, 5).t() * 2
        before = target + 1
        target.copy_((rand(shape, seed=1) * 9).to(source))
        return target, before

    counters = assert_like_eager(program, backend, exact=True, deferred=5)
    assert counters["flushes"] == {}


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.t_(),
        lambda x: x.unsqueeze_(1).squeeze_(),
        lambda x: x.as_strided_((4, 2), (3, 1), 2),
        lambda x: x.detach_(),
    ],
    ids=["t_", "squeeze_", "as_strided_", "detach_"],
)
def test_metadata_changes_in_place_compute_nothing(change, backend):
    def program():
        x = rand(5, 7) * 2
        before = x + 1
        change(x).add_(1)
        return layout(x), x, before

    assert assert_like_eager(program, backend, exact=True, deferred=3)["flushes"] == {}


@pytest.mark.parametrize(
    "rebind",
    [
        lambda x: x.resize_(3, 4),
        lambda x: x.resize_(50)[35:].fill_(1),
        lambda x: x.set_(rand(9, seed=1) * 3),
    ],
    ids=["shrink", "grow", "set_"],
)
def test_work_after_rebinding_is_deferred_again(rebind, backend):
    def program():
        x = rand(5, 7) * 2
        before = x + 1
        rebind(x)
        after = x * 2
        return after, before, x

    assert_like_eager(program, backend, exact=True, deferred=3)
    assert torchy.is_pending(program()[0])
