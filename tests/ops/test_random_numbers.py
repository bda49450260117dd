"""Numbers that are drawn in blocks are eager's, and leave eager's generator state."""

import pytest
import torch
from support.runtime import assert_like_eager, counter

import torchy

SIZES = (4096, 4097, 5007, 100_003)
DRAWS = {
    "rand": lambda size, **options: torch.rand(size, **options),
    "randn": lambda size, **options: torch.randn(size, **options),
    "normal": lambda size, **options: torch.normal(2.5, 0.1, (size,), **options),
    "uniform_": lambda size, dtype, **options: torch.empty(size, dtype=dtype).uniform_(
        -7.1, 1e3, **options
    ),
    "narrow_uniform_": lambda size, dtype, **options: torch.empty(size, dtype=dtype).uniform_(
        1, 1 + 4 * torch.finfo(dtype).eps, **options
    ),
    "normal_of_a_part": lambda size, dtype, **options: (
        (torch.ones(size + 2, dtype=dtype) * 3)[1:-1].normal_(1, 0.5, **options)._base
    ),
    "exponential_": lambda size, dtype, **options: torch.empty(size, dtype=dtype).exponential_(
        0.3, **options
    ),
    "transposed": lambda size, dtype, **options: [
        getattr(torch.empty(3, size, 2, dtype=dtype).permute(2, 0, 1), name)(**options)
        for name in ("bernoulli_", "uniform_", "exponential_", "normal_")
    ],
    "multinomial": lambda size, dtype, **options: [
        torch.multinomial(
            torch.rand(shape, dtype=dtype, **options).round(decimals=1) + 0.01, 1, **options
        )
        for shape in [(size,), (size, 3), (2, size)]
    ],
    "bernoulli": lambda size, dtype, **options: torch.bernoulli(
        torch.arange(size, dtype=dtype).remainder(5) / 4, **options
    ),
    "bernoulli_": lambda size, dtype, **options: torch.empty(size, dtype=dtype).bernoulli_(
        0.2, **options
    ),
}


@pytest.mark.parametrize("own_generator", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", DRAWS)
def test_numbers_and_state_are_eagers(name, dtype, own_generator, auto):
    def program():
        generator = torch.Generator().manual_seed(3) if own_generator else torch.default_generator
        options = {"generator": generator} if own_generator else {}
        # A small normal draw leaves half of a pair in the generator.
        drawn = [DRAWS[name](size, dtype=dtype, **options) for big in SIZES for size in (3, big)]
        return drawn, generator.get_state()

    assert_like_eager(program, auto, exact=True, deferred=0)


def test_a_draw_does_not_change_what_pending_ops_read(auto):
    def program():
        x = torch.rand(50_000)
        before = x * 2
        return before, x.uniform_(3, 4) + 1, x._version

    assert_like_eager(program, auto, exact=True)
    assert counter("rewrites")["uniform_numbers"] == 2


@pytest.mark.parametrize(
    "draw", [lambda x: x.normal_(0, -1), lambda x: x.uniform_(2, 1), lambda x: x.uniform_(0, 1e39)]
)
def test_bad_parameters_raise_at_the_statement(draw, auto):
    with pytest.raises(RuntimeError):
        draw(torch.empty(5000))


@pytest.mark.parametrize("bad", [-1.0, torch.inf, torch.nan, 0.0])
def test_bad_weights_raise_at_the_statement(bad, auto):
    weights = torch.ones(3, 5000)
    weights[1] = bad
    with pytest.raises(RuntimeError, match=r"probability tensor|invalid multinomial"):
        torch.multinomial(weights, 1)


def test_sampling_from_stored_weights_is_no_flush(auto):
    weights = torch.eye(5000)[:2]
    torchy.flush()
    with torchy.strict():
        picks = torch.multinomial(weights, 1)
    assert picks.tolist() == [[0], [1]]


def test_a_chance_out_of_range_raises_at_the_statement(auto):
    with pytest.raises(RuntimeError, match="p_in >= 0"):
        torch.bernoulli(torch.ones(50_000) * 1.5)
