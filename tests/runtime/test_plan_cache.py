"""A cone that comes back is launched from its plan, and only a cone that is truly the same."""

import random

import pytest
import torch.nn.functional as F
from support.kernels import Gate
from support.runtime import (
    assert_equal,
    compiling,
    counter,
    needs_routines,
    run_eagerly,
    start_counting,
)
from support.values import whole

import torchy

RUNS_TO_PLAN = 2  # The first is only counted, and the second is noted.


def inputs(seed=0):
    return [whole(6, 6, seed=seed + offset).clone() for offset in range(2)]


def formula(x, y, scale=2):
    return [((x * y).t() + x) * scale]


def repeats_in(program, *arguments):
    """Checks the program against eager, and returns how many plans its flush repeated."""
    want = run_eagerly(lambda: program(*inputs(7), *arguments))
    x, y = inputs(7)
    start_counting()
    got = program(x, y, *arguments)
    torchy.flush(got[0])
    repeated = counter("plans_repeated")
    assert_equal(got, want, exact=True)
    return repeated


def test_the_third_run_repeats_the_plan_of_the_second(jit):
    assert [repeats_in(formula) for _ in range(4)] == [0, 0, 1, 1]


def test_a_plan_takes_new_numbers(jit):
    assert [repeats_in(formula, scale) for scale in (2, 3, 5, 7)] == [0, 0, 1, 1]


def test_a_chain_that_is_cut_into_several_kernels_has_one_plan(jit):
    def long_chain(x, y):
        for _ in range(200):
            x = (x + y).neg().t()
        return [x]

    assert [repeats_in(long_chain) for _ in range(4)] == [0, 0, 1, 1]
    assert counter("kernel_launches") > 1


def sweep(field, scale):
    change = (field[2:] + field[:-2]) * scale
    field[1:-1] += change
    return change.abs().max()


def test_a_plan_covers_the_siblings_that_join_its_kernels(jit):
    def program():
        field = whole(300, 300).clone()
        torchy.flush()
        return [sweep(field, scale).item() for scale in (1, -2, 3, -1, 2)], field

    want = run_eagerly(program)
    start_counting()
    got = program()
    assert counter("plans_repeated") == 3
    assert not torchy.is_pending(got[1])
    assert_equal(got, want, exact=True)


def test_a_plan_leaves_pending_the_readers_that_did_not_join(jit):
    def program():
        x = whole(300, 300).clone()
        torchy.flush()
        doubled = x * 2
        return doubled, doubled[::2] + doubled[1::2]

    want = run_eagerly(program)
    repeats = []
    for _ in range(4):
        got = program()
        torchy.stats.reset()
        torchy.flush(got[0])
        repeats.append(counter("plans_repeated"))
        assert torchy.is_pending(got[1])
        assert_equal(got, want, exact=True)
    assert repeats == [0, 0, 1, 1]


def scheduled_by_step(step, times=6):
    """Checks step(number) against eager, and returns how many groups each call scheduled."""
    counts = []
    for number in range(times):
        want = run_eagerly(lambda number=number: step(number))
        start_counting()
        got = step(number)
        torchy.flush(*got)
        counts.append(counter("groups_scheduled"))
        assert_equal(got, want, exact=True)
    return counts


def stored(*sizes, seed=0):
    tensor = whole(*sizes, seed=seed).clone()
    torchy.flush(tensor)
    return tensor


def sibling_with_a_history(number):
    x, y = stored(300, 300), stored(300, 300, seed=number + 1)
    shared = x * y
    other = shared + y.abs().neg()
    return [(shared - 1).amax(1).sort().values, other]


def slices_read(number):
    table = stored(9, 50)
    return [table[number] * table[number + 1] + table[number + 2].amax()]


def slices_repacked(number):
    return [stored(500, 64) * stored(64, 9, seed=1)[:, number] + 1]


def slices_written(number):
    table = stored(9, 5000)
    table[number + 1] = table[number] * 2 + 1
    table[number + 1, :7] -= 1
    return [table]


def slices_gathered(number):
    index = stored(9, 40, seed=1).abs().clamp(0, 3).long()
    return [stored(9, 50)[number].gather(0, index[8 - number]) * 2]


@pytest.mark.parametrize(
    "step", [sibling_with_a_history, slices_read, slices_repacked, slices_written, slices_gathered]
)
def test_a_step_that_repeats_is_not_scheduled_again(step, jit):
    counts = scheduled_by_step(step)
    assert counts[0] > 0
    assert counts[RUNS_TO_PLAN + 1 :] == [0, 0, 0]  # A library op runs at once the first time.


@needs_routines
def test_an_epilogue_branches_to_what_follows_its_product(jit):
    def layer(number):
        hidden = F.linear(stored(128, 128), stored(128, 128, seed=number)) * 2 + 1
        return [(hidden.abs() if number % 2 else hidden.neg()) - 3]

    counts = scheduled_by_step(layer, times=10)
    assert counts[0] > 0
    assert counts[-4:] == [0, 0, 0, 0]
    assert counter("rewrites")["epilogue"] == 1


def test_a_plan_replays_a_group_until_its_kernel_has_come(auto):
    assert scheduled_by_step(slices_read)[RUNS_TO_PLAN:] == [0, 0, 0, 0]
    assert counter("kernel_launches") == 0
    with compiling("always"):
        assert scheduled_by_step(slices_read)[RUNS_TO_PLAN:] == [0, 0, 0, 0]
    assert counter("kernel_launches") > 0


@pytest.mark.parametrize("seed", range(4))
def test_slices_that_move_apart_and_overlap(seed, jit):
    def program():
        draw = random.Random(seed).randrange
        x, y = stored(12000), stored(12000, seed=1)
        totals = []
        for _ in range(60):
            at = draw(2000)
            a, b, c = (slice(at + gap, at + gap + 900) for gap in (0, draw(2) * 900, draw(3)))
            x[a] = x[b].where(x[b] > y[c], y[c]) - x[c].sign()
            y[c] += x[b].sign()
            totals.append((x[b] - y[a]).amax().item())
        return totals, x, y

    want = run_eagerly(program)
    start_counting()
    assert_equal(program(), want, exact=True)
    assert counter("plans_repeated") > 30


def with_a_name(x, y):
    product = x * y
    return [(product.t() + x) * 2, product]


def with_another_reader(x, y):
    product = x * y
    return [(product.t() + x) * 2, product - 1]


@pytest.mark.parametrize(
    "other",
    [
        lambda x, y: formula(x, x),
        lambda x, y: formula(x.t(), y),
        lambda x, y: formula(x[:3, :3], y[:3, :3]),
        lambda x, y: formula(x[:1].expand(6, 6), y),
        lambda x, y: [((x * y).t() - x) * 2],
        lambda x, y: [((x * y).t() + y) * 2],
        with_a_name,
        with_another_reader,
    ],
)
def test_a_different_cone_gets_a_plan_of_its_own(other, jit):
    for _ in range(RUNS_TO_PLAN):
        repeats_in(formula)
    assert [repeats_in(other) for _ in range(3)] == [0, 0, 1]
    assert repeats_in(formula) == 1


def test_a_cone_that_was_replayed_has_no_plan(replay):
    assert [repeats_in(formula) for _ in range(4)] == [0, 0, 0, 0]


def test_a_plan_does_not_overwrite_an_input_that_has_gained_a_reader(jit):
    def run(with_reader):
        x = inputs()[0]
        torchy.flush()
        results = [x * 2 + 1, x - 1 if with_reader else None]
        del x
        torchy.stats.reset()
        torchy.flush(results[0])
        return results[1], counter("plans_repeated")

    for _ in range(RUNS_TO_PLAN):
        run(with_reader=False)
    other, repeated = run(with_reader=True)
    assert repeated == 1
    assert_equal(other, inputs()[0] - 1, exact=True)


@pytest.mark.parametrize("meanwhile", ["computes", "drops"])
def test_another_thread_changes_the_cone_between_two_steps(meanwhile, jit, monkeypatch):
    def two_kernels():
        x, y = inputs()
        torchy.flush()
        return {"first": y.flatten()[:5] * 3, "second": x.abs() - 1}

    gate = Gate(monkeypatch)
    want = dict(run_eagerly(two_kernels))
    for _ in range(RUNS_TO_PLAN):
        results = two_kernels()
        torchy.flush()
    results = two_kernels()
    torchy.stats.reset()
    with gate.holding(torchy.flush):
        assert counter("plans_repeated") == 1
        if meanwhile == "computes":
            torchy.flush(results["first"])
        else:
            del results["first"]
    assert counter("kernel_launches") == len(results)
    assert_equal(list(results.values()), [want[name] for name in results], exact=True)
