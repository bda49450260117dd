"""The views that Torchy makes without ATen have ATen's layouts, and its errors."""

import itertools

import pytest
import torch
from support.runtime import eager_process
from support.values import layout, outcome, rand

import torchy

POSITIONS = [-(2**63), -4, -3, -1, 0, 1, 2, 3, 5, 2**63 - 1]
SIZES = [(), (-1,), (1,), (24,), (2, -1), (1, 4, 1, 6), (-1, -1), (5, -1), (0, -1), (48, -1)]
SIZES += [(2, 3, 4), (3, 1, -1), (2**62, 8, -1), (-2, -12), (1,) * 8 + (-1,)]
ARGUMENTS = {
    "t": [()],
    "unsqueeze": [*itertools.product(POSITIONS)],
    "transpose": [*itertools.product(POSITIONS[1:-1], repeat=2)],
    "permute": [
        (order,) for rank in range(4) for order in itertools.product([-1, 0, 1, 2], repeat=rank)
    ],
    "view": [*itertools.product(SIZES)],
    "_unsafe_view": [*itertools.product(SIZES)],
    "select": [*itertools.product([-1, 0, 1, 3], POSITIONS)],
    "slice": [
        *itertools.product([-1, 0, 3], [None, *POSITIONS], [None, -1, 2, 9], [-1, 0, 1, 2, 2**62])
    ],
}


def freed():
    x = rand(4, 6) * 2
    x.untyped_storage().resize_(0)
    return x


SOURCES = [
    lambda: rand(1)[0] * 2,
    lambda: rand(24) * 2,
    lambda: (rand(6, 4) * 2).t(),
    lambda: (rand(3, 3, 8) * 2)[1:, :, ::2],
    lambda: (rand(2, 1, 4) * 2).expand(2, 3, 4),
    lambda: torch.from_numpy(rand(4, 1, 6).numpy()),
    lambda: rand(4, 6).requires_grad_(),
    lambda: rand(0, 4),
    freed,
]


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("name", ARGUMENTS)
def test_layouts_and_errors(name, inference, auto):
    def describe(source, arguments):
        views = []
        error = outcome(lambda: views.append(getattr(torch.ops.aten, name)(source, *arguments)))
        return error, [(layout(v), v.is_inference(), v._base is source) for v in views]

    def program():
        with torch.inference_mode(inference):
            sources = [make() for make in SOURCES]
            return [describe(*case) for case in itertools.product(sources, ARGUMENTS[name])]

    with eager_process():
        want = program()
    assert program() == want


def test_a_view_of_a_pending_tensor_takes_deferred_writes(auto):
    x = torch.zeros(4, 6) + 1
    x.t()[1:].unsqueeze(0).permute(1, 0, 2).select(0, 2).view(-1).mul_(5)
    assert torchy.is_pending(x)
    assert x.tolist() == [[1, 1, 1, 5, 1, 1]] * 4
