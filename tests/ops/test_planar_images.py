"""Contiguous images stay so where a change of layout would cost more than it gains."""

import random

import pytest
import torch
import torch.nn.functional as F
from support.runtime import assert_equal, assert_like_eager, counter, needs_routines, start_counting
from support.values import rand

import torchy

pytestmark = needs_routines


def behind_a_relayout(images):
    """The same values, from an op that computes them in channels-last."""
    return F.avg_pool2d(images.flatten(2).unsqueeze(2), 1).view(images.shape)


@pytest.mark.parametrize("seed", range(16))
def test_a_pointwise_convolution_has_the_same_bits_in_both_layouts(seed, auto):
    choose = random.Random(seed)
    inputs, outputs = choose.choice((16, 37, 130, 700)), choose.choice((16, 21, 90))
    sides = choose.choice([(17_001,), (131, 127), (19, 30, 31)])
    images = rand(choose.choice((1, 2)), inputs, *sides)
    weight = rand(outputs, inputs, *[1] * len(sides), seed=1)
    bias = choose.choice((None, rand(outputs, seed=2)))
    convolve = getattr(F, f"conv{len(sides)}d")

    def result_and_routines(prepare):
        prepare(images)  # A new shape runs at once.
        start_counting()
        torchy.flush(result := convolve(prepare(images), weight, bias))
        return result, {"planar_convolution", "channels_last_convolution"} & set(
            counter("rewrites")
        )

    planar, routines = result_and_routines(lambda images: images)
    assert routines == {"planar_convolution"}
    moved, routines = result_and_routines(behind_a_relayout)
    assert routines == {"channels_last_convolution"}
    assert_equal(planar, moved, exact=True)


@pytest.mark.parametrize("options", [{}, {"stride": 2}, {"padding": 1}, {"groups": 2}])
def test_a_pointwise_convolution_gives_eagers_result_and_gradients(options, auto):
    def program():
        images = rand(2, 32, 70, 64).requires_grad_()
        weight = (rand(32, 32 // options.get("groups", 1), 1, 1, seed=1) * 0.1).requires_grad_()
        result = F.conv2d(images, weight, rand(32, seed=2), **options)
        assert result._base is None
        return result, torch.autograd.grad(result.relu_().mean(), [images, weight])

    assert_like_eager(program, auto)


@pytest.mark.parametrize("batch", [1, 3])
def test_a_pointwise_convolution_takes_an_epilogue(batch, jit):
    def program():
        images = rand(batch, 32, 97, 90)
        return F.conv2d(images, rand(32, 32, 1, 1, seed=1) * 0.1, rand(32)).add(images).relu()

    assert_like_eager(program, jit)
    assert {"planar_convolution", "epilogue"} <= set(counter("rewrites"))
