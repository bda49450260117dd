"""Random programs give eager's results, and the judge of that can tell when they do not."""

import math
import random

import numpy as np
import pytest
import torch
from generator.generate import generate
from generator.histories import explain_drift, find_drift
from generator.judge import Float64, explain, find_fault
from generator.program import Reading
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.runtime import counter, make_room_for_kernels, using

import torchy

pytestmark = pytest.mark.filterwarnings("ignore")

SMALL_PROGRAMS = {"auto": 2500, "replay": 2500, "jit": 500}
LARGE_PROGRAMS = 120
REPEATED_PROGRAMS = 60


def check(source, backend, large_share):
    torchy.enable()  # No program repeats, so the thread would soon step aside.
    make_room_for_kernels()
    program, expected = generate(source, large_share)
    if fault := find_fault(program, expected, backend):
        pytest.fail(explain(program, fault, backend), pytrace=False)


def seeds(config, count):
    count *= 20 if config.getoption("full") else 1
    first = config.getoption("slice_seed") * count
    return range(first, first + count)


@settings(
    max_examples=100,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(source=st.randoms(use_true_random=False))
def test_programs_chosen_by_hypothesis(backend, source):
    check(source, backend, large_share=0.02)


def test_small_programs(backend, pytestconfig):
    programs = seeds(pytestconfig, SMALL_PROGRAMS[backend])
    for seed in programs:
        check(random.Random(seed), backend, large_share=0)
    assert counter("ops_deferred") > len(programs)
    assert backend != "jit" or counter("ops_fused") > len(programs)


def test_large_programs(backend, pytestconfig):
    for seed in seeds(pytestconfig, LARGE_PROGRAMS):
        check(random.Random(seed), backend, large_share=1)
    assert (counter("ops_fused") > 0) == (backend != "replay")


def test_the_judge_notices_one_element_off_by_a_hundredth(replay):
    """The error is planted in a replayed run, which the judge treats as it would one of jit."""
    planted = noticed = 0
    for seed in range(150):
        program, expected = generate(random.Random(seed), 0)
        outcomes = program.run()
        reading = outcomes[-1]
        if not isinstance(reading, Reading) or reading.values.dtype != np.float32:
            continue
        if reading.values.size and math.isfinite(reading.values.flat[0]):
            reading.values.flat[0] += 0.01 * max(1, abs(reading.values.flat[0]))
            planted += 1
            noticed += find_fault(program, expected, "jit", outcomes) is not None
    assert planted > 50
    assert noticed > 0.8 * planted


def test_the_judges_long_softmax_gradients_are_accurate():
    """Eager's are not, in float64, so a more accurate kernel would look wrong beside them."""
    with torchy.disabled(), Float64():
        x = torch.zeros(70_001, dtype=torch.float64, requires_grad=True)
        for softmax in (torch.softmax, torch.log_softmax):
            (gradient,) = torch.autograd.grad(softmax(x, 0), x, torch.full_like(x, 0.1))
            scale = 0.1 / len(x) if softmax is torch.softmax else 0.1
            assert gradient.abs().max() < 1e-14 * scale


def test_the_judges_gradient_of_a_repeated_index_is_accurate():
    with torchy.disabled(), Float64():
        x = torch.zeros(3, requires_grad=True)
        picked = x[torch.zeros(2**17, 1, dtype=torch.long)]
        (gradient,) = torch.autograd.grad(picked, x, torch.full_like(picked, 0.1))
    assert gradient.tolist() == [2**17 * float(np.float32(0.1)), 0, 0]


@pytest.mark.parametrize(("name", "large_share"), [("auto", 1), ("jit", 0.2)])
def test_bits_do_not_depend_on_history(name, large_share, pytestconfig):
    with using(name):
        for seed in seeds(pytestconfig, REPEATED_PROGRAMS):
            torchy.enable()
            make_room_for_kernels()
            program, _ = generate(random.Random(seed), large_share)
            if fault := find_drift(program):
                pytest.fail(explain_drift(program, fault, name), pytrace=False)
        assert counter("ops_fused") > 0
