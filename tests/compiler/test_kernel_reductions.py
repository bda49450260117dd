"""The accuracy of sums, and the edge cases of the other reductions."""

import math

import pytest
import torch
from launcher import describe, launch, require_target

MODES = ["row", "column", "split_row", "split_column"]
ROWS_ARE_DENSE = ["row", "split_row", "panel", "nested_panel"]


def reduce_rows(kind, x, mode):
    """Reduce each row of a matrix that is laid out for the mode."""
    name = str(x.dtype).removeprefix("torch.")
    result_name = "int64" if kind.startswith("arg") else name
    row_mode = mode.endswith("row")
    code = [["load", 0], ["index", 1], ["reduce", kind, result_name, 0, 1, None], ["store", 2, 2]]
    if not kind.startswith("arg"):
        code = [["load", 0], ["reduce", kind, name, 0, None, None], ["store", 2, 1]]
    buffers = [
        [name, [None, 1] if mode in ROWS_ARE_DENSE else [1, None]],
        ["int64", [0, 1]],
        [result_name, [1, 0]],
    ]
    axes = [["outer", 0], ["inner", 0]]
    split, short = mode.startswith("split"), x.size(1) <= 64
    if mode.startswith("nested"):
        axes[1][0], code[-2][-1] = "nested", 1
    tile = 1 if mode == "panel" else None
    description = describe(
        axes, int(row_mode), buffers, code, tile=tile, split=split, short=short and not split
    )
    result = torch.empty(len(x), dtype=getattr(torch, result_name))
    operands = [(x.data_ptr(), x.stride()), (0, (0, 1)), (result.data_ptr(), (1, 0))]
    launch(description, list(x.shape), operands, split_axis=1, parts=3)
    return result


def laid_out(x, mode):
    return x.contiguous() if mode in ROWS_ARE_DENSE else x.T.contiguous().T


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("rows", "length"), [(512, 40), (256, 700), (64, 5000), (16, 70_001)])
def test_sums_are_as_accurate_as_eagers(rows, length, dtype, mode):
    torch.manual_seed(0)
    x = laid_out(torch.rand(rows, length, dtype=dtype) / 3, mode)
    exact = torch.tensor([math.fsum(row) for row in x.tolist()], dtype=torch.float64)
    ours = (reduce_rows("sum", x, mode) - exact).abs().mean()
    assert ours <= (x.sum(1) - exact).abs().mean()


@pytest.mark.parametrize("target", ["host", "avx2", "neon"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_sum_has_the_same_bits_in_every_kind_of_loop(dtype, target, monkeypatch):
    require_target(target, monkeypatch)
    torch.manual_seed(0)
    for length in [*range(1, 70), 127, 128, 129, 255, 256, 257, 1000, 5003]:
        x = (torch.randn(21, length, dtype=torch.float64) ** 7).to(dtype)
        whole = ["row", "column"] + ["nested"] * (length <= 64)
        whole += ["panel"] * (4 < length <= 128) + ["nested_panel"] * (4 < length <= 64)
        for modes in whole, ["split_row", "split_column"]:
            first, *others = (reduce_rows("sum", laid_out(x, mode), mode) for mode in modes)
            assert all(torch.equal(first, other) for other in others), (length, modes)


@pytest.mark.parametrize("target", ["host", "avx2", "neon"])
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_a_complex_sum_has_the_bits_of_its_parts_sums(dtype, target, monkeypatch):
    require_target(target, monkeypatch)
    torch.manual_seed(0)
    for length in [1, 3, 5, 8, 17, 33, 64, 65, 257, 5003]:
        z = torch.randn(21, length, dtype=dtype) ** 7
        z[0, 0] = complex(math.inf, 1)
        for mode in MODES + ["nested"] * (length <= 64):
            parts = [reduce_rows("sum", laid_out(part, mode), mode) for part in (z.real, z.imag)]
            total = reduce_rows("sum", laid_out(z, mode), mode)
            assert torch.equal(total, torch.complex(*parts)), (length, mode)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("kind", "sign"), [("max", 1), ("min", -1)])
def test_an_extreme_orders_zeros_and_keeps_nans_of_both_signs(kind, sign, dtype):
    x = torch.full((5, 70), -2.0 * sign, dtype=dtype)
    x[0, 3], x[0, 40], x[1, 7], x[2, 69] = -0.0, 0.0, -0.0 * sign, -1.5 * sign
    x[3, 9], x[4, 9] = math.nan, -math.nan
    found = reduce_rows(kind, x, "row") * sign
    assert found[:3].tolist() == [0, 0, -1.5]
    assert found[:3].signbit().tolist() == [False, True, True]
    assert found[3:].isnan().all()


@pytest.mark.parametrize("mode", MODES)
def test_the_error_of_a_sum_does_not_grow_with_its_length(mode):
    length = 1 << 22
    total = reduce_rows("sum", torch.full((1, length), 0.1), mode)
    assert total.item() == pytest.approx(torch.tensor(0.1).item() * length, rel=3e-7)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("kind", ["sum", "max", "min", "argmax", "argmin"])
def test_infinities_nans_and_ties(kind, dtype, mode):
    x = torch.zeros(8, 1100, dtype=dtype)
    x[0, 700] = math.inf
    x[1, 3], x[1, 1099] = math.inf, -math.inf
    x[2, 0], x[2, 41], x[2, 1040] = math.inf, math.nan, math.nan
    x[3] = -math.inf
    x[4] = math.nan
    x[5, 1099] = math.nan
    x[6, [530, 19, 1075]] = 2
    x[6, [34, 33, 900]] = -2
    x[7] = torch.finfo(dtype).max
    expected = getattr(x, {"max": "amax", "min": "amin"}.get(kind, kind))(1)
    actual = reduce_rows(kind, laid_out(x, mode), mode)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def test_an_index_beyond_32_bits():
    """The values are computed from the index, so that the row needs no memory."""
    length = (1 << 31) + 100
    code = [["index", 0], ["index", 1], ["reduce", "argmax", "int64", 0, 1, None], ["store", 2, 2]]
    buffers = [["int64", [1]], ["int64", [1]], ["int64", [0]]]
    result = torch.zeros(1, dtype=torch.int64)
    operands = [(0, [1]), (0, [1]), (result.data_ptr(), [0])]
    launch(describe([["inner", 0]], 0, buffers, code), [length], operands)
    assert result.item() == length - 1
