"""A convolution takes in the zero padding before it, even or not."""

import random

import pytest
import torch.nn.functional as F
from support.runtime import (
    assert_equal,
    counter,
    needs_routines,
    run_eagerly,
    start_counting,
    using,
)
from support.values import rand

import torchy

pytestmark = needs_routines


def padded_convolution(seed, between=lambda padded: None):
    choose = random.Random(seed)
    left, top = choose.randint(0, 2), choose.randint(0, 2)
    margins = (left, left + choose.choice((1, 2, 7)), top, top + choose.choice((0, 1, 7)))
    groups, taps = choose.choice((1, 2, 64)), choose.choice((1, 3, 3, 5))
    image = rand(2, 64, choose.randint(70, 75), choose.randint(30, 35))
    hidden = F.conv2d(image, rand(64, 64, 1, 3, seed=1) * 0.06, padding=(0, 1)).relu()
    padded = F.pad(hidden, margins)
    between(padded)
    return F.conv2d(
        padded,
        rand(64, 64 // groups, taps, taps, seed=2) * 0.05,
        rand(64, seed=3),
        stride=choose.choice((1, 1, 2, (1, 3))),
        padding=choose.randint(0, 1),
        dilation=choose.choice((1, 1, 2)),
        groups=groups,
    ).relu()


@pytest.mark.parametrize("seed", range(24))
def test_uneven_padding_is_taken_in_and_changes_no_bit(seed, auto):
    stored_first = padded_convolution(seed, between=torchy.flush)
    start_counting()
    result = padded_convolution(seed)
    assert counter("rewrites")["padding_into_convolution"] == 1
    assert_equal(result, stored_first, exact=True)
    assert_equal(result, run_eagerly(lambda: padded_convolution(seed)))


def test_verifying_and_exporting_put_the_padding_back():
    want = run_eagerly(lambda: padded_convolution(0))
    with using("jit", verify=True):
        result = padded_convolution(0)
        assert "columns of zeros after" in torchy.explain(result)
        module, inputs = torchy.to_fx(result)
        assert_equal(result, want)
    assert_equal(run_eagerly(lambda: module(*inputs)[0]), want)
