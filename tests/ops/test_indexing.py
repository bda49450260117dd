"""Gathers and scatters fuse, keep eager's bits, and raise for a bad index at its statement."""

import pytest
import torch
import torch.nn.functional as F
from support.runtime import (
    assert_like_eager,
    compiling,
    counter,
    flushes,
    left_to_aten,
    run_eagerly,
    start_counting,
)
from support.values import outcome, rand

import torchy
from torchy import _C

ROWS, PICKS = 300, 5003


def picks(*shape, low=0, high=ROWS, seed=0):
    return torch.randint(
        low, high, shape or (PICKS,), generator=torch.Generator().manual_seed(seed)
    )


GATHERS = {
    "elements": lambda: rand(ROWS)[picks()] * 2,
    "rows": lambda: rand(ROWS, 40)[picks()] + rand(40),
    "points": lambda: (rand(ROWS, 3)[picks(20_000)] * 2).amax(1),
    "columns": lambda: rand(7, ROWS)[:, picks()] - 1,
    "from_the_end": lambda: rand(ROWS, 5)[picks(low=-ROWS)],
    "transposed_table": lambda: rand(9, ROWS).t()[picks()],
    "transposed_index": lambda: rand(ROWS, 1)[picks(80, 70).t()],
    "two_subscripts": lambda: rand(2, ROWS, 20)[:, picks(90, 1), picks(70, low=-20, high=20)],
    "expanded_table": lambda: rand(1, 6).expand(ROWS, 6)[picks()],
    "of_a_gather": lambda: rand(ROWS)[picks(ROWS, seed=1)[picks()]],
    "computed_table": lambda: (rand(ROWS, 8) * 3).index_select(0, picks().int()),
    "bytes": lambda: picks(ROWS).byte()[picks()] + 1,
    "bools": lambda: ~(rand(ROWS) > 0)[picks()],
    "halves": lambda: rand(ROWS, 17).bfloat16()[picks()].float(),
    "gather": lambda: rand(90, ROWS).gather(1, picks(80, 77)).abs(),
    "gather_columns": lambda: rand(ROWS, 90).double().gather(0, picks(80, 77)).amin(0),
    "take_along_dim": lambda: rand(5000, 9).take_along_dim(rand(5000, 9).argmax(1, True), 1),
    "embedding": lambda: F.embedding(picks(20, 30), rand(ROWS, 48)) + rand(30, 48),
    "into_its_table": lambda: (x := rand(PICKS) * 1).copy_(x[picks(high=PICKS)]),
    "joined": lambda: torch.cat([rand(ROWS)[picks(40_000)], rand(9)]).roll(3) * 2,
}


def edges(table, **options):
    return table[picks(seed=1)] * rand(PICKS, 1, **options)


SCATTERS = {
    "rows": lambda: torch.zeros(ROWS, 40).index_add_(0, picks(), edges(rand(ROWS, 40))),
    "points": lambda: rand(ROWS, 3).index_add(0, picks().int(), edges(rand(ROWS, 3))),
    "columns": lambda: (rand(70, ROWS) * 2).index_add_(1, picks(), rand(70, PICKS) + 1),
    "expanded_index": lambda: (
        torch.zeros(ROWS, 64)
        .double()
        .scatter_add_(0, picks(PICKS, 1).expand(-1, 64), edges(rand(ROWS, 64)).double())
    ),
    "batched": lambda: rand(4, ROWS, 9).scatter_add(
        1, picks(4, 700, 1).expand(-1, -1, 5), rand(4, 700, 5)
    ),
    "from_itself": lambda: (x := rand(ROWS, 8) * 1).index_add_(0, picks(), edges(x)),
    "to_one_row": lambda: torch.zeros(2, 8).index_add_(
        0, torch.ones(PICKS, dtype=torch.long), torch.full((PICKS, 8), 0.1)
    ),
    "joined_terms": lambda: torch.zeros(ROWS, 9).index_add_(
        0, picks(), torch.cat([rand(PICKS, 8), rand(PICKS, 1)], 1)
    ),
    "old_version_read": lambda: [(x := rand(ROWS, 8) * 1) + 1, x.index_add_(0, picks(), edges(x))],
    "reduced_terms": lambda: torch.zeros(ROWS, 4).index_add_(
        0, picks(), rand(PICKS, 4, 70).amax(2)
    ),
}


@pytest.mark.parametrize("name", GATHERS)
def test_a_gather_is_deferred_and_exact(name, backend):
    assert_like_eager(GATHERS[name], backend, exact=True)
    start_counting()
    GATHERS[name]()
    assert not {"aten::index", "aten::index_select", "aten::gather"} & set(counter("unfused_ops"))


@pytest.mark.parametrize("name", SCATTERS)
def test_a_scatter_is_deferred_and_exact(name, backend):
    assert_like_eager(SCATTERS[name], backend, exact=True)
    assert torchy.is_pending(SCATTERS[name]()[-1])


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_a_scatter_does_not_depend_on_the_threads(threads, jit):
    torch.set_num_threads(threads)
    assert_like_eager(SCATTERS["rows"], jit, exact=True)


def test_a_message_pass_is_one_kernel(auto):
    nodes, source, target, weights = rand(ROWS, 32), picks(), picks(seed=1), rand(PICKS, 1)
    total = torch.zeros(ROWS, 32)
    start_counting()
    with compiling("always"):
        torchy.flush(total.index_add_(0, target, (nodes[source] * weights).relu()))
    assert counter("kernel_launches") == 1


def test_the_gradient_of_rows_is_added_in_a_kernel(jit):
    def program():
        table = rand(ROWS, 16).requires_grad_()
        return torch.autograd.grad(table[picks(low=-ROWS)], table, rand(PICKS, 16).round())

    assert_like_eager(program, jit)
    assert torchy.is_pending(program()[0])


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.long() % ROWS,
        lambda x: (x.long().clamp(0, 9) * 20 + 119 - x.long() % 7).int(),
        lambda x: x.long().clamp(min=-ROWS).clamp(max=5).long(),
        lambda x: torch.stack([x, -x, x * x], 1).argmax(1),
        lambda x: torch.where(x > 0, torch.arange(PICKS) & 255, 299),
        lambda x: (x > 0).long(),
    ],
)
def test_a_known_range_needs_no_flush(make, auto):
    table, x = rand(ROWS), rand(PICKS) * 1000
    start_counting()
    index = make(x)
    picked = table.index_select(0, index) if index.dtype == torch.int32 else table[index]
    assert flushes() == {}
    assert picked.tolist() == [table[at].item() for at in index.tolist()]


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.long() % (ROWS + 1),
        lambda x: x.long().clamp(0, ROWS - 1) + 1,
        lambda x: x.long().clamp(1, 200) - 2,
        lambda x: x.long().clamp(0, 200).char().long(),
        lambda x: x.long().clamp(0, 4) * 2**62,
        lambda x: (x / 0 * 0).clamp(0, 9).long(),
        lambda x: x.long() % -5,
        lambda x: x.long().clamp(ROWS + 5, ROWS),
        lambda x: torch.cat([x.long(), x.long() % ROWS]),
        lambda x: (x.long() % ROWS).view(torch.int32).view(torch.int64) - 1,
        lambda x: torch.arange(PICKS),
    ],
)
@pytest.mark.parametrize(
    "use",
    [
        lambda table, index: table.index_select(0, index),
        lambda table, index: table.gather(0, index[:, None].expand(-1, 4)),
        lambda table, index: table.index_add_(0, index, torch.ones(len(index), 4)),
    ],
)
def test_a_bad_index_raises_eagers_error_at_the_statement(make, use, jit):
    def error():
        with pytest.raises((IndexError, RuntimeError)) as raised:
            use(rand(ROWS, 4) * 1, make(rand(PICKS) * 1000))
        return raised.typename

    assert error() == run_eagerly(error)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda index: index[7:8].add_(ROWS),
        lambda index: index.index_fill_(0, torch.tensor([7]), ROWS),
        lambda index: index.numpy().fill(ROWS),
        lambda index: index.untyped_storage().fill_(1),
    ],
)
def test_a_range_is_forgotten_at_a_write(spoil, jit):
    table, index = rand(ROWS), picks()
    assert torchy.is_pending(table[index])
    torchy.flush()
    spoil(index)
    with pytest.raises(IndexError):
        table[index]


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
@pytest.mark.parametrize(
    ("shape", "padding"),
    [
        ((3, 20_000), (5, 0)),
        ((4, 3, 3000), (2, 9)),
        ((2, 3, 90, 80), (1, 2, 89, 0)),
        ((2, 16, 40, 30), (1, 2, 3, 1)),
    ],
)
def test_padding_by_the_edges_is_deferred(shape, padding, mode, backend):
    def program():
        x = rand(*shape) * 2
        images = [x, x.contiguous(memory_format=torch.channels_last)] if x.dim() == 4 else [x]
        return [F.pad(image, padding, mode) for image in images]

    assert_like_eager(program, backend, exact=True)
    assert all(map(torchy.is_pending, program()))


@pytest.mark.parametrize(
    ("shape", "feed", "in_pieces"),
    [
        ((2, 16, 40, 40), lambda x: F.avg_pool2d(x, 1), True),  # It moves to channels-last.
        ((2, 16, 40, 40), torch.neg, False),
        ((2, 16, 40, 40), torch.detach, False),
        ((1, 1, 800, 800), torch.neg, True),
        ((1, 1, 800, 800), torch.detach, False),
        ((1, 3, 200, 200), torch.neg, False),
    ],
)
def test_edges_are_padded_in_pieces_only_where_that_wins(shape, feed, in_pieces, auto):
    def program():
        torchy.flush(x := rand(*shape))
        return F.pad(feed(x), (1, 1, 1, 1), "reflect")

    program()
    with compiling("always"):
        assert_like_eager(program, auto, exact=True, deferred=0)
    assert ("reflection_pad2d" in left_to_aten()) != in_pieces


@pytest.mark.parametrize("stray", [0.5, 3, 1e9, float("inf"), float("nan")])
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding_mode", ["zeros", "border"])
def test_volumes_are_sampled_as_in_eager(padding_mode, align_corners, stray, auto):
    def program():
        grid = rand(3, 11, 13, 37, 3, seed=1)
        grid[1, 2, 3, 4, 1] = stray
        volume = rand(3, 6, 5, 9, 7).permute(0, 4, 1, 2, 3)
        return F.grid_sample(volume, grid, padding_mode=padding_mode, align_corners=align_corners)

    assert_like_eager(program, auto, exact=True, deferred=0)


@pytest.mark.parametrize("when", ["never", "always"])
def test_a_small_scatter_that_reads_its_table_copies_none_of_it(when, auto):
    def program():
        x, index = rand(20_000, 64), picks(128)
        for _ in range(5):
            x.index_add_(0, index, x[index] * -0.25)
        return x

    with compiling(when):
        assert_like_eager(program, auto, exact=True)
    assert counter("bytes_inherited") == 0


def test_a_few_picks_from_a_large_permuted_table_are_left_to_aten(auto):
    assert not torchy.is_pending(rand(5000, 16, 16).permute(1, 0, 2)[:, picks(32)])


def test_an_expanded_int32_index_raises_as_in_eager(backend):
    def program():
        index = picks(200, 1).int().expand(200, 64)
        return outcome(lambda: rand(ROWS, 64).scatter_add(0, index, rand(200, 64)))

    assert_like_eager(program, backend, deferred=0)


def test_accumulating_keeps_its_bits_on_an_idle_thread(auto):
    def accumulate():
        return torch.zeros(9, 256).index_put_((picks(512, high=9),), rand(512, 256), True)

    want = accumulate().tolist()
    _C.go_idle()
    got = accumulate()
    assert torchy.is_pending(got) and got.tolist() == want


@pytest.mark.parametrize("op", [torch._embedding_bag, torch._embedding_bag_forward_only])
@pytest.mark.parametrize(("mode", "weighted"), [(0, False), (0, True), (1, False)])
@pytest.mark.parametrize("last_bag", [4995, 4993])
def test_equal_bags_are_a_gather_and_a_sum(op, mode, weighted, last_bag, auto):
    def program():
        offsets = torch.arange(0, 5000, 5)
        offsets[-1] = last_bag
        weights = rand(5000) if weighted else None
        return op(rand(ROWS, 40) * 2, picks(5000), offsets, False, mode, False, weights)

    assert_like_eager(program, auto)
    assert torchy.is_pending(program()[0]) == (last_bag == 4995)


def uneven_offsets():
    """Some bags are empty, the first and the last among them."""
    return torch.cat(
        [picks(2, high=1), picks(2000, high=PICKS).sort().values, torch.tensor([PICKS])]
    )


@pytest.mark.parametrize("op", [torch._embedding_bag, torch._embedding_bag_forward_only])
@pytest.mark.parametrize(("mode", "weighted"), [(0, False), (0, True), (1, False)])
@pytest.mark.parametrize(("dtype", "padding"), [(torch.float64, -1), (torch.float32, 3)])
def test_other_bags_are_a_gather_and_a_scatter(op, mode, weighted, dtype, padding, auto):
    def program():
        table = rand(ROWS, 40).to(dtype)
        table[3] = torch.inf if padding == 3 else -0.0
        weights = rand(PICKS).to(dtype) if weighted else None
        return op(table, picks(), uneven_offsets(), False, mode, False, weights, False, padding)

    assert_like_eager(program, auto, exact=not weighted)
    assert torchy.is_pending(program()[0])


@pytest.mark.parametrize(("place", "offset"), [(0, 1), (-1, PICKS + 1)])
def test_bad_offsets_raise_as_in_eager(place, offset, auto):
    def program():
        offsets = uneven_offsets()
        offsets[place] = offset
        return F.embedding_bag(picks(), rand(ROWS, 40), offsets, padding_idx=3)

    with pytest.raises(RuntimeError, match="offsets"):
        program()


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_the_gradient_of_padded_bags(mode, sparse, backend):
    def program():
        table = rand(ROWS, 40).requires_grad_()
        bags = F.embedding_bag(
            picks(), table, uneven_offsets(), mode=mode, sparse=sparse, padding_idx=3
        )
        (bags * rand(*bags.shape)).sum().backward()
        return table.grad.to_dense()

    assert_like_eager(program, backend)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_the_gradient_of_bags(mode, sparse, backend):
    def program():
        table = rand(ROWS, 40).requires_grad_()
        (
            F.embedding_bag(
                picks(1250, 4), table * 1 if not sparse else table, mode=mode, sparse=sparse
            )
            * 2
        ).sum().backward()
        return table.grad.to_dense()

    assert_like_eager(program, backend)
    with pytest.raises(RuntimeError):
        F.embedding_bag(picks(1250, 4) + 1, rand(ROWS, 40), mode=mode)
