"""Torchy's own routine for batch norm's gradients."""

import pytest
import torch
import torch.nn.functional as F
from support.runtime import assert_equal, assert_like_eager, counter, needs_routines, start_counting
from support.values import rand

import torchy

pytestmark = needs_routines

SIZES = [(6, 19, 33, 37), (1, 16, 101, 97), (30, 48, 14, 14), (3, 16, 3001), (11, 40, 7, 7, 7)]


def gradients(x, weight, slopes, wanted=(True, True, True)):
    others = [0, *range(2, x.dim())]
    with torchy.disabled():
        variance, mean = torch.var_mean(rand(*x.shape) + 3, others)
    op = torch.ops.aten.native_batch_norm_backward
    return op(slopes, x, weight, None, None, mean, variance.rsqrt(), True, 1e-5, list(wanted))


@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("sizes", SIZES)
def test_it_agrees_with_eager(sizes, affine, auto):
    def program():
        x = (rand(*sizes) + 3).requires_grad_()
        layer = [rand(sizes[1], seed=seed).requires_grad_() for seed in (1, 2) if affine]
        result = F.batch_norm(x, None, None, *layer, training=True)
        return torch.autograd.grad(result, [x, *layer], rand(*sizes, seed=3) / 30)

    assert_like_eager(program, auto)
    assert counter("rewrites")["batch_norm_backward"] == 1


@pytest.mark.parametrize(
    "wanted", [(True, False, False), (False, True, True), (False, False, True)]
)
def test_it_returns_only_what_is_wanted(wanted, auto):
    def program():
        return gradients(rand(*SIZES[0]) + 3, rand(19), rand(*SIZES[0], seed=3) / 30, wanted)

    assert_like_eager(program, auto)
    assert counter("rewrites")["batch_norm_backward"] == 1


def test_a_strided_weight_is_read_as_it_lies(auto):
    def program():
        return gradients(rand(*SIZES[0]) + 3, rand(38)[::2], rand(*SIZES[0], seed=3) / 30)

    assert_like_eager(program, auto, deferred=0)


@pytest.mark.parametrize("sizes", SIZES[:3])
def test_its_bits_do_not_depend_on_the_layout_or_the_threads(sizes, auto):
    x, weight = rand(*sizes) + 3, rand(sizes[1])
    slopes = rand(*sizes, seed=3).mul(6).exp()  # Terms whose order shows.
    want = gradients(x, weight, slopes)
    for count in (1, 3):
        torch.set_num_threads(count)
        F.avg_pool2d(x, 1)  # It runs at once the first time, and then in channels-last.
        start_counting()
        for images in (x, F.avg_pool2d(x, 1)):
            assert_equal(gradients(images, weight, slopes), want, exact=True)
        assert counter("rewrites")["batch_norm_backward"] == 2
        assert counter("rewrites")["channels_last_image_op"] == 1


@pytest.mark.parametrize("sizes", SIZES)
def test_it_is_as_accurate_as_eager(sizes, auto):
    def program(dtype):
        x = (rand(*sizes) + 3).to(dtype).requires_grad_()
        layer = [rand(sizes[1], seed=seed).to(dtype).requires_grad_() for seed in (1, 2)]
        result = F.batch_norm(x, None, None, *layer, training=True)
        return torch.autograd.grad(result, [x, *layer], rand(*sizes, seed=3).to(dtype))

    with torchy.disabled():
        exact, eager = program(torch.float64), program(torch.float32)
    for got, theirs, want in zip(program(torch.float32), eager, exact, strict=True):
        rounding = torch.finfo(torch.float32).eps * want.abs().max()
        assert (got - want).abs().max() <= max(2 * (theirs - want).abs().max(), rounding)
    assert counter("rewrites")["batch_norm_backward"] == 1
