"""Verify mode is silent on right kernels and reports a wrong one."""

import pytest
import torch
import torch.nn.functional as F
from support.processes import run_python, run_source
from support.runtime import counter, using
from support.values import rand

import torchy
from torchy import _C

WRONG_LOWERING = """\
import torch, torchy, torchy.compiler

right = torchy.compiler.load_kernel
torchy.compiler.load_kernel = lambda text: right(text.replace("{op}", "{replacement}"))
x = torch.linspace(-2, 2, 1000).clone()
torchy.flush(x * 2 - 1)
print(torchy._C.first_mismatch())
torchy.flush({expression})
print(torchy._C.first_mismatch())
"""


@pytest.mark.parametrize(
    ("op", "replacement", "expression"),
    [
        ("tanh", "erf", "(x * 2).tanh() + 1"),
        ("maximum", "minimum", "x.add_(torch.maximum(x, -x))"),
        ("argmax", "argmin", "(x * 3).argmax()"),
    ],
)
def test_a_wrong_lowering_is_reported_with_its_op_and_line(op, replacement, expression, tmp_path):
    script = tmp_path / "wrong.py"
    script.write_text(WRONG_LOWERING.format(op=op, replacement=replacement, expression=expression))
    process = run_python(script, TORCHY_VERIFY="1", TORCHY_BACKEND="jit")
    before, report = process.stdout.split("\n", 1)
    assert before == "None"
    assert op in report
    assert "wrong.py:8" in report
    assert report.strip() in process.stderr


def test_right_kernels_and_rewrites_raise_no_alarm():
    with using("jit", verify=True), torch.no_grad():
        x, weight = rand(700, 128) * 1, rand(128, 128, seed=1) * 0.1
        image, kernel = rand(2, 16, 20, 20), rand(32, 16, 3, 3, seed=1)
        for _ in range(6):
            x.add_(F.gelu(F.linear(F.layer_norm(x, (128,)), weight)))
            centred = x - x.mean(0)
            torchy.flush(centred.sum(0), centred.softmax(1), centred.exp().log() - centred)
            torchy.flush(F.conv2d(image, kernel).relu())
        assert counter("kernel_launches") > 0
    assert _C.first_mismatch() is None


CANCELLING = {
    "the gradient of a bias before a batch norm": """
        model = torch.nn.Sequential(torch.nn.Conv2d(16, 16, 3), torch.nn.BatchNorm2d(16))
        model(torch.randn(8, 16, 32, 32)).relu().mean().backward()
        result = model[0].bias.grad
    """,
    "the gradient of a lone bias": """
        model = torch.nn.Sequential(torch.nn.Conv2d(16, 1, 3), torch.nn.BatchNorm2d(1))
        model(torch.randn(8, 16, 32, 32)).relu().mean().backward()
        result = model[0].bias.grad
    """,
    "a product of orthogonal subspaces": """
        basis = torch.linalg.qr(torch.randn(1024, 1024)).Q
        result = (basis[:512] * 2) @ basis[512:].T
    """,
}


@pytest.mark.parametrize("name", CANCELLING)
def test_a_routine_whose_result_is_only_rounding_raises_no_alarm(name):
    program = f"""
        import torch, torchy
        torch.manual_seed(0)
        {CANCELLING[name]}
        print(result.abs().max().item() < 1e-4, torchy._C.first_mismatch())
    """
    process = run_source(program, TORCHY_VERIFY="1", TORCHY_BACKEND="jit")
    assert process.stdout == "True None\n"


def test_a_routine_that_reads_a_stale_packed_weight_is_reported():
    program = """
        import ctypes, torch
        torch.manual_seed(0)
        x, weight = torch.randn(16, 512), torch.randn(512, 512)
        element = ctypes.c_float.from_address(weight.data_ptr() + 4 * 1001)
        import torchy
        for _ in range(10):
            torch.nn.functional.linear(x, weight).sum().item()
        print(torchy._C.first_mismatch())
        element.value += 0.01
        torch.nn.functional.linear(x, weight).sum().item()
        print(torchy._C.first_mismatch())
    """
    before, report = run_source(
        program, TORCHY_VERIFY="1", TORCHY_BACKEND="jit"
    ).stdout.splitlines()
    assert before == "None"
    assert report.startswith("aten::mm")


WRONG_IN_CHANNELS_LAST = {
    "a strided 1 x 1 gradient": """
        layer = torch.nn.Conv2d(3, 16, 1, stride=2)
        for _ in range(6):
            layer(torch.randn(8, 3, 64, 64, requires_grad=True)).square().sum().backward()
            layer.weight.grad.sum().item()
    """,
    "a result of one column": """
        image = F.pad(torch.randn(1, 1, 2, 1), (1, 2, 2, 3))
        F.conv2d(image, torch.randn(64, 1, 5, 5), None, (1, 2), 1).sum().item()
    """,
}


@pytest.mark.parametrize("name", WRONG_IN_CHANNELS_LAST)
def test_a_convolution_is_checked_on_contiguous_images(name):
    program = f"""
        import torch, torchy, torch.nn.functional as F
        torch.manual_seed(0)
        {WRONG_IN_CHANNELS_LAST[name]}
        print(torchy._C.first_mismatch())
    """
    assert run_source(program, TORCHY_VERIFY="1", TORCHY_BACKEND="jit").stdout == "None\n"
