import threading

import pytest
import torch
from support.runtime import flushes, start_counting

import torchy

pytestmark = pytest.mark.usefixtures("backend")

CAUSES = {
    "item": ("read", lambda x, y: y[0].item()),
    "bool": ("read", lambda x, y: bool(y[0])),
    "tolist": ("read", lambda x, y: y.tolist()),
    "print": ("read", lambda x, y: repr(y)),
    "nonzero": ("op", lambda x, y: y.nonzero()),
    "random fill of an input": ("write", lambda x, y: x.normal_()),
    "numpy": ("shared", lambda x, y: y.numpy()),
    "requires_grad": ("autograd", lambda x, y: y.requires_grad_()),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_a_flush_raises_at_its_line_and_loses_nothing(cause):
    reason, trigger = CAUSES[cause]
    x = torch.tensor([1.0, 2.0, 3.0])
    start_counting()
    with torchy.strict():
        y = x * 2 + 1
        with pytest.raises(torchy.FlushError, match=rf"\b{reason}\b") as caught:
            trigger(x, y)
    ours = [entry for entry in caught.traceback if str(entry.path) == __file__]
    assert ours[-1].frame.code.raw is trigger.__code__
    assert torchy.is_pending(y) and flushes() == {}
    assert (x.tolist(), y.tolist()) == ([1, 2, 3], [3, 5, 7])
    trigger(x, y)


def test_explicit_flushes_and_reads_of_computed_tensors_pass():
    x = torch.tensor([1.0, 2.0])
    with torchy.strict():
        y = x + 1
        torchy.flush(y)
        assert y.tolist() == [2, 3]


def test_a_flush_that_keeps_the_trace_within_its_limits_passes():
    x = torch.zeros(4)
    start_counting()
    with torchy.strict():
        for _ in range(30000):
            x = x + 1
    assert set(flushes()) <= {"limit"}
    assert torchy.stats.snapshot().ops_pending < 30000
    assert x.tolist() == [30000] * 4


def test_regions_nest_and_end_with_an_exception():
    y = torch.randn(3) + 1
    with pytest.raises(torchy.FlushError), torchy.strict():
        with torchy.strict():
            pass
        y.tolist()
    assert len(y.tolist()) == 3


def test_other_threads_are_not_strict():
    x, seen = torch.tensor([1.0]), []
    with torchy.strict():
        thread = threading.Thread(target=lambda: seen.append((x + 1).item()))
        thread.start()
        thread.join()
    assert seen == [2]
