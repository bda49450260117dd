"""The products of a mixture of experts, against eager."""

import pytest
import torch
from support.runtime import assert_like_eager, counter

OFFSETS = {
    "uneven, with idle experts": [0, 1, 1, 19, 21, 60],
    "one expert": [0, 0, 60, 60, 60, 60],
    "as slices read them": [-50, 30, 20, 40, 40, 1000],
}


def whole_numbers(*sizes, dtype):
    """Their products are exact in any order."""
    return torch.randint(-1, 2, sizes).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("offsets", OFFSETS.values(), ids=OFFSETS)
def test_each_group_of_rows_meets_its_expert(offsets, dtype, auto):
    def program():
        tokens = whole_numbers(60, 128, dtype=dtype).requires_grad_()
        experts = whole_numbers(6, 264, 128, dtype=dtype).requires_grad_()
        ends = torch.tensor(offsets, dtype=torch.int32)
        out = torch._grouped_mm(tokens, experts.mT, ends)
        slopes = torch.autograd.grad(out, [tokens, experts], whole_numbers(60, 264, dtype=dtype))
        return out.detach(), slopes

    assert_like_eager(program, auto, exact=True)
    assert counter("rewrites")["grouped_product"] == 3


def test_a_padded_result_stays_with_aten(auto):
    def program():
        ends = torch.tensor([9, 20], dtype=torch.int32)
        return torch._grouped_mm(torch.rand(20, 64), torch.rand(2, 301, 64).mT, ends)

    assert_like_eager(program, auto, exact=True, deferred=0)
    assert "grouped_product" not in counter("rewrites")
