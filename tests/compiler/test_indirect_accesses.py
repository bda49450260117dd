"""Gathers and scatters, on every instruction set."""

import pytest
import torch
from emulator import TABLE_BYTES
from launcher import describe, launch, require_target
from support.values import rand

import torchy

LOOPS = [["outer", 0], ["outer", 0]]
WIDTH, STEPS = 32, 37


@pytest.fixture(autouse=True, params=["avx2", "avx512", "neon"])
def _every_target(request, monkeypatch):
    require_target(request.param, monkeypatch)
    with torchy.disabled():
        yield


def table_of(name):
    dtype = getattr(torch, name)
    return (rand(TABLE_BYTES // dtype.itemsize) * 50).to(dtype).view(-1, WIDTH)


def indices(rows, *shape):
    return torch.randint(rows, shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("length", [3, 29])
@pytest.mark.parametrize("by_lane", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int8"])
def test_a_gather(dtype, by_lane, length):
    table = table_of(dtype)
    index = indices(len(table), STEPS, length if by_lane else 1).expand(-1, length)
    out = torch.zeros(STEPS, length, dtype=table.dtype)
    buffers = [["int64", [None, int(by_lane)]], [dtype, [0, 1]], [dtype, [None, 1]]]
    code = [["load", 0], ["gather", 1, 0, 0], ["store", 2, 1]]
    operands = [(index.data_ptr(), index.stride()), (table.data_ptr(), (0, 1))]
    operands.append((out.data_ptr(), out.stride()))
    launch(describe(LOOPS, 1, buffers, code, ["int64"]), out.shape, operands, [WIDTH])
    assert out.equal(table.gather(0, index))


@pytest.mark.parametrize("length", [3, 29])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_pair_of_gathers(dtype, length):
    table = table_of(dtype).flatten()
    index = indices(len(table) - 1, STEPS, length)
    out = torch.zeros(STEPS, length, dtype=table.dtype)
    buffers = [["int64", [None, 1]], [dtype, [0, 0]], [dtype, [0, 0]], [dtype, [None, 1]]]
    subtract = ["apply", "sub.Tensor", dtype, dtype, [{"value": 1}, {"value": 2}, 1]]
    code = [["load", 0], ["gather", 2, 0, None, 2], ["gather", 1, 0, None, 2], subtract]
    operands = [(index.data_ptr(), index.stride()), (table.data_ptr(), (0, 0))]
    operands += [(table[1:].data_ptr(), (0, 0)), (out.data_ptr(), out.stride())]
    launch(describe(LOOPS, 1, buffers, [*code, ["store", 3, 3]]), out.shape, operands)
    assert out.equal(table[index + 1] - table[index])


@pytest.mark.parametrize("length", [3, 16, 77])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_a_pair_of_loads(dtype, length):
    pairs = table_of(dtype).flatten()[: 10 * length].clone().view(5, length, 2)
    out = torch.zeros(5, length, dtype=pairs.dtype)
    buffers = [[dtype, [None, 2]], [dtype, [None, 2]], [dtype, [None, 1]]]
    subtract = ["apply", "sub.Tensor", dtype, dtype, [{"value": 0}, {"value": 1}, 1]]
    code = [["load", 0, 1], ["load", 1, 1], subtract, ["store", 2, 2]]
    even, odd = pairs.unbind(2)
    operands = [(tensor.data_ptr(), tensor.stride()) for tensor in (odd, even, out)]
    launch(describe(LOOPS, 1, buffers, code), out.shape, operands)
    assert out.equal(odd - even)


@pytest.mark.parametrize("length", [3, 29])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_scatter_adds_in_order_to_its_own_targets(dtype, length):
    table, index = table_of(dtype), indices(9, STEPS)
    terms, want = rand(STEPS, length).to(table.dtype), table.clone()
    for row, term in zip(index.tolist(), terms, strict=True):
        if 2 <= row < 7:
            want[row, :length] += term
    buffers = [[dtype, [None, 1]], ["int64", [1, 0]], [dtype, [0, 1]]]
    code = [["load", 0], ["load", 1], ["scatter", 2, "sum", 0, 1, 0, [1, 2]]]
    operands = [(terms.data_ptr(), terms.stride()), (index.data_ptr(), (1, 0))]
    operands.append((table.data_ptr(), (0, 1)))
    launch(describe(LOOPS, 1, buffers, code, ["int64"] * 3), terms.shape, operands, [WIDTH, 2, 7])
    assert table.equal(want)
