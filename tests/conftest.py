"""Options and fixtures of the whole suite. Nothing here imports torchy until a test asks."""

import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

COMPILER_TESTS = Path(__file__).parent / "compiler"


def pytest_addoption(parser):
    group = parser.getgroup("torchy", "comparisons with eager PyTorch")
    group.addoption("--full", action="store_true", help="every dtype and sample of each table")
    group.addoption("--ops", default="", help="comma-separated patterns, such as 'add,*norm*'")
    group.addoption("--backends", default="auto,replay,jit", help="for the table entries")
    group.addoption("--samples", type=int, help="samples per table entry and dtype")
    group.addoption("--neon", action="store_true", help="run the compiler's kernels under qemu")
    group.addoption("--slice-seed", type=int, default=0, help="chooses another slice")


def pytest_configure(config):
    # A background job inherits SIGINT as ignored, and some tests interrupt themselves.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    cache = tempfile.TemporaryDirectory(prefix="torchy-tests-", ignore_cleanup_errors=True)
    config.add_cleanup(cache.cleanup)
    os.environ["TORCHY_CACHE_DIR"] = cache.name
    os.environ["TORCHY_CHECK_METADATA"] = "1"
    for suffix in ("", "_BACKEND", "_REPORT", "_ROUTINES", "_VERIFY", "_PACKED_MB"):
        os.environ.pop("TORCHY" + suffix, None)


@pytest.fixture(autouse=True)
def _eager_reference_for_the_compiler(request):
    """Compiler tests check kernels against torch, which must not then be Torchy itself."""
    if COMPILER_TESTS in request.path.parents and "torchy._runtime" in sys.modules:
        with sys.modules["torchy"].disabled():
            yield
    else:
        yield


@pytest.fixture(autouse=True)
def _restore_the_thread_count():
    torch = sys.modules.get("torch")
    threads = torch and torch.get_num_threads()
    yield
    if torch and torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


def _use_backend(name):
    from support.runtime import using

    with using(name):
        yield name


@pytest.fixture(params=["auto", "replay", "jit"])
def backend(request):
    """Runs the test under each backend, with nothing pending and the counters at zero."""
    yield from _use_backend(request.param)


@pytest.fixture
def auto():
    yield from _use_backend("auto")


@pytest.fixture
def replay():
    yield from _use_backend("replay")


@pytest.fixture
def every_routine():
    """As on a processor where Torchy's routines and gathers take every call that they can."""
    from torchy import _C

    _C.assume_processor(intel=False, bfloat16=False)
    yield
    _C.assume_host()


@pytest.fixture
def jit():
    yield from _use_backend("jit")
