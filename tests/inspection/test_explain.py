import pytest
import torch
from support.runtime import start_counting

import torchy

pytestmark = pytest.mark.usefixtures("jit")


def test_it_shows_ops_groups_and_why_they_end_without_flushing():
    x, weight = torch.randn(64, 32), torch.randn(32, 32)
    start_counting()
    y = (torch.tanh(x * 2 + 1) @ weight).exp().sum(1)
    before = torchy.stats.snapshot()
    text = torchy.explain(y)
    after = torchy.stats.snapshot()
    assert "6 pending ops: 2 kernels, 1 library call" in text
    assert "in0: float32[64, 32]" in text
    assert "v0 = mul(in0, 2)  # float32[64, 32]" in text
    assert "v3 = mm(v2, in1)" in text
    assert text.count("ends because") >= 2
    assert torchy.is_pending(y)
    assert after.flushes == {}
    assert (after.total_ops, after.kernels_compiled) == (before.total_ops, before.kernels_compiled)
    torchy.flush(y)
    assert torchy.stats.snapshot().kernel_launches == 2


def test_without_tensors_it_shows_everything_pending():
    x = torch.randn(8)
    start_counting()
    assert torchy.explain() == "Nothing is pending.\n"
    first, second = x.sin(), x.cos()
    assert "sin(" in torchy.explain() and "cos(" in torchy.explain()
    assert "cos(" not in torchy.explain(first)
    assert "sin(" not in torchy.explain(second)
    assert torchy.explain(x) == "Nothing is pending.\n"


def test_it_shows_windows_and_partial_writes():
    z = torch.randn(4, 6) * 2
    z[:, 1].add_(1)
    text = torchy.explain(z)
    assert "add_(v0.view([4], strides=[6], offset=1), 1)" in text
    assert "the rest from v0" in text


def test_it_shows_machine_code_on_request():
    y = torch.randn(1000) * 2 + 1
    assert "fmul" not in torchy.explain(y)
    assert "fmul" in torchy.explain(y, code="ir")
    assembly = torchy.explain(y, code="asm")
    assert ".globl" in assembly and "define " not in assembly
    assert torchy.is_pending(y)


def test_bad_arguments():
    with pytest.raises(ValueError, match='"ir" or "asm"'):
        torchy.explain(code="ptx")
    with pytest.raises(TypeError, match="argument 1 is of type int"):
        torchy.explain(3)
