"""Reverse mode, forward mode and function transforms see ordinary tensors."""

import torch
import torch._dynamo  # Checkpointing imports this on first use, which is slow.
import torch.autograd.forward_ad as fwad
import torch.nn.functional as F
from support.values import N, rand
from torch.utils.checkpoint import checkpoint


def case_hooks_and_retained_gradients():
    """Hooks on intermediates run in order, may replace gradients, and retain_grad keeps them."""
    x = rand(N).requires_grad_()
    order, kept = [], []
    hidden = x * 2 + 1
    hidden.retain_grad()
    out = hidden.tanh() * hidden
    out.register_hook(lambda g: order.append("out") or kept.append(g * 1))
    hidden.register_hook(lambda g: order.append("hidden") or g.clamp(-0.5, 0.5))
    x.register_post_accumulate_grad_hook(lambda t: order.append("leaf") or kept.append(t.grad + 0))
    (out * 3).sum().backward()
    x.grad.zero_()
    return order, kept, hidden.grad, type(out.grad_fn).__name__


def case_gradient_accumulation_and_snapshots():
    """Gradients accumulate in place, so aliases of .grad change and computed copies do not."""
    w = rand(N).requires_grad_()
    aliases, copies = [], []
    for step in range(8):
        (w * w * (step + 1)).sum().backward()
        aliases.append(w.grad)
        copies.append(w.grad * 1)
        with torch.no_grad():
            w -= 0.01 * w.grad
        if step % 3 == 2:
            w.grad = None
    return aliases, copies, w.detach()


def case_double_backward():
    """Gradients made with create_graph can be differentiated twice more."""
    x = rand(N).double().requires_grad_()
    (first,) = torch.autograd.grad((x.sin() * x**2).sum(), x, create_graph=True)
    (second,) = torch.autograd.grad(first.square().sum(), x, create_graph=True)
    second.sum().backward()
    return first.detach(), second.detach(), x.grad


def case_custom_function_with_numpy_and_dirty_input():
    """A custom Function may write its input in place and compute its backward in NumPy."""

    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.original = x.clone()
            ctx.mark_dirty(x)
            x.numpy()[:] **= 3
            return x

        @staticmethod
        def backward(ctx, grad):
            return torch.from_numpy(3 * ctx.original.numpy() ** 2 * grad.numpy())

    x = rand(N).requires_grad_()
    y = Cube.apply(x * 0.5 + 1)
    (y * 2 + x).sum().backward()
    return y.detach(), x.grad


def case_saved_tensor_modified_in_place():
    """Backward rejects a modified saved tensor but silently uses one changed through .data."""
    x = rand(N).requires_grad_()
    y = (x * 0.5).exp()
    y[5:].add_(1)
    try:
        y.sum().backward()
        outcome = "ok"
    except RuntimeError as error:
        outcome = str(error)
    scale = rand(N, seed=1) * 2
    product = x * scale
    scale.data.add_(10)
    product.sum().backward()
    return outcome, product.detach(), x.grad


def case_inplace_on_views_has_right_gradient():
    """Overwriting parts of an activation cuts and scales gradients for those parts only."""
    x = rand(67, 71).requires_grad_()
    y = x * 2 + 1
    y[:, 10:30] = 0
    y.t()[40:].mul_(x[:, 0])
    y[::2].relu_()
    y.square().mean().mul(100).backward()
    return y.detach(), x.grad


def case_saved_tensors_hooks_replace_values():
    """Pack hooks see finished values, and backward uses what the unpack hook returns."""
    x = rand(N).requires_grad_()
    packed = []

    def pack(t):
        packed.append(t.detach().numpy().copy())
        return len(packed) - 1

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda i: torch.tensor(packed[i]) * 2):
        y = ((x + 1) * (x - 1)).sigmoid()
    y.sum().backward()
    return packed, x.grad


def case_checkpoint_replays_dropout():
    """Both kinds of checkpoint recompute with the same mask and leave the stream as it was."""
    out = []
    for reentrant in (True, False):
        torch.manual_seed(7)
        x = rand(N).requires_grad_()
        calls = []

        def block(t, calls=calls):
            calls.append(torch.is_grad_enabled())
            return F.dropout(t.tanh() * 0.5, 0.4) + t * 0.5

        y = checkpoint(block, checkpoint(block, x, use_reentrant=reentrant), use_reentrant=False)
        noise = torch.rand(N)
        (y * noise).sum().backward()
        out.append((calls, x.grad, y.detach(), torch.rand(5)))
    return out


def case_forward_ad_levels():
    """Tangents flow inside a dual level, nesting raises, and leaving the level clears them."""
    x, direction = rand(N) * 2, rand(N, seed=1) + 1
    with fwad.dual_level():
        dual = fwad.make_dual(x, direction)
        y = dual.sin() * dual + 1
        y[::2].mul_(3)
        tangent = fwad.unpack_dual(y).tangent
        try:
            with fwad.dual_level():
                nested = "ok"
        except RuntimeError as error:
            nested = str(error)
        late = y * 2
    with fwad.dual_level():
        cleared = [fwad.unpack_dual(t).tangent is None for t in (dual, y, late, late + 1)]
    return nested, cleared, tangent, late


def case_phony_tensor_orders_two_lanes():
    """A cached zero-size tensor can tie two graphs together and order their backward passes."""
    phony, order = torch.empty(0), []

    class Fork(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.detach(), phony.detach()

        @staticmethod
        def backward(ctx, grad, token_grad):
            order.append(("fork", list(token_grad.shape)))
            return grad

    class Join(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, token):
            return x.detach()

        @staticmethod
        def backward(ctx, grad):
            order.append("join")
            return grad, None

    a, b = rand(N).requires_grad_(), rand(N, seed=1).requires_grad_()
    for _ in range(4):
        left, token = Fork.apply(a * 2 + 1)
        right = Join.apply(b * b, token)
        (left.square().sum() + (right * 3).sum()).backward()
    return order, a.grad, b.grad, phony.requires_grad, phony.grad_fn is None, phony._version


def case_func_transforms_compose():
    """vmap, grad and jvp compose over computed inputs and captured tensors."""
    weight, batch = rand(N) * 0.5, rand(5, N, seed=1) + 1

    def loss(w, row):
        return ((w * row).tanh() * weight).square().mean() * 100

    per_row = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0))(weight, batch)
    pushed = torch.func.jvp(lambda w: (w * batch).sin(), (weight,), (batch[0] * 2,))
    weight.zero_()
    return per_row, pushed


def case_functionalize_writes_back_to_input():
    """torch.func.functionalize gives the same result and applies writes to its input."""

    def program(t):
        doubled = t * 2
        doubled.view(-1)[::3].add_(1)
        t[1].mul_(doubled[2])
        return doubled + t

    x = rand(67, 71) + 1
    before = x * 3
    return torch.func.functionalize(program, remove="mutations_and_views")(x), x, before


def case_manual_functional_tensors():
    """Hand-wrapped functional tensors sync writes across views and leave the source alone."""
    source = rand(66, 70) * 2 + 1
    wrapped = torch._to_functional_tensor(source)
    torch._enable_functionalization(reapply_views=True)
    try:
        view = wrapped.view(-1)
        view.add_(1)
        result = wrapped * 2 + 1
    finally:
        torch._disable_functionalization()
    for t in (wrapped, view, result):
        torch._sync(t)
    flags = [torch._is_functional_tensor(t) for t in (source, wrapped, result, source + 1)]
    return flags, [torch._from_functional_tensor(t) for t in (wrapped, view, result)], source


def case_gradcheck_perturbs_inputs_in_place():
    """gradcheck passes for a correct function and fails for one with a detached factor."""
    torch.manual_seed(8)
    x = rand(3).double().requires_grad_()
    wide = rand(1367, 3, seed=1).double()

    def good(t):
        return ((wide * t).tanh() * t).mean(0)

    def bad(t):
        return ((wide * t).cos() * t.detach()).mean(0)

    return (
        torch.autograd.gradcheck(good, (x,), check_forward_ad=True),
        torch.autograd.gradgradcheck(good, (x,)),
        torch.autograd.gradcheck(bad, (x,), raise_exception=False),
    )
