"""Forward-mode AD on pending primals and tangents."""

import weakref

import pytest
import torch.autograd.forward_ad as fwad
from support.runtime import assert_like_eager
from support.values import N, outcome, rand

import torchy


def test_tangents_of_views_and_inplace_results(backend):
    def program():
        with fwad.dual_level():
            dual = fwad.make_dual(rand(67, 71) * 2, rand(67, 71, seed=1) + 1)
            y = dual * dual
            column = y[:, 3]
            y.t()[2:9].mul_(dual[:, 0])
            plain = rand(67, seed=2) * 3
            plain[1:].add_(column[1:])
            return [tuple(fwad.unpack_dual(t)) for t in (column, plain, y, y.sum(0))]

    assert_like_eager(program, backend, tolerance=1e-4, deferred=10)


def test_tangent_with_another_layout_than_its_primal(backend):
    def program():
        with fwad.dual_level():
            tangent = rand(7, 5, seed=1).t() + 1
            dual = fwad.make_dual(rand(5, 7) * 2, tangent)
            tangent.zero_()
            return tuple(fwad.unpack_dual(dual * dual))

    assert_like_eager(program, backend, deferred=5)


def test_leaving_the_level_releases_pending_tangents(backend):
    with fwad.dual_level():
        tangent = rand(N, seed=1)
        released = weakref.ref(tangent)
        y = fwad.make_dual(rand(N), tangent) * 3 + 1
        del tangent
        assert torchy.is_pending(y)
    assert released() is None
    assert torchy.is_pending(y)
    with fwad.dual_level():
        assert fwad.unpack_dual(y).tangent is None
    assert y.tolist() == (rand(N) * 3 + 1).tolist()
    assert torchy.stats.snapshot().ops_dropped >= 1


def test_result_of_a_tangent_outlives_the_level(backend):
    def program():
        with fwad.dual_level():
            y = fwad.make_dual(rand(N), rand(N, seed=1)).square()
            scaled = fwad.unpack_dual(y).tangent * 2
        return scaled, y

    assert_like_eager(program, backend, deferred=3)


def test_nested_levels_raise_as_under_eager(backend):
    def program():
        with fwad.dual_level():
            y = fwad.make_dual(rand(N), rand(N, seed=1)) * 2
            raised = outcome(fwad.enter_dual_level)
            assert "Nested forward mode AD" in raised[1]
            return raised, fwad.unpack_dual(y).tangent

    assert_like_eager(program, backend, deferred=2)


@pytest.mark.parametrize("size", [3, N])
def test_forward_over_reverse(size, backend):
    def program():
        x = rand(size).requires_grad_()
        with fwad.dual_level():
            dual = fwad.make_dual(x, rand(size, seed=1))
            (dual.sin() * dual).sum().backward()
        return x.grad

    assert_like_eager(program, backend, deferred=5)
