"""isin gives eager's answers."""

import pytest
import torch
from support.runtime import assert_like_eager, counter


def elements():
    values = torch.randint(-300, 300, (3, 20_000))
    values[1] *= 2**16  # These share their low bits.
    values[2, :2] = torch.tensor([-(2**63), 2**63 - 1])
    return values


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("members", [1, 7, 400])
def test_members_are_found(members, invert, auto):
    def program():
        values = elements()
        listed = torch.cat([values[2, :1], values[:2, : members - 1].flatten()])
        return torch.isin(values, listed, invert=invert)

    for _ in range(2):  # The first call of a shape is ATen's.
        assert_like_eager(program, auto, exact=True)
    assert counter("rewrites")["membership"] == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch.isin(x, x[0, :400], assume_unique=True),
        lambda x: torch.isin(x.t(), x[0, :9]),
        lambda x: torch.isin(x, x[0, :9] + 0.5),
    ],
    ids=["assumed unique", "strided", "floats"],
)
def test_other_calls_stay_with_aten(call, auto):
    for _ in range(2):
        assert_like_eager(lambda: call(elements()), auto, exact=True)
    assert "membership" not in counter("rewrites")
