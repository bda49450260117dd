"""Cases that change their process observe under each backend what they do without Torchy."""

import functools
import pickle
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import catalogue
import pytest
from support.memory import is_sanitized
from support.observe import difference
from support.processes import environment

CASES = catalogue.find_cases("isolated")
SERVER = Path(__file__).with_name("fork_server.py")
BACKENDS = ("auto", "replay", "jit")
# Each compiles C++ for most of a minute.
FULL_ONLY = {"exporters.compile_with_inductor", "exporters.compile_with_inductor_calling_from_cpp"}
UNSANITIZED_ONLY = {
    # AddressSanitizer has an address space, and a stack, of its own making.
    "process.new_code_beside_gigabytes_of_tensors",
    # A thread that is still exiting at the fork can leave that sanitizer's allocator locked.
    "process.work_of_another_thread_is_pending_at_a_fork",
}


@pytest.fixture(scope="session")
def run_case(tmp_path_factory):
    result = tmp_path_factory.mktemp("isolated") / "observation"
    with ExitStack() as servers:

        @functools.cache
        def server_for(backend):
            command = [sys.executable, SERVER, backend, result]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            return servers.enter_context(
                subprocess.Popen(command, env=environment(), text=True, **pipes)
            )

        def run(backend, name):
            server = server_for(backend)
            print(name, file=server.stdin, flush=True)
            assert server.stdout.readline() == "0\n", f"it failed under {backend}"
            return pickle.loads(result.read_bytes())

        yield run


@pytest.mark.parametrize("name", CASES)
def test_same_as_eager(name, run_case, pytestconfig):
    if name in FULL_ONLY and not pytestconfig.getoption("full"):
        pytest.skip("only under --full")
    if name in UNSANITIZED_ONLY and is_sanitized():
        pytest.skip("not under AddressSanitizer")
    want = run_case("eager", name)
    for backend in BACKENDS:
        fault = difference(want, run_case(backend, name), exact=backend == "replay")
        assert fault is None, f"{backend}: {fault}"
