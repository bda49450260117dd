"""Loops that never read, and streams of new shapes, run in bounded memory."""

import json

import pytest
import torch
from support.processes import run_source
from support.runtime import counter, flushes
from support.values import rand

import torchy


def growth_in_megabytes(step, size, warm_steps, steps):
    """How far the peak resident size rises after the warm-up, and the final value of x."""
    process = run_source(
        f"""
        import json, torch, torchy
        from support.memory import peak_megabytes

        def run(x, steps):
            for index in range(steps):
                {step}
            return x, peak_megabytes()

        torchy._C.override_compiling("always")
        x, _ = run(torch.zeros({size}), {warm_steps})
        x[0].item()
        x, warm = run(x, {warm_steps})
        x, final = run(x, {steps})
        print(json.dumps([final - warm, x[0].item()]))
        """,
        TORCHY_CHECK_METADATA="0",
        ASAN_OPTIONS="quarantine_size_mb=1:detect_leaks=0",
    )
    return json.loads(process.stdout)


def test_a_million_unread_ops(pytestconfig):
    steps = 5_000_000 if pytestconfig.getoption("full") else 500_000
    growth, value = growth_in_megabytes("x = x.add_(2) - 1", 8, 20_000, steps)
    assert value == steps + 40_000
    assert growth < 20


def test_unread_ops_on_large_tensors(pytestconfig):
    steps = 500_000 if pytestconfig.getoption("full") else 5_000
    growth, value = growth_in_megabytes("x = x.add_(2) - 1", 300_000, 2_000, steps)
    assert value == steps + 4_000
    assert growth < 20


def test_an_unread_sum_does_not_keep_its_inputs():
    """Eager frees each 4 MB batch at once; a trace that held them all would need 1.2 GB."""
    growth, value = growth_in_megabytes("x += torch.rand(1_000_000).ceil()", 1_000_000, 1, 300)
    assert value == 302
    assert growth < 150


def test_the_trace_is_cut_by_its_limit(backend):
    x = torch.zeros(4)
    with torchy.strict():  # Or the thread might step aside.
        for _ in range(30_000):
            x = x + 1
    assert counter("ops_pending") < 15_000
    assert set(flushes()) == {"limit"}
    assert x.tolist() == [30_000] * 4


def test_a_long_dead_chain_is_freed_without_recursion(backend):
    x = torch.zeros(4)
    for _ in range(30_000):
        x = x[:].add_(1) * 1
    del x
    torchy.flush()
    assert counter("ops_pending") == 0


@pytest.mark.parametrize("vary", ["shapes", "scalars"])
def test_ever_new_arguments_grow_no_cache_without_bound(vary, auto):
    base = rand(256, 256)

    @torchy.strict()  # Or the thread might step aside.
    def largest_cache(steps):
        largest = 0
        for step in steps:
            if vary == "shapes":
                y = base[: step % 256 + 1, : step // 256 + 1] * 2 + 1
            else:
                y = base[0].clamp(max=step / 7) * (step + 0.5)
            torchy.flush(y)
            if step % 500 == 0:
                largest = max(largest, *counter("cache_sizes").values())
        return largest

    first_half = largest_cache(range(25_000))
    assert largest_cache(range(25_000, 50_000)) <= 1.2 * first_half + 16
    assert counter("kernels_compiled") <= 16


def test_changing_sizes_reuse_the_pools_buffers():
    process = run_source(
        """
        import random, torch, torchy

        def addresses(count):
            sizes = [random.randrange(1 << 19, 1 << 23) for _ in range(count)]
            return [torch.empty(size).data_ptr() for size in sizes]

        random.seed(0)
        addresses(200)
        print(len(set(addresses(200))))
        """
    )
    assert int(process.stdout) <= 20


def test_kept_tensors_do_not_each_hold_a_larger_buffer():
    process = run_source(
        """
        import torch, torchy
        from support.memory import address_space_megabytes

        before, kept = address_space_megabytes(), []
        with torchy.disabled():
            for _ in range(20):
                [torch.empty(32 << 18) for _ in range(4)]
                kept += [torch.empty(18 << 18) for _ in range(4)]
        print(address_space_megabytes() - before)
        """
    )
    assert 18 <= int(process.stdout) / (20 * 4) < 25


def test_the_buffer_pool_keeps_to_its_cap():
    process = run_source(
        """
        import torch, torchy

        largest = 0
        for size in range(300_000, 3_000_000, 100_000):
            torchy.flush(torch.ones(size) * 2 + 1)
            largest = max(largest, torchy._C.counters()["pool_bytes"])
        print(largest)
        """,
        TORCHY_POOL_MB="16",
        TORCHY_BACKEND="jit",
    )
    assert 0 < int(process.stdout) <= 16 << 20


def test_a_buffer_too_large_to_keep_is_whole():
    """Its huge pages are touched as they are taken."""
    process = run_source(
        """
        import torch, torchy

        for size in (1 << 19, (9 << 19) + 1):
            print(torch.arange(size, dtype=torch.int32).add(1).numpy().sum() / size / (size + 1))
        """,
        TORCHY_POOL_MB="1",
    )
    assert process.stdout.split() == ["0.5", "0.5"]
