"""What optimizers do with a sparse embedding's gradient gives eager's results."""

import pytest
import torch
from support.runtime import assert_like_eager, counter

import torchy

ROWS, PICKS = 3000, 2500


def gradient(*row, dtype=torch.float32):
    """Its values are whole numbers, so that the order of a sum does not matter."""
    picks = torch.randint(ROWS, (1, PICKS)) ** 2 // ROWS
    values = torch.randint(-99, 99, (PICKS, *row)).to(dtype) * 2
    return torch.sparse_coo_tensor(picks, values, (ROWS, *row), check_invariants=False)


def parts(sparse):
    return sparse._indices(), sparse._values(), sparse.is_coalesced(), sparse.shape


def times_fired():
    return counter("rewrites").get("sparse_rows", 0)


@pytest.mark.parametrize("row", [(32,), (37,), (3, 5)], ids=str)
def test_rows_are_merged_picked_and_added(row, auto):
    def program():
        table, grad = torch.randint(99, (ROWS, *row)).float(), gradient(*row)
        before, merged = table * 2, grad.coalesce()
        table.add_(grad, alpha=-0.5).add_(merged)
        picked = [parts(table.sparse_mask(mask)) for mask in (grad, merged)]
        return before, table, table._version, parts(merged), picked

    assert_like_eager(program, auto, exact=True)
    assert times_fired() == 5


@pytest.mark.parametrize(
    "program",
    [
        lambda: torch.ones(ROWS, 32).double().add_(gradient(32)),
        lambda: torch.ones(32, ROWS).t().add_(gradient(32, dtype=torch.float16)),
        lambda: torch.ones(ROWS, 32).add_(gradient(32), alpha=2.0**100),
        lambda: parts(gradient(32).add_(gradient(32))),
        lambda: parts(gradient(32, dtype=torch.float64).coalesce()),
        lambda: parts(torch.ones(32, ROWS).t().sparse_mask(gradient(32))),
    ],
    ids=["wider table", "half rows", "huge factor", "sparse table", "float64", "strided table"],
)
def test_other_calls_stay_with_aten(program, auto):
    assert_like_eager(program, auto, exact=True, deferred=0)
    assert times_fired() == 0


def test_a_table_of_another_size_raises(auto):
    with pytest.raises(RuntimeError, match="same size"):
        torch.ones(ROWS - 1, 32).add_(gradient(32))


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adagrad])
def test_an_embedding_trains_as_in_eager(optimizer, backend):
    def program():
        table = torch.nn.Embedding(ROWS, 24, sparse=True)
        step = optimizer(table.parameters(), lr=0.1)
        for _ in range(3):
            step.zero_grad()
            table(torch.randint(ROWS, (PICKS,))).square().sum().backward()
            step.step()
        return table.weight.detach()

    with torch.sparse.check_sparse_tensor_invariants(False):
        assert_like_eager(program, backend)
    assert (times_fired() > 0) == (backend != "replay")


def test_bits_do_not_depend_on_the_threads(auto):
    grad = gradient(32) * 0.1234
    tables = []
    for count in (1, 2, 7):
        torch.set_num_threads(count)
        tables.append(torch.ones(ROWS, 32).add_(grad, alpha=0.3).add_(grad.coalesce()))
        torchy.flush()
    assert times_fired() == 9
    assert all(torch.equal(table, tables[0]) for table in tables)
