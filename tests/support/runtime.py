"""Switching the runtime, and comparing a program's lazy run with its eager one."""

import itertools
import sys
from contextlib import contextmanager

import pytest
import torch

import torchy
from support.observe import difference, observe
from torchy import _C, _runtime

BACKENDS = ("auto", "replay", "jit")
DEFAULT_PACKED_MB = 4096

needs_routines = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"),
    reason="the library routines are off on this CPU",
)


def make_room_for_kernels():
    """Unloads every kernel as the process nears its limit, past which jit would only replay."""
    loader = sys.modules.get("torchy.compiler.loader")
    if loader and len(loader._addresses) > loader.MOST_KERNELS * 3 // 4:
        _runtime.configure()
        engine = loader.machine._engine()
        loader._addresses.clear()
        loader.machine._engine.cache_clear()
        engine._owned = False
        engine.close()


@contextmanager
def using(backend, **settings):
    """Starts with nothing pending and the counters at zero; restores the defaults afterwards."""
    torchy.enable()
    make_room_for_kernels()
    _runtime.configure(backend=backend, **settings)
    torchy.stats.reset()
    try:
        yield
    finally:
        torchy.enable()
        _runtime.configure(
            backend="auto",
            routines=True,
            verify=False,
            check_metadata=True,
            packed_mb=DEFAULT_PACKED_MB,
        )


@contextmanager
def compiling(when):
    """Overrides the cost model with "never" or "always", which changes no result."""
    _C.override_compiling(when)
    try:
        yield
    finally:
        _C.override_compiling("when it pays")


@contextmanager
def eager_process():
    """Eager on every thread, unlike torchy.disabled()."""
    torchy.disable()
    try:
        yield
    finally:
        torchy.enable()


def counter(name):
    return (_C.counters() | _C.internal_counters())[name]


def flushes():
    return torchy.stats.snapshot().flushes


def left_to_aten():
    """The ops that ran at once or were replayed, without their namespace."""
    return {name.removeprefix("aten::") for name in counter("unfused_ops")}


def start_counting():
    """Computes what set-up left pending, so that the counters show only what follows."""
    torchy.flush()
    torchy.stats.reset()


def run_eagerly(program):
    with eager_process():
        torch.default_generator.manual_seed(0)
        return observe(program())


def assert_equal(got, want, *, exact=False, tolerance=None):
    fault = difference(observe(want), observe(got), exact=exact, tolerance=tolerance)
    assert fault is None, fault


def assert_like_eager(program, backend, *, exact=False, tolerance=None, deferred=1):
    """Checks that program() returns what eager does, having deferred at least so many ops.

    Returns the counters as they stood when the program returned, before its results were read.
    """
    want = run_eagerly(program)
    torch.default_generator.manual_seed(0)
    start_counting()
    result = program()
    counters = _C.counters()
    assert_equal(result, want, exact=exact or backend == "replay", tolerance=tolerance)
    assert counters["ops_deferred"] >= deferred
    return counters


def most_bytes_allocated(work):
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    sizes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return max(itertools.accumulate(sizes, initial=0))
