"""An op uses the random stream and global modes in force when it is issued."""

import torch
import torch.nn.functional as F
from support.values import N, rand


def case_random_draws_follow_issue_order():
    """Random tensors get their numbers in issue order even when read in reverse."""
    torch.manual_seed(1)
    draws = []
    for _ in range(4):
        draws += [torch.rand(N) * 2, torch.randn(N) + 1, torch.randint(0, 99, (N,)) * 3]
        draws.append(F.dropout(torch.ones(N), 0.3) + 1)
    return [d.numpy().copy() for d in reversed(draws)]


def case_unused_random_results_advance_the_stream():
    """Discarded or overwritten random results still consume their numbers."""
    torch.manual_seed(2)
    torch.rand(N)
    torch.randn(N).mul(2)
    torch.empty(N).uniform_().zero_()
    F.dropout(torch.ones(N), 0.5)
    return torch.rand(N), torch.get_rng_state()


def case_reseeding_after_issue():
    """Reseeding affects later draws only."""
    torch.manual_seed(3)
    first = torch.randn(N) * 2 + 1
    torch.manual_seed(4)
    second = torch.randn(N) * 2 + 1
    torch.manual_seed(3)
    return torch.randn(N) * 2 + 1, second, first


def case_rng_state_saved_restored_and_forked():
    """get_rng_state, set_rng_state and fork_rng are ordered against unread draws."""
    torch.manual_seed(5)
    before = torch.rand(N) + 1
    state = torch.get_rng_state()
    with torch.random.fork_rng(devices=[]):
        inside = torch.rand(N) * 2
    after = torch.rand(N) * 2
    torch.set_rng_state(state)
    return torch.rand(N) * 2, after, inside, before, state


def case_random_fill_depends_on_layout():
    """Random fills of strided, tiny and double tensors use the stream in their own ways."""
    torch.manual_seed(6)
    x = rand(67, 71) * 2
    like = torch.randn_like(x.t() + 1)
    x[::2, 1::3].normal_(1, 2)
    coins = torch.bernoulli(torch.full((N,), 0.25) * 2)
    return torch.randn(15), torch.randn(N, dtype=torch.float64), coins, x, like


def case_default_dtype_changed_before_reading():
    """Factories and integer-to-float ops use the default dtype of the issuing moment."""
    whole = torch.arange(N) + 2**24

    def build():
        return [whole / 3, whole * 1.0 - 2**24, whole.sqrt(), torch.ones(N) / 3]

    narrow = build()
    torch.set_default_dtype(torch.float64)
    try:
        read = [t.numpy().copy() for t in narrow]
        wide = build()
    finally:
        torch.set_default_dtype(torch.float32)
    return read, wide, [str(t.dtype) for t in narrow + wide]


def case_autocast_applies_at_issue_only():
    """Ops issued outside autocast stay float32 when read inside it, and the reverse."""
    a, b = rand(67, 71), rand(71, 69, seed=1) * 0.1
    outside = (a * 2) @ b + 1
    with torch.autocast("cpu", dtype=torch.bfloat16):
        read = outside.numpy().copy()
        inside = (a * 2) @ b
        with torch.autocast("cpu", enabled=False):
            exempt = (a * 3) @ b
    return read, inside, exempt, str(inside.dtype), str(exempt.dtype)


def case_grad_mode_applies_at_issue_only():
    """Whether a result tracks gradients depends on the mode it was issued in."""
    x = rand(N).requires_grad_()
    tracked = x * 2 + 1
    with torch.no_grad():
        untracked = x * 2 + 1
        tracked.tolist()
    untracked.tolist()
    (tracked * untracked).sum().backward()
    return tracked.requires_grad, untracked.requires_grad, untracked.grad_fn is None, x.grad


def case_inference_mode_applies_at_issue_only():
    """Inference tensors are those made inside the mode, wherever they are first read."""
    x = rand(N)
    normal = x * 2 + 1
    with torch.inference_mode():
        normal.tolist()
        frozen = normal * 3
        frozen.add_(1)
        x.mul_(2)
    derived = frozen * 2
    try:
        frozen.add_(1)
        outcome = "ok"
    except RuntimeError:
        outcome = "RuntimeError"
    flags = [t.is_inference() for t in (normal, frozen, derived, x)]
    return flags, outcome, x._version, derived, normal.add_(1), x


def case_thread_count_changed_before_reading():
    """Every element is computed however the thread count changes between issue and read."""
    original = torch.get_num_threads()
    x = torch.arange(200_003)
    out = []
    try:
        for count in (2, 2, 2, 2, 1, 3, 1, 2):
            y = (x * 3 + count) % 1009
            total = y.sum()
            torch.set_num_threads(count)
            out.append((total.item(), y[-5:].tolist(), torch.get_num_threads()))
    finally:
        torch.set_num_threads(original)
    return out
