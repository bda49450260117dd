"""Views, in-place writes and storage rebinding take effect in program order."""

import torch
from support.values import N, rand


def case_read_precedes_write_through_view():
    """A result keeps the values its input had when it was issued, whichever is read first."""
    x = rand(N)
    results = []
    for step in range(12):
        results.append((x * 2 + 1).abs() - x)
        x[step::7].mul_(-1.5).add_(step)
    return x.tolist(), results[::-1]


def case_write_through_view_chain_reaches_siblings():
    """A write through a view of a view is seen by the base and by views taken earlier."""
    base = rand(17, 19, 23) * 2 + 1
    row, flat = base[5], base.view(-1)
    first = row[3, 4].item()
    before = row * 3 - 1
    base.permute(2, 0, 1)[1::2].narrow(1, 3, 9).select(2, 4).sub_(10).mul_(0.5)
    base.diagonal(0, 0, 1).zero_()
    return first, flat + 0, row + 0, before, base


def case_shift_through_clone():
    """A clone protects a shifted copy within one tensor, in both directions."""
    x = rand(N) * 3
    for _ in range(10):
        x[3:] = x[:-3].clone()
        x[:-1] = x[1:] * 0.5 + 1
    return x


def case_stencil_updates_its_own_input():
    """The right-hand side of an assignment is complete before any element is stored."""
    grid = rand(67, 71)
    for _ in range(20):
        around = grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
        grid[1:-1, 1:-1] = around * 0.25
    return grid


def case_inplace_with_own_transpose_or_reduction():
    """Transposes, flips and reductions of a tensor are computed before it is overwritten."""
    x = rand(67, 67)
    for _ in range(6):
        x.add_(x.t() * 0.25)
        x.sub_(x.mean(0, keepdim=True))
        x.copy_(x.flip(1) + 0.5)
        x.div_(x[3].abs() + 1)
    return x


def case_as_strided_reaches_outside_its_view():
    """as_strided addresses the whole storage, including parts its operand does not cover."""
    tail = (rand(N + 100) * 2 - 1)[100:]
    windows = tail.as_strided((1300, 5), (3, 1), 7)
    before = windows * 2 + 1
    tail.as_strided((200,), (2,), 0).add_(50)
    return before, windows * 2 + 1, tail


def case_data_assignment_leaves_old_views_behind():
    """Assigning .data rebinds one tensor; its old views and old results keep the old memory."""
    x = rand(4100) + 1
    view = x.view(41, 100)
    old = x * 2 + 3
    x.data.mul_(2)
    x.data = (rand(33, 131, seed=1) * 4).double()
    x.sub_(1)
    view.add_(100)
    return old, view, x, list(x.shape), str(x.dtype)


def case_set_shares_storage_from_then_on():
    """set_ joins two tensors without changing results issued before it."""
    a, b = rand(N) * 2, rand(2 * N, seed=1) + 1
    old = a.abs() + a
    a.set_(b.untyped_storage(), 5, (N - 3,), (2,))
    middle = a * 3 + 1
    b.neg_()
    a.add_(7)
    return old, middle, a, b, a.storage_offset(), a.stride()


def case_resize_keeps_prefix_and_views():
    """Growing a tensor keeps its values, and views taken earlier follow the new allocation."""
    x = rand(N) * 2 + 1
    head = x[:2050]
    old = head * head + 1
    x.resize_(3 * N)
    x[N:] = 4.0
    x.mul_(2)
    grown = x + 1
    x.resize_(41, 100)
    return old, head, grown, x


def case_out_argument_reused_and_aliased():
    """out= may name an input, a strided view or a scratch tensor that is reused each step."""
    a, b = rand(N), rand(N, seed=1)
    scratch, wide = torch.empty(0), torch.zeros(N, 3, dtype=torch.float64)
    kept = []
    for step in range(9):
        torch.mul(a, b, out=scratch)
        kept.append(scratch + step)
        torch.add(a, scratch.clamp(-1, 1), alpha=0.1, out=a)
        torch.sub(a, b, out=wide[:, step % 3])
    return kept, a, wide.float(), torch.neg(a, out=scratch) is scratch


def case_swap_tensors_with_results_outstanding():
    """swap_tensors exchanges two computed tensors and leaves earlier results alone."""
    a, b = rand(N) * 2 + 1, (rand(65, 65, seed=1) - 3).double()
    from_a, from_b = a * a - 1, b * 2 + b
    torch.utils.swap_tensors(a, b)
    a.add_(1)
    b.mul_(-1)
    return from_a, from_b, a, b


def case_equal_expressions_are_distinct_tensors():
    """Identical expressions and identity operations each produce memory of their own."""
    x = rand(N)
    twins = [x * 2 + 1, x * 2 + 1, x + 0, x * 1, x.clone(), torch.cat([x]), x.neg().neg()]
    twins += [torch.zeros(N), torch.zeros(N)]
    for index, twin in enumerate(twins):
        twin.add_(index + 1)
    return x * 2 + 1, twins, x


def case_same_program_with_and_without_aliased_arguments():
    """A function run many times on separate tensors is still right when they alias."""

    def step(a, b):
        a.mul_(0.5).add_(1)
        return a * b + b

    a, b = rand(N), rand(N, seed=1)
    separate = [step(a, b).tolist()[::97] for _ in range(12)]
    wide = rand(N + 1, seed=2)
    return torch.tensor(separate), step(a, a), step(wide[1:], wide[:-1]), wide
