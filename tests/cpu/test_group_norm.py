"""Torchy's own group norm, in both layouts."""

import pytest
import torch
import torch.nn.functional as F
from support.runtime import assert_like_eager, counter, needs_routines, start_counting
from support.values import rand

import torchy

pytestmark = needs_routines

# (sizes, groups)
CASES = [
    ((1, 64, 33, 37), 32),
    ((3, 6, 71, 67), 2),
    ((2, 21, 2001), 21),
    ((5, 40, 7, 7, 7), 1),
    ((2, 320, 16, 16), 32),
]


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def normalised(x, groups):
    return F.group_norm(x, groups, rand(x.size(1), seed=1), rand(x.size(1), seed=2))


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize(("sizes", "groups"), CASES)
def test_it_agrees_with_eager(sizes, groups, layout, jit):
    def program():
        x = layout(rand(*sizes) + 3).requires_grad_()
        result = normalised(x, groups)
        return result, torch.autograd.grad(result, x, rand(*sizes, seed=3))

    assert assert_like_eager(program, jit)["rewrites"]["group_norm"] == 1


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize(("sizes", "groups"), CASES)
def test_by_default_it_takes_all_but_wide_pixels(sizes, groups, layout, auto):
    def program():
        result = normalised(layout(rand(*sizes) + 3), groups)
        result.data_ptr()  # A routine is counted when it runs.
        return result

    counts = assert_like_eager(program, auto)
    wide = layout is channels_last and sizes[1] > 64
    assert counts["rewrites"].get("group_norm", 0) == (0 if wide else 1)


@pytest.mark.parametrize(("sizes", "groups"), [case for case in CASES if len(case[0]) > 3])
def test_its_bits_do_not_depend_on_the_layout_or_the_threads(sizes, groups, jit):
    x = rand(*sizes).double().mul(6).exp().float()  # Terms whose order shows in float64.
    want = normalised(x, groups)
    assert torch.equal(normalised(channels_last(x), groups), want)
    for count in (1, 3):
        torch.set_num_threads(count)
        assert torch.equal(normalised(channels_last(x), groups), want)
        assert torch.equal(normalised(x, groups), want)


@pytest.mark.usefixtures("every_routine")
def test_it_follows_a_convolution_into_channels_last(auto):
    def block(between):
        features = F.conv2d(rand(2, 16, 40, 40), rand(32, 16, 3, 3), padding=1)
        between(features)
        return F.silu(normalised(features, 8))

    start_counting()
    followed = block(lambda features: None)
    assert followed.is_contiguous()
    assert torch.equal(followed, block(torchy.flush))
    assert counter("rewrites")["group_norm"] == 2


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_an_epilogue_leaves_no_statistic_uncomputed(layout, jit):
    x = layout(rand(2, 32, 40, 40))

    def step(keep):
        result, *statistics = torch.native_group_norm(x, None, None, 2, 32, 1600, 8, 1e-5)
        statistics = statistics if keep else []
        result = (result + x).relu()
        torchy.flush(result)
        return [result, *statistics]

    with torchy.disabled():
        want = step(keep=True)
    start_counting()
    for keep in (False, False, False, True, False, True):
        got = step(keep)
        torch.testing.assert_close(got, want[: len(got)])
    assert counter("rewrites")["epilogue"] == 4


@pytest.mark.parametrize("place", [0, 5, 16, 256])
@pytest.mark.parametrize("outlier", [100, 1000, 1e19])
def test_an_outlier_costs_no_accuracy(outlier, place, auto):
    x = rand(8, 32, 32, 32).clone()
    x.flatten(2)[:, ::4, place] = outlier * (1 + rand(8, 8) / 10)
    with torchy.disabled():
        want = F.group_norm(x.double(), 8)
        eager_error = (F.group_norm(x, 8) - want).abs().max()
    assert (F.group_norm(x, 8) - want).abs().max() <= 2 * eager_error


@pytest.mark.parametrize("level", [0.1, 1234.567, 1e-30])
@pytest.mark.parametrize("side", [32, 37, 45])
def test_equal_values_give_zero(side, level, auto):
    assert not F.group_norm(torch.full((2, 32, side, side), level), 8).any()


@pytest.mark.parametrize("place", [0, 77])
@pytest.mark.parametrize("stray", [torch.nan, torch.inf])
def test_a_stray_value_spoils_only_its_group(stray, place, auto):
    def program():
        x = rand(2, 32, 40, 40).clone()
        x[1, 4].view(-1)[place] = stray
        return normalised(x, 8)

    assert_like_eager(program, auto)
