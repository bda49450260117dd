"""Activations that are decomposed give eager's values, strides and gradients."""

import pytest
import torch
import torch.nn.functional as F
from support.runtime import assert_equal, assert_like_eager, left_to_aten, run_eagerly
from support.values import outcome, rand

LAYOUTS = {
    "contiguous": lambda x: x,
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "transposed": lambda x: x.transpose(0, 3),
    "with gaps": lambda x: x[:, :, ::2],
}


def with_gradients(function, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    out = function(*inputs)
    return out.detach(), torch.autograd.grad(out, inputs, rand(*out.shape, seed=2))


@pytest.mark.parametrize("dim", [1, -1])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_glu(layout, dim, jit):
    assert_like_eager(
        lambda: with_gradients(lambda x: F.glu(x, dim), layout(rand(4, 6, 9, 8))), jit
    )
    assert not left_to_aten() & {"glu", "glu_backward"}


@pytest.mark.parametrize("slopes", [1, 6])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_prelu(layout, slopes, jit):
    def program():
        x = rand(4, 6, 9, 8)
        x[0, 0, 0, :2] = torch.tensor([0.0, torch.inf])
        return with_gradients(F.prelu, layout(x), rand(slopes, seed=1))

    assert_like_eager(program, jit)
    assert "_prelu_kernel_backward" not in left_to_aten()


def test_glu_of_an_odd_size_raises(jit):
    with pytest.raises(RuntimeError, match="must be even"):
        F.glu(rand(4, 7), 1)


def test_a_gelu_gradient_of_another_dtype_fares_as_in_eager(backend):
    def program():
        return outcome(lambda: torch.ops.aten.gelu_backward(rand(9001).double(), rand(9001)))

    assert_equal(program(), run_eagerly(program))
