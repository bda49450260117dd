"""interpolate is written as gathers, slices and repeats where that wins."""

import random

import pytest
import torch
import torch.nn.functional as F
from support.runtime import (
    assert_equal,
    assert_like_eager,
    counter,
    left_to_aten,
    needs_routines,
    start_counting,
)
from support.values import rand

import torchy

pytestmark = needs_routines

SMOOTH = {"antialias": True}
# (sizes, mode, options)
GATHERED = [
    ((2, 3, 61, 70), "nearest", {"scale_factor": 2}),
    ((2, 3, 61, 70), "nearest", {"scale_factor": (3, 1)}),
    ((2, 3, 61, 70), "nearest", {"size": (100, 97)}),
    ((2, 3, 260, 140), "nearest", {"scale_factor": 0.5}),
    ((2, 3, 61, 70), "nearest", {"size": (20, 31)}),
    ((2, 3, 61, 70), "nearest-exact", {"scale_factor": 2}),
    ((2, 3, 260, 144), "nearest-exact", {"scale_factor": 0.25}),
    ((4, 5, 300), "nearest", {"scale_factor": 4}),
    ((1, 2, 9, 10, 11), "nearest", {"scale_factor": 2}),
    ((4, 5, 3000), "linear", {"scale_factor": 1.3}),
    ((2, 3, 61, 70), "bilinear", {"scale_factor": 2.7}),
    ((2, 3, 61, 70), "bilinear", {"size": (61, 90), "align_corners": True}),
    ((2, 3, 260, 140), "bilinear", {"scale_factor": 0.5}),
    ((2, 3, 161, 170), "bilinear", {"scale_factor": 0.8}),
    ((2, 3, 161, 70), "bilinear", {"size": (50, 99)}),
    ((1, 3, 90, 71), "bicubic", {"scale_factor": 2, "align_corners": True}),
    ((1, 3, 90, 71), "bicubic", {"scale_factor": 0.37}),
    ((1, 2, 13, 21, 30), "trilinear", {"scale_factor": 2.7}),
    ((1, 2, 12, 20, 30), "trilinear", {"scale_factor": 0.5, "align_corners": True}),
    ((2, 3, 161, 170), "bilinear", {"size": (37, 41), **SMOOTH}),
    ((2, 3, 61, 70), "bilinear", {"size": (61, 99), **SMOOTH}),
    ((2, 3, 161, 170), "bicubic", {"scale_factor": 0.4, **SMOOTH}),
]


def is_gathered():
    return not [name for name in left_to_aten() if "upsample" in name]


@pytest.mark.parametrize(("sizes", "mode", "options"), GATHERED)
def test_it_fuses(sizes, mode, options, jit):
    def program():
        return F.interpolate(rand(*sizes), mode=mode, **options) + 1

    assert_like_eager(program, jit, exact=mode.startswith("nearest"))
    assert is_gathered()


@pytest.mark.parametrize(("sizes", "mode", "options"), GATHERED)
def test_infinities_reach_the_same_results(sizes, mode, options, jit):
    def program():
        x = rand(*sizes).clone()
        x.view(-1)[::977], x.view(-1)[5::1201] = torch.inf, torch.nan
        result = F.interpolate(x, mode=mode, **options)
        return result.isnan(), result.isposinf(), result.isneginf()

    assert_like_eager(program, jit, exact=True)


@pytest.mark.parametrize("seed", range(40))
def test_random_calls_agree_with_eager(seed, jit):
    choose = random.Random(seed)
    mode = choose.choice(("nearest", "nearest-exact", "bilinear", "bicubic"))
    options = {"antialias": choose.random() < 0.5} if mode.startswith("bi") else {}
    sizes = (2, choose.choice((1, 3, 5)), choose.randint(4, 90), choose.randint(4, 90))
    factors = [choose.choice((0.25, 0.5, 0.7, 1, 1.01, 1.5, 2, 2.01, 3)) for _ in range(2)]
    dtype = choose.choice((torch.float32, torch.float64))
    layout = choose.choice((torch.contiguous_format, torch.channels_last))

    def program():
        x = rand(*sizes).to(dtype).contiguous(memory_format=layout)
        result = F.interpolate(x, scale_factor=factors, mode=mode, **options)
        assert result._base is None
        x.zero_()
        return result

    assert_like_eager(program, jit, exact=mode.startswith("nearest"), deferred=0)


def test_it_stays_in_channels_last_between_convolutions(auto):
    def program():
        features = F.conv2d(rand(2, 16, 40, 40), rand(16, 16, 3, 3) * 0.1)
        larger = F.interpolate(features, scale_factor=2, mode="bilinear")
        return larger, F.conv2d(larger, rand(16, 16, 1, 1, seed=1) * 0.1)

    assert assert_like_eager(program, auto)["rewrites"]["decomposition"] == 1
    start_counting()
    torchy.flush(program()[1])
    assert counter("rewrites")["channels_last_convolution"] == 2


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (lambda: rand(1, 3, 1200, 1200), {"scale_factor": 0.2, "mode": "bilinear"}),
        (lambda: rand(1, 2, 150_000), {"scale_factor": 2}),
        (lambda: rand(1, 64, 64, 32).movedim(-1, 1), {"scale_factor": 2}),
    ],
)
def test_aten_keeps_the_calls_where_it_is_faster(x, options, auto):
    counters = assert_like_eager(
        lambda: F.interpolate(x(), **options), auto, exact=True, deferred=0
    )
    assert "decomposition" not in counters["rewrites"]


def test_a_smoothed_column_is_eagers(jit):
    def program():
        return F.interpolate(rand(300, 1, 8, 1), (4, 1), mode="bilinear", **SMOOTH)

    assert_like_eager(program, jit, exact=True, deferred=0)


def test_one_kernel_smooths_at_every_scale(jit):
    def resized(side):
        return F.interpolate(rand(1, 3, side, side), (40, 40), mode="bilinear", **SMOOTH)

    torchy.flush(resized(131))
    start_counting()
    for side in (163, 207, 333):
        with torchy.disabled():
            want = resized(side)
        assert_equal(resized(side), want)
    assert counter("kernels_compiled") == 0
