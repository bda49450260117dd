"""Sorts and topk give eager's values and indices, whatever is tied."""

import pytest
import torch
from support.runtime import assert_like_eager, counter

DTYPES = [torch.float32, torch.float64, torch.int32, torch.int64]
OPS = {
    "sort": lambda x, down: x.sort(descending=down),
    "stable": lambda x, down: x.sort(descending=down, stable=True),
    "values": lambda x, down: x.sort(descending=down).values,
    "short rows": lambda x, down: [x.view(-1, n).sort(descending=down) for n in (32, 45, 96, 225)],
    "short and stable": lambda x, down: x.view(-1, 75)[:-3].sort(descending=down, stable=True),
    "short values": lambda x, down: x.view(-1, 32).sort(descending=down).values,
    "short and sorted": lambda x, down: x.view(-1, 40).sort().values.sort(descending=down),
    "in order": lambda x, down: x.sort(descending=down).values.sort(descending=down),
    "argsort": lambda x, down: x.argsort(descending=down),
    "column": lambda x, down: x.view(-1, 3)[:, 1].sort(descending=down),
    "top 1": lambda x, down: x.topk(1, largest=down),
    "top 64": lambda x, down: x.topk(64, largest=down),
    "before a unit axis": lambda x, down: x.view(-1, 20, 1).topk(5, 1, largest=down),
    "top values": lambda x, down: x.topk(2, largest=down).values,
    "all of a short row": lambda x, down: x.view(-1, 5).topk(5, largest=down),
}


def rows_with_a_few_ties(dtype):
    order = torch.randperm(12 * 600, generator=torch.Generator().manual_seed(0))
    x = ((order - 3600.5) * 1e5).to(dtype).view(3, 4, 600)
    x[0, 1, 100::7] = x.max()
    x[0, 2, 100::7] = x.min()
    limits = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype)
    x[0, 3, 8], x[0, 3, 9] = limits.min, limits.max
    if dtype.is_floating_point:
        x[1, 0, 5:8] = torch.tensor([torch.inf, -torch.nan, -torch.inf])
        x[1, 1, 200::50], x[1, 1, 201::50] = torch.nan, -torch.nan
        x[2, 0], x[2, 1] = x[2, 0].abs(), -x[2, 1].abs()
        x[2, :2, 100:400:9], x[2, :2, 400::9] = 0.0, -0.0
    return x


@pytest.mark.parametrize("down", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_ranks_are_eagers(op, dtype, down, jit):
    def program():
        x = rows_with_a_few_ties(dtype)
        return op(x, down), op(x.remainder(7).floor(), down)

    for _ in range(2):  # The first call of a shape is ATen's.
        assert_like_eager(program, jit, exact=True)
    by_network = op in [OPS[name] for name in OPS if name.startswith("short")]
    if not by_network or (
        dtype.itemsize == 4 and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    ):
        assert counter("rewrites")["sort"] >= 1


def test_flushed_denormals_tie_as_in_eager(jit):
    x = torch.randn(16, 300) * 1e-39
    torch.set_flush_denormal(True)
    try:
        for _ in range(2):
            assert_like_eager(lambda: x.clone().sort(stable=True).indices, jit, exact=True)
    finally:
        torch.set_flush_denormal(False)
