"""Autograd's features work on pending tensors."""

import pytest
import torch
import torch.nn.functional as F
from support.runtime import assert_like_eager
from support.values import LARGE, N, outcome, rand
from torch.utils.checkpoint import checkpoint


def test_hooks_and_retained_gradients(backend):
    def program():
        order, x = [], rand(N).requires_grad_()
        hidden = x * 2 + 1
        hidden.retain_grad()
        hidden.register_hook(lambda gradient: order.append("tensor") or gradient * 0.5)
        hidden.grad_fn.register_prehook(lambda gradients: order.append("before node"))
        hidden.grad_fn.register_hook(lambda inputs, outputs: order.append("after node"))
        x.register_post_accumulate_grad_hook(lambda leaf: order.append(leaf.grad.tolist()[:3]))
        (hidden * hidden).sum().backward()
        return order, hidden.grad, x.grad

    assert_like_eager(program, backend, deferred=6)


def test_accumulation_keeps_the_gradient_tensor(backend):
    def program():
        x, kept = rand(N).requires_grad_(), []
        for step in range(4):
            (x * x * step + x).sum().backward()
            kept.append((x.grad, x.grad._version, x.grad * 1))
        return kept, len({gradient.data_ptr() for gradient, _, _ in kept})

    assert_like_eager(program, backend, deferred=20)


def test_one_gradient_reaching_two_leaves_is_not_shared(backend):
    def program():
        a, b = rand(N).requires_grad_(), rand(N, seed=1).requires_grad_()
        seed = rand(N, seed=2) * 2
        for _ in range(2):
            ((a + b) * 3).backward(seed)
            (a + b).backward(seed)
        a.grad.zero_()
        return a.grad, b.grad, seed

    assert_like_eager(program, backend, exact=True, deferred=6)


def test_version_counter_of_a_gradient(replay):
    def program():
        x = torch.zeros(6, dtype=torch.bfloat16).requires_grad_()
        (x * x + x).unfold(0, 3, 3).half()[2:].mean().backward(retain_graph=True)
        return x.grad._version

    assert_like_eager(program, "replay")


def test_custom_function(backend):
    class Swish(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            gate = x.sigmoid()
            ctx.save_for_backward(x)
            ctx.gate = gate
            positive = x > 0
            ctx.mark_non_differentiable(positive)
            return x * gate, positive

        @staticmethod
        def backward(ctx, gradient, _):
            (x,) = ctx.saved_tensors
            return gradient * ctx.gate * (1 + x * (1 - ctx.gate))

    def program():
        x = rand(N).requires_grad_()
        y, positive = Swish.apply(x * 2)
        (y * positive).sum().backward()
        return y, positive.requires_grad, x.grad

    assert_like_eager(program, backend, deferred=10)


@pytest.mark.parametrize("function", [F.gelu, F.silu, torch.logsumexp, F.softmax, torch.var])
def test_gradcheck_to_second_order(function, backend):
    def scalar(x):
        return function(x * 2, 1) if function not in (F.gelu, F.silu) else function(x * 2)

    def program():
        x = rand(2, 3).double().requires_grad_()
        first = torch.autograd.gradcheck(scalar, x, check_forward_ad=True)
        return first, torch.autograd.gradgradcheck(scalar, x)

    assert_like_eager(program, backend, deferred=20)


@pytest.mark.filterwarnings("ignore")
def test_anomaly_mode_names_the_same_node(backend):
    def program():
        x = rand(N).requires_grad_()
        with torch.autograd.detect_anomaly():
            loss = ((x * 0).sqrt() * 0).sum()
            raised = outcome(loss.backward)
        assert "SqrtBackward" in raised[1]
        return raised

    assert_like_eager(program, backend, deferred=3)


def test_saved_tensor_hooks_may_keep_pending_tensors(backend):
    def program():
        x = rand(N).requires_grad_()
        with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.half, torch.Tensor.float):
            y = (x + 1) * (x - 1)
        with torch.autograd.graph.save_on_cpu():
            z = y * y
        z.sum().backward()
        return x.grad

    assert_like_eager(program, backend, deferred=8)


@pytest.mark.parametrize("size", [N, LARGE])
def test_saved_tensor_changed_in_place_raises(size, backend):
    def program():
        x = rand(size).requires_grad_()
        hidden = x * 2
        loss = hidden.sin().sum()
        hidden[1:].mul_(2)
        raised = outcome(loss.backward)
        assert "modified by an inplace operation" in raised[1]
        return raised

    assert_like_eager(program, backend, deferred=3)


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpoint_restores_the_random_state(reentrant, backend):
    def block(x):
        return F.dropout(x.tanh(), 0.3) * 2

    def program():
        x = rand(N).requires_grad_()
        y = checkpoint(block, x + 1, use_reentrant=reentrant)
        between = torch.rand(N)
        (y * between).sum().backward()
        return x.grad, torch.rand(3)

    assert_like_eager(program, backend, deferred=6)
