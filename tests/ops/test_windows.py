"""Pooling, resizing and unfolding of images that are not in channels-last give eager's results."""

import pytest
import torch
import torch.nn.functional as F
from support.runtime import assert_like_eager, counter, left_to_aten
from support.values import rand

WINDOWS = [(3, 0), (3, 1), ((1, 5), (0, 2)), ((7, 2), (2, 1))]


def images(channels):
    x = (rand(2, channels, 260, 131) * 4).round() / 3  # With ties, and both zeros.
    x[0, 0, 5, :2], x[0, 0, 9, -1], x[1, 0, :9, :9] = torch.nan, torch.inf, -torch.inf
    x[1, -1, -9:, -9:] = -0.0
    return x


@pytest.mark.parametrize(("window", "padding"), WINDOWS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_box_filter_is_a_sum_of_shifts(dtype, window, padding, jit):
    def program():
        out = F.avg_pool2d(images(3).to(dtype), window, 1, padding)
        return out, out.nan_to_num().signbit()

    assert_like_eager(program, jit, exact=True)
    assert "aten::avg_pool2d" not in counter("unfused_ops")


@pytest.mark.parametrize(
    "options", [(3, 1, 1), (2,), (3, 2, 1, True, False), (3, 2, 0, False, True, 7)], ids=str
)
def test_averages_of_many_channels_move_to_channels_last(options, auto):
    def program():
        x = rand(4, 19, 70, 63).requires_grad_()
        out = F.avg_pool2d(x, *options)
        return out.detach(), torch.autograd.grad(out, x, rand(*out.shape, seed=1))

    for _ in range(2):  # The first call of a shape is ATen's.
        assert_like_eager(program, auto, exact=True, deferred=0)
    assert counter("rewrites")["channels_last_image_op"] == 2


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize("size", [(80, 66), (57, 50), (27, 19)])
def test_the_gradient_of_resizing_moves_to_channels_last(size, mode, auto):
    def program():
        x = rand(4, 19, 40, 33).requires_grad_()
        out = F.interpolate(x, size, mode=mode)
        return torch.autograd.grad(out, x, rand(*out.shape, seed=1))[0]

    first = program()
    assert_like_eager(program, auto, exact=mode == "nearest")
    assert counter("rewrites")["channels_last_image_op"] >= 1
    assert torch.equal(program(), first)


@pytest.mark.parametrize(
    "options",
    [(2,), (2, 2, 1), ((3, 2), (3, 2), (1, 0)), (4, 4), (1, 1), (3, 1, 1), ((2, 5), 1), (3, 2, 1)],
    ids=str,
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_pooling_of_few_channels_and_its_gradient_fuse(dtype, options, jit):
    def program():
        x = images(3).to(dtype).requires_grad_()
        out = F.avg_pool2d(x, *options)
        (grad,) = torch.autograd.grad(out, x, out.detach())
        return out.detach(), grad, grad.nan_to_num().signbit()

    assert_like_eager(program, jit, exact=True)
    assert "avg_pool2d" not in left_to_aten()
    overlaps_unevenly = options == (3, 2, 1)
    assert ("avg_pool2d_backward" in left_to_aten()) == overlaps_unevenly


def test_a_last_window_that_sticks_out_stays_with_aten(jit):
    assert_like_eager(lambda: F.avg_pool2d(images(3), 2, ceil_mode=True), jit, exact=True)


def test_a_box_filter_that_leaves_out_the_padding(jit):
    assert_like_eager(lambda: F.avg_pool2d(images(3), 3, 1, 1, False, False), jit, exact=True)


@pytest.mark.parametrize(("window", "padding"), WINDOWS)
@pytest.mark.parametrize(("channels", "stride"), [(1, 1), (3, (2, 1)), (5, 2)])
def test_maxima_and_their_places(channels, stride, window, padding, auto):
    def program():
        return F.max_pool2d(images(channels), window, stride, padding, return_indices=True)

    for _ in range(2):  # The first call of a shape is ATen's.
        assert_like_eager(program, auto, exact=True)
    assert counter("rewrites")["max_pool"] == 1


def test_an_image_that_is_narrower_than_the_window(auto):
    def program():
        return F.max_pool2d(rand(20, 2, 900, 2), 5, 1, 2, return_indices=True)

    for _ in range(2):
        assert_like_eager(program, auto, exact=True, deferred=0)
    assert counter("rewrites")["max_pool"] == 1


@pytest.mark.parametrize(
    "options", [(3,), (3, 1, 1), ((2, 5), (3, 1), (0, 4), (2, 3)), (1,), ((260, 131),)], ids=str
)
def test_patches_are_a_copy_of_views(options, backend):
    def program():
        return F.unfold(images(3), *options), F.unfold(images(2).flip(1).half(), *options)

    assert_like_eager(program, backend, exact=True)


def test_a_patch_that_is_larger_than_the_image_raises(auto):
    with pytest.raises(RuntimeError, match="sliding blocks"):
        F.unfold(images(3), 200)
