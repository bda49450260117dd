"""The export of hand-made graphs, checked against the same reads and writes on flat memory."""

import random

import pytest
import torch

import torchy
from torchy.inspection.export import export_graph

NUMEL = 120
SHAPES = [(120,), (10, 12), (4, 5, 6), (2, 1, 3, 20), (2, 3, 4, 5)]


@pytest.fixture(autouse=True)
def _eager():
    with torchy.disabled():
        yield


def random_positions(rng):
    """The memory positions of a random view, as a tensor of the view's shape."""
    view = torch.arange(NUMEL).view(rng.choice(SHAPES))
    for _ in range(rng.randrange(4)):
        if not view.dim():
            break
        dim = rng.randrange(view.dim())
        start = rng.randrange(view.size(dim))
        match rng.randrange(6):
            case 0:
                view = view.select(dim, start)
            case 1:
                view = view.transpose(0, dim)
            case 2:
                view = view.unsqueeze(dim)
            case 3 if dim:
                view = view.diagonal(0, 0, dim)
            case 4:
                view = view.flip(dim)
            case _:
                span = slice(start, rng.randint(start + 1, view.size(dim)), rng.randint(1, 3))
                view = view[(slice(None),) * dim + (span,)]
    return view


def layout(value, positions, dtype=torch.float32):
    first = positions.flatten()[0].item()
    strides = [
        positions.select(dim, 1).flatten()[0].item() - first if size > 1 else 7
        for dim, size in enumerate(positions.shape)
    ]
    sizes = list(positions.shape)
    return {"value": value, "dtype": dtype, "offset": first, "sizes": sizes, "strides": strides}


def node(op, args, output, base=None):
    fields = {"op": op, "kind": "pointwise", "args": args, "outputs": [output], "base": base}
    return fields | {"trailing_zeros": [0, 0]}


def export(nodes, results, memory):
    nbytes = dict.fromkeys(range(len(nodes) + 1), NUMEL * 4)
    inputs = {0: memory.clone().view(torch.uint8)}
    return export_graph({"nodes": nodes, "nbytes": nbytes, "inputs": inputs, "results": results})


def with_other_strides(tensor):
    padded = torch.zeros([2 * size + 1 for size in reversed(tensor.shape)], dtype=tensor.dtype)
    view = padded[(slice(1, None, 2),) * tensor.dim()].permute(*reversed(range(tensor.dim())))
    return view.copy_(tensor)


@pytest.mark.parametrize("seed", range(8))
def test_random_reads_and_writes_match_flat_memory(seed):
    rng = random.Random(seed)
    for _ in range(25):
        start = torch.randn(NUMEL)
        memory, nodes = start.clone(), []
        for value in range(rng.randrange(4)):
            target = random_positions(rng)
            args = [layout(value, target), value + 2.0]
            nodes.append(node("aten::mul_.Tensor", args, layout(value + 1, target), base=value))
            memory[target] *= value + 2.0
        reads = [random_positions(rng) for _ in range(3)]
        reads.append(reads[0].expand(2, *reads[0].shape))
        reads.append(torch.arange(NUMEL).unfold(0, rng.randint(2, 9), rng.randint(1, 4)))
        module, inputs = export(nodes, [layout(len(nodes), read) for read in reads], start)
        before = [tensor.clone() for tensor in inputs]
        for arguments in inputs, [with_other_strides(tensor) for tensor in inputs]:
            for got, read in zip(module(*arguments), reads, strict=True):
                assert torch.equal(got, memory[read]), module.code
        assert all(map(torch.equal, inputs, before))


def test_random_layouts_of_the_sequence():
    rng = random.Random(0)
    reads = [random_positions(rng) - 50 for _ in range(100)]
    module, inputs = export([], [layout(-1, read, torch.int64) for read in reads], torch.empty(0))
    assert inputs == ()
    assert all(map(torch.equal, module(), reads))


@pytest.mark.parametrize("dim", range(3))
@pytest.mark.parametrize("sizes", [(1, 1, -1), (-1, 1), (2, -1)])
@pytest.mark.parametrize("leave_a_gap", [False, True])
def test_copies_that_fill_new_memory_become_one_cat(dim, sizes, leave_a_gap):
    positions = torch.arange(NUMEL).view(4, 5, 6)
    rest = positions.size(dim) - sum(sizes) - 1
    pieces = positions.split([rest if size < 0 else size for size in sizes], dim)
    pieces = pieces[1:] if leave_a_gap else pieces
    start, memory, nodes = torch.randn(NUMEL), torch.zeros(NUMEL), []
    for value, piece in enumerate(pieces, start=1):
        source = torch.arange(piece.numel()).view(piece.shape) + value
        args = [None, layout(0, source), False]
        nodes.append(node("aten::copy_", args, layout(value, piece), value - 1 or None))
        memory[piece] = start[source]
    module, inputs = export(nodes, [layout(len(nodes), positions)], start)
    assert torch.equal(module(*inputs)[0], memory[positions])
    assert ("aten.cat" in module.code) != leave_a_gap
    assert ("scatter" in module.code) == leave_a_gap


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64])
def test_memory_written_as_one_dtype_and_read_as_another(dtype):
    start = torch.randn(NUMEL)
    target = torch.arange(3, 20, 2)
    args = [layout(0, target, dtype)]
    nodes = [node("aten::bitwise_not_", args, layout(1, target, dtype), base=0)]
    whole = torch.arange(NUMEL)
    module, inputs = export(nodes, [layout(0, whole), layout(1, whole, torch.int32)], start)
    memory = start.clone()
    memory.view(dtype)[3:20:2].bitwise_not_()
    unchanged, changed = module(*inputs)
    assert torch.equal(unchanged, start)
    assert torch.equal(changed, memory.view(torch.int32))
