"""An op's code stands alone on every target, and gives the same bits at every vector width."""

import re

import pytest
import torch
from launcher import require_target
from pointwise_kernels import assert_all, describe_call, run, same_bits
from pointwise_samples import CATEGORIES, accepted_calls, operand, supported_dtypes

from torchy.compiler import kernel_assembly, targets
from torchy.compiler.ops import POINTWISE

_CALLEE = re.compile(r"^\s+(?:callq?|jmp|bl|b)\s+(\S+)", re.MULTILINE)


def foreign_calls(text, target):
    callees = _CALLEE.findall(kernel_assembly(text, target))
    return [callee for callee in callees if not callee.startswith((".L", "torchy."))]


@pytest.fixture(params=POINTWISE)
def cases(request):
    """(name, call, dtype, compute): one for each op, or with --full, several for each dtype."""
    name = request.param
    dtypes = supported_dtypes(name)
    full = request.config.getoption("--full")
    if not full:
        turn = list(POINTWISE).index(name) + request.config.getoption("--slice-seed")
        dtypes = [dtypes[turn % len(dtypes)]]
    return [
        (name, call, want.dtype, compute)
        for dtype in dtypes
        for call, want, compute in accepted_calls(name, dtype, most=20)[0 if full else -1 :]
    ]


def test_no_library_calls(cases):
    """Every target is compiled on every host, since LLVM aborts on what it cannot lower."""
    for one_lane in (False, True):
        for text in {describe_call(*case, one_lane=one_lane)[0] for case in cases}:
            for target in ("avx2", "avx512", "neon"):
                assert foreign_calls(text, target) == []


@pytest.mark.parametrize("target", ["neon", "avx2", "avx512"])
def test_an_index_that_wraps_in_an_outer_loop_compiles(target):
    call = {"self": operand(torch.int64, 0), "other": 7}
    text, _, _ = describe_call("remainder.Scalar", call, torch.int64, one_lane=True)
    assert foreign_calls(text, target) == []


def test_neon_gives_the_same_bits(cases, monkeypatch):
    """Linking them also shows that they call no library."""
    require_target("neon", monkeypatch)
    for case in cases:
        host, neon = run(*case, target="host"), run(*case)
        assert_all(same_bits(host, neon), case[1], host, neon)


@pytest.mark.parametrize("target", ["neon", "avx2", "avx512"])
def test_no_library_calls_to_convert_half_types(target):
    for half in CATEGORIES["h"]:
        for other in (torch.int64, torch.float64):
            for source, dtype in ((half, other), (other, half)):
                call = {"self": None, "src": operand(source, 0), "non_blocking": False}
                for one_lane in (False, True):
                    text, _, _ = describe_call("copy", call, dtype, one_lane=one_lane)
                    assert foreign_calls(text, target) == []


def test_bits_do_not_depend_on_the_vector_width(cases):
    for case in cases:
        wide, narrow = run(*case), run(*case, one_lane=True)
        assert_all(same_bits(wide, narrow), case[1], wide, narrow)
        if "avx512f" in targets.find().features:
            narrow = run(*case, target="avx2")
            assert_all(same_bits(wide, narrow), case[1], wide, narrow)
