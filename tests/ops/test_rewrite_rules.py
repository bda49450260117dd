"""Each rule fires where it should, not where it would be wrong, and gives eager's answer."""

import pytest
import torch
import torch.nn.functional as F
from support.runtime import assert_equal, counter, needs_routines, run_eagerly, start_counting
from support.values import rand

import torchy

pytestmark = needs_routines


def product(dtype=torch.float32):
    return (rand(256, 512) * 0.1).to(dtype) @ (rand(512, 256, seed=1) * 0.1).to(dtype)


def convolution(image=None, **options):
    image = rand(4, 16, 32, 32) if image is None else image
    return F.conv2d(image, (rand(16, 16, 3, 3, seed=1) * 0.05).to(image.dtype), **options)


def twice(function):
    """These ops run through ATen the first time that they see a shape."""
    return lambda: [function(), function()]


def convolution_gradients(**options):
    image = rand(4, 16, 32, 32).requires_grad_()
    weight = (rand(16, 16, 3, 3, seed=1) * 0.05).requires_grad_()
    loss = F.conv2d(convolution(image).relu(), weight, **options).mean()
    return torch.autograd.grad(loss, weight if options else [image, weight])


def overhanging_gradient():
    weight = (rand(16, 16, 3, 3, seed=1) * 0.05).requires_grad_()
    return torch.autograd.grad(
        F.conv_transpose2d(convolution(), weight, dilation=2, output_padding=1).mean(), weight
    )


def attention(dtype=torch.float32):
    q, k, v = (rand(2, 4, 48, 32, seed=seed).to(dtype) for seed in range(3))
    return F.scaled_dot_product_attention(q, k, v, attn_mask=rand(48, 48) > -1)


def sampled(**options):
    return F.grid_sample(
        rand(2, 3, 9, 8, 7), rand(2, 5, 6, 7, 3, seed=1), align_corners=False, **options
    )


def embedding_gradient(**options):
    table = rand(50, 37).requires_grad_()
    rows = F.embedding(torch.randint(40, (4, 300)), table, **options)
    return torch.autograd.grad(rows, table, rand(4, 300, 37, seed=1))


RULES = {
    "product": (product, lambda: product(torch.float64)),
    "channels_last_convolution": (convolution, lambda: convolution(rand(4, 16, 32, 32).double())),
    "padding_into_convolution": (
        lambda: convolution(F.pad(convolution(), (1, 1, 2, 2))),
        lambda: [
            convolution(F.pad(convolution(), (1, 1, 2, 2), value=1.0)),
            convolution(F.pad(convolution(), (0, 2, 2, 0))),
        ],
    ),
    "channels_last_image_op": (
        twice(lambda: F.avg_pool2d(convolution(), 2)),
        twice(lambda: F.avg_pool2d(rand(4, 16, 16, 16) * 2, 2)),
    ),
    "max_pool": (
        twice(lambda: F.max_pool2d(convolution(), 3, 2, 1, ceil_mode=True)),
        twice(lambda: F.max_pool2d(convolution(), 3, dilation=2)),
    ),
    "convolution_backward": (twice(convolution_gradients), twice(overhanging_gradient)),
    "attention": (twice(attention), twice(lambda: attention(torch.float64))),
    "decomposition": (
        lambda: rand(300, 300).softmax(1),
        lambda: torch.linalg.vector_norm(rand(300, 300), 3),
    ),
    "dropout_mask": (
        lambda: [F.dropout(rand(size), 0.3) for size in (5000, 4097)] + [torch.get_rng_state()],
        lambda: rand(100, 200)[:, ::2].bernoulli_(0.3),
    ),
    "uniform_numbers": (lambda: torch.rand(5000), lambda: torch.rand(5000, dtype=torch.bfloat16)),
    "normal_numbers": (
        lambda: torch.randn(5000, dtype=torch.float64),
        lambda: torch.empty(100, 100).t().normal_(),
    ),
    "exponential_numbers": (
        lambda: torch.multinomial(rand(3, 5000).softmax(1), 1),
        lambda: torch.empty(5000, dtype=torch.bfloat16).exponential_(),
    ),
    "embedding_gradient": (
        twice(lambda: embedding_gradient(padding_idx=3)),
        twice(lambda: embedding_gradient(scale_grad_by_freq=True)),
    ),
    "grid_sample": (sampled, lambda: sampled(padding_mode="reflection")),
}


def times_fired(rule, program):
    want = run_eagerly(program)
    torch.manual_seed(0)
    start_counting()
    result = program()
    torchy.flush()
    assert_equal(result, want)
    return counter("rewrites").get(rule, 0)


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_fires(rule, auto):
    assert times_fired(rule, RULES[rule][0]) > 0


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_does_not_fire_where_it_would_be_wrong(rule, auto):
    assert times_fired(rule, RULES[rule][1]) == 0


@pytest.mark.parametrize("rule", RULES)
def test_replay_rewrites_nothing(rule, replay):
    assert times_fired(rule, RULES[rule][0]) == 0
