"""What a thread that has stepped aside computes without ATen is what ATen would have."""

import itertools
import math
import operator

import pytest
import torch
from support.observe import difference, observe
from support.runtime import eager_process
from support.values import outcome

from torchy import _C

SPECIAL = [0.0, -0.0, math.nan, math.inf, -math.inf, 1e-42, 0.1, 3e38, -7.0, 2**24 + 1, 1.0]
NUMBERS = [0, 3, 2**40 + 1, 2**63 - 1, 2**63, 0.1, -0.0, 1e300, math.nan, True, 1j]
DTYPES = [torch.float32, torch.float64, torch.int64, torch.int32, torch.bfloat16, torch.bool]


def filled(dtype, *sizes, start=0):
    numbers = itertools.islice(itertools.cycle(SPECIAL), start, start + math.prod(sizes))
    if not dtype.is_floating_point:
        numbers = (int(number) % 2**63 if math.isfinite(number) else -5 for number in numbers)
    exact = torch.float64 if dtype.is_floating_point else torch.int64
    return torch.tensor(list(numbers), dtype=exact).to(dtype).view(sizes)


LAYOUTS = [
    lambda dtype, start: filled(dtype, start=start + 6),
    lambda dtype, start: filled(dtype, 1, start=start),
    lambda dtype, start: filled(dtype, 7, start=start),
    lambda dtype, start: filled(dtype, 7, 7, start=start),
    lambda dtype, start: filled(dtype, 7, 7, start=start).t(),
    lambda dtype, start: filled(dtype, 7, 7, start=start)[:, 2],
    lambda dtype, start: filled(dtype, 7, start=start).expand(7, 7),
    lambda dtype, start: filled(dtype, 7, 1, start=start),
    lambda dtype, start: filled(dtype, 7, 1, start=start).t(),
    lambda dtype, start: filled(dtype, 3, 1, 7, start=start)[1:],
    lambda dtype, start: filled(dtype, 0, 7),
]
OPERATORS = ["add", "sub", "mul", "truediv", "iadd", "isub", "imul", "itruediv"]
OPERATORS += ["eq", "ne", "lt", "le", "gt", "ge"]
BINARY = {name: getattr(operator, name) for name in OPERATORS} | {
    "rsub": torch.rsub,
    "reflected": lambda a, b: b - a,
    "number_first": lambda a, b: torch.div(b, a),
    "scaled": lambda a, b: torch.sub(a, b, alpha=2),
    "rounded": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    "copy": torch.Tensor.copy_,
}


def result_of(op, make_operands):
    results = []
    operands = make_operands()
    _C.step_aside()
    return observe([outcome(lambda: results.append(op(*operands))), results, operands[0]])


def assert_same(op, make_operands):
    with eager_process():
        want = result_of(op, make_operands)
    fault = difference(want, result_of(op, make_operands), exact=True)
    assert fault is None, (fault, make_operands())


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize("name", BINARY)
def test_binary_ops(name, auto):
    pairs = [(dtype, dtype) for dtype in DTYPES[:3]]
    cases = [*itertools.product(pairs, LAYOUTS, LAYOUTS)]
    cases += itertools.product(itertools.permutations(DTYPES, 2), LAYOUTS[:3], LAYOUTS[:3])
    for (one, other), first, second in cases:
        assert_same(BINARY[name], lambda: (first(one, 0), second(other, 1)))  # noqa: B023
    for dtype, layout, number in itertools.product(DTYPES[:3], LAYOUTS[:5], NUMBERS):
        assert_same(BINARY[name], lambda: (layout(dtype, 0), number))  # noqa: B023


@pytest.mark.parametrize("op", [torch.neg, torch.abs, torch.clone])
def test_unary_ops(op, auto):
    for dtype, layout in itertools.product(DTYPES, LAYOUTS):
        assert_same(op, lambda: (layout(dtype, 0),))  # noqa: B023


@pytest.mark.parametrize("op", [operator.iadd, torch.Tensor.copy_])
@pytest.mark.parametrize("part", [slice(0, 8), slice(1, 9), slice(8, 16), 3])
def test_operands_on_one_storage(op, part, auto):
    def views():
        x = torch.arange(16.0)
        return x[:8], x[part]

    assert_same(op, views)


def test_they_read_pending_operands_and_spare_pending_readers(auto):
    x = torch.ones(4) * 2
    before = x + 1
    _C.step_aside()
    x *= before
    assert (before.tolist(), x.tolist()) == ([3] * 4, [6] * 4)


def test_aten_is_not_called(auto):
    x = torch.ones(4)
    x.tolist()
    _C.step_aside()
    with torch.profiler.profile() as profile:
        x.mul(2)
    # ATen would have converted the number.
    assert [event.name for event in profile.events()] == ["aten::mul"]
