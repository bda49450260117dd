"""A thread waits for another's kernel only if it needs that value, or would overwrite its input."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import torch
import torch.nn.functional as F
from support.kernels import TIMEOUT, Gate, before_each_launch
from support.runtime import assert_equal, counter, flushes, run_eagerly, start_counting
from support.values import N, rand, whole

import torchy
import torchy.compiler


@pytest.fixture
def gate(jit, monkeypatch):
    return Gate(monkeypatch)


def stored(size, seed=0):
    torchy.flush(x := whole(size, seed=seed))
    return x


def once_opened(gate, work):
    """Runs `work`, which must wait for the kernel at the gate, and returns its result."""
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(work)
        waiting = not wait([job], timeout=0.2).done  # A slow machine only makes this more true.
        gate.open()
    assert waiting
    return job.result()


def test_small_ops_go_on_beside_a_long_job(gate):
    x = stored(N)
    long_job = x * 2 + 1
    with gate.holding(torchy.flush, long_job):
        assert (torch.ones(4) + 1).tolist() == [2] * 4
        assert (x - x).sum().item() == 0
        assert x[:3].sort().values.shape == (3,)
        later = long_job * 3
        assert torchy.is_pending(long_job)
        assert torchy.stats.snapshot().ops_pending == 3
    assert_equal(later, (whole(N) * 2 + 1) * 3, exact=True)


def test_two_threads_serve_one_model_at_once(jit, monkeypatch):
    model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Tanh()).double()
    requests = [rand(4, 16, seed=seed).double() for seed in range(2)]
    want = run_eagerly(lambda: [model(x).detach() for x in requests])
    torchy.flush()
    barrier, met = threading.Barrier(2, timeout=TIMEOUT), []
    before_each_launch(monkeypatch, lambda: met.append(barrier.wait()))

    @torch.inference_mode()
    def serve(x):
        torchy.flush(answer := model(x))
        return answer

    with ThreadPoolExecutor(2) as pool:
        answers = list(pool.map(serve, requests))
    assert sorted(met) == [0, 1]
    assert_equal(answers, want)


def test_ops_go_on_while_another_thread_compiles(jit, monkeypatch):
    x, load_kernel = stored(N), torchy.compiler.load_kernel
    torchy.flush(x + 1)
    compiling, done = threading.Event(), threading.Event()

    def load_slowly(description):
        compiling.set()
        while not done.is_set():  # One that slept would count as stalled.
            pass
        return load_kernel(description)

    monkeypatch.setattr(torchy.compiler, "load_kernel", load_slowly)
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(lambda: (x * 2).abs().neg().tolist())
        try:
            assert compiling.wait(TIMEOUT)
            launches = counter("kernel_launches")
            torchy.flush(x + 2)
            assert counter("kernel_launches") == launches + 1
            assert not job.done()
        finally:
            done.set()
    assert job.result() == [-abs(2 * element) for element in x.tolist()]


def test_a_value_in_flight_is_waited_for_and_computed_once(gate):
    x = stored(N)
    start_counting()
    y = x.mul_(2).add_(1)
    with gate.holding(torchy.flush, y):
        seen = once_opened(gate, y.tolist)
    assert counter("kernel_launches") == 1
    assert seen == (whole(N) * 2 + 1).tolist()


def test_a_result_left_virtual_is_not_waited_for(gate):
    x = stored(1024)
    table = x[:, None] - x
    with gate.holding(torchy.flush, largest := table.amax(1)):
        assert table[3, 5].item() == x[3].item() - x[5].item()
    assert_equal(largest, x - x.min(), exact=True)


@pytest.mark.parametrize("write", [torch.Tensor.uniform_, lambda x: x.numpy().fill(7)])
def test_a_write_at_once_waits_for_readers_in_flight(write, gate):
    x = stored(N)
    with gate.holding(torchy.flush, y := x * 2):
        once_opened(gate, lambda: write(x))
    assert_equal(y, whole(N) * 2, exact=True)


@pytest.mark.parametrize("write", [torch.Tensor.sin_, torch.Tensor.uniform_, torch.Tensor.zero_])
def test_a_write_waits_for_readers_that_another_threads_tripwire_is_running(write, gate):
    x = stored(N)
    y = x * 2
    with gate.holding(x.untyped_storage().data_ptr):
        once_opened(gate, lambda: write(x))
    assert_equal(y, whole(N) * 2, exact=True)


def test_batch_norm_waits_for_the_readers_of_its_running_statistics(gate):
    images, (mean, variance, other) = stored(N).view(1, 1, N), stored(3).view(3, 1)
    y = mean * 2
    with gate.holding(other.uniform_):
        once_opened(gate, lambda: F.batch_norm(images, mean, variance, training=True))
    assert_equal(y, whole(3)[:1] * 2, exact=True)


def test_a_deferred_write_leaves_readers_in_flight_their_version(gate):
    x = stored(N)
    with gate.holding(torchy.flush, y := x * 2):
        torchy.flush(x.add_(5))
    assert_equal((x, y), (whole(N) + 5, whole(N) * 2), exact=True)


def test_bytes_that_may_not_move_are_replaced_after_their_readers(gate):
    x = stored(N)
    address = x.data_ptr()
    with gate.holding(torchy.flush, y := x * 2):
        once_opened(gate, lambda: torchy.flush(x.add_(5)))
    assert x.data_ptr() == address
    assert_equal((x, y), (whole(N) + 5, whole(N) * 2), exact=True)


def test_a_newer_version_overtakes_one_in_flight(gate):
    x, source = stored(N), stored(N, seed=1)
    y = x.copy_(source * 2).flip(0)[:5].sum()
    with gate.holding(lambda: x.sum().item()) as job:
        torchy.flush(x.fill_(3))
    assert job.result() == (source * 2).sum().item()
    assert_equal((x, y), (torch.full((N,), 3.0), (source[-5:] * 2).sum()), exact=True)


def test_tensors_die_while_their_step_is_in_flight(gate):
    tensors = {"x": stored(N)}
    tensors["y"], kept = tensors["x"] * 2, tensors["x"] + 1
    with gate.holding(torchy.flush):
        tensors.clear()
        others = [torch.full((N,), 9.0).tolist() for _ in range(4)]
    assert others == [[9.0] * N] * 4
    assert_equal(kept, whole(N) + 1, exact=True)
    assert counter("ops_pending") == 0


def test_a_thread_does_not_run_anothers_ops_to_keep_within_the_limits(backend):
    @torchy.strict()  # Or the thread might step aside.
    def count_to(steps):
        x = torch.zeros(4)
        for _ in range(steps):
            x = x + 1
        return x

    with ThreadPoolExecutor(1) as pool:
        theirs = pool.submit(count_to, 4000).result()
        mine = count_to(5000)
        assert flushes() == {"limit": 1}
        assert torchy.is_pending(theirs)
    assert (theirs[0].item(), mine[0].item()) == (4000, 5000)


def test_threads_that_have_ended_leave_no_more_than_one_threads_worth(backend):
    x = torch.zeros(4)
    for _ in range(100):
        thread = threading.Thread(target=lambda: [x.add_(1) for _ in range(400)])
        thread.start()
        thread.join()
    assert counter("ops_pending") < 20_000  # The next may start before the last has quite gone.
    assert x.tolist() == [40_000] * 4


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_waits_for_steps_in_flight(gate):
    def child_agrees():
        if (pid := os.fork()) == 0:
            os._exit(int(y.tolist() != want))
        return os.waitpid(pid, 0)[1] == 0

    want = (whole(N) * 2 + 1).tolist()
    y = stored(N).mul_(2).add_(1).neg().neg()
    with gate.holding(torchy.flush, y):
        assert once_opened(gate, child_agrees)
