"""A write to a row never copies the rest of its buffer."""

import pytest
import torch
from support.runtime import assert_equal, assert_like_eager, counter, run_eagerly, start_counting
from support.values import rand, whole

import torchy

ROWS, COLUMNS = 40, 1000


def double_and_sum(x, i):
    x[i] = x[i] * 2
    return x[i].sum()


def sum_then_overwrite(x, i):
    total = (x * 2).sum()
    x[i] = 1
    return total


def update_twice(x, i):
    x[i] *= 2
    between = x[i].amax()
    x[i] += 1
    return between


def mirror(x, i):
    x[i] = x[i].flip(0)
    return x[i, 0].clone()


def add_the_row_before(x, i):
    x[i] = x[i - 1] + x[i] / 2
    return x[i - 1, :3].sum()


def shift_a_block(x, i):
    x[1:11] = x[:10] + 1
    return x[i, 0].clone()


def write_a_column(x, i):
    x[:, i] = x[:, i + 1] - x[:, i]
    return x[0].amax()


def keep_a_whole_result(x, i):
    doubled = x * 2
    x[i, :8] = doubled[i - 1, :8]
    return doubled


def write_two_buffers(x, i):
    other = x.clone()
    shared = x[i].abs()
    other[i], x[i] = shared + 1, shared - 1
    return other[i].sum()


STEPS = [
    double_and_sum,
    sum_then_overwrite,
    update_twice,
    mirror,
    add_the_row_before,
    shift_a_block,
    write_a_column,
    keep_a_whole_result,
    write_two_buffers,
]


@pytest.mark.parametrize("read", ["results first", "buffer first", "at each step"])
@pytest.mark.parametrize("step", STEPS, ids=lambda step: step.__name__)
def test_row_updates_copy_nothing(step, read, backend):
    def program():
        x = whole(ROWS, COLUMNS).clone()
        start_counting()
        results = []
        for i in range(12):
            results.append(step(x, i))
            if read == "at each step":
                torchy.flush(x)
        torchy.flush(x if read == "buffer first" else results[-1])
        torchy.flush()
        return x, results

    want = run_eagerly(program)
    got = program()
    assert counter("bytes_inherited") == 0
    assert_equal(got, want, exact=True)


def test_two_buffers_that_feed_each_other_copy_nothing(backend):
    steps, side = 150, 32

    def program():
        wide, tall = whole(side, steps * side).clone(), whole(steps * side, side).clone()
        start_counting()
        for i in range(steps):
            tile = slice(i * side, (i + 1) * side)
            tall[tile] = wide[:, tile] * 2
            wide[:, tile] = tall[tile].roll(1, 0)
        torchy.flush()
        return wide, tall

    want = run_eagerly(program)
    got = program()
    assert counter("bytes_inherited") == 0
    assert_equal(got, want, exact=True)


def test_a_reader_much_larger_than_the_buffer_stays_pending_on_a_copy(backend):
    x = whole(10_000).clone()
    torchy.flush()
    table = x[:, None] - x
    x[:4] = 9
    torchy.flush(x)
    assert torchy.is_pending(table)
    assert counter("bytes_inherited") == 4 * (10_000 - 4)
    assert torch.equal(x[4:], whole(10_000)[4:])


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("width", [100, 300])
def test_threads_share_the_copying_of_what_a_stencil_leaves(width, threads, jit):
    def program():
        torch.set_num_threads(threads)
        u = rand(23, 41, width)
        torchy.flush(u)
        u[1:-1, 2:, 3:-1] += u[2:, :-2, 4:] - u[:-2, 1:-1, :-4]
        return u

    assert_like_eager(program, jit, exact=True)
    assert counter("bytes_inherited") > 0
