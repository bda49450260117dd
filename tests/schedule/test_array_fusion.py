"""Array programs run in few kernels, store little, and do not recompile."""

import pytest
import torch
import torch.nn.functional as F
from support.processes import run_source
from support.runtime import (
    assert_equal,
    assert_like_eager,
    compiling,
    counter,
    run_eagerly,
    start_counting,
)
from support.values import LARGE, N, rand

import torchy

REDUCTIONS = {
    "sum": torch.sum,
    "mean": torch.mean,
    "amax": torch.amax,
    "amin": torch.amin,
    "max": lambda x, dim: x.max(dim).values,
    "min": lambda x, dim: x.min(dim).indices,
    "argmax": torch.argmax,
    "argmin": torch.argmin,
    "any": lambda x, dim: (x > 1.02).any(dim),
    "all": lambda x, dim: (x > 0.98).all(dim),
    "prod": lambda x, dim: (x * 2).long().prod(dim),
    "var": torch.var,
    "std": torch.std,
    "norm": lambda x, dim: x.norm(dim=dim),
    "logsumexp": torch.logsumexp,
    "softmax": torch.softmax,
    "log_softmax": torch.log_softmax,
}


def assert_fused(function, *inputs, kernels=1, tolerance=None):
    """Checks the values, that nothing was left to ATen, and the number of launches."""
    want = run_eagerly(lambda: function(*(x.clone() for x in inputs)))
    inputs = [x.clone() for x in inputs]
    start_counting()
    result = function(*inputs)
    torchy.flush()
    assert counter("unfused_ops") == {}
    assert 1 <= counter("kernel_launches") <= kernels
    assert_equal(result, want, tolerance=tolerance)


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_reduction_fuses_with_its_producer_and_consumer(name, dim, jit):
    assert_fused(lambda x: REDUCTIONS[name](x * 0.01 + 1, dim) * 2, rand(301, 307))


@pytest.mark.parametrize("dims", [(0, 1, 2), (0, 2), (1,), (1, 2), (0, 1)])
def test_reductions_over_any_dimensions_and_layout(dims, jit):
    assert_fused(lambda x: (x.permute(2, 0, 1) * 2).amax(dims) + 1, rand(41, 43, 47))


def test_a_function_of_each_rows_statistic_does_not_part_its_passes(auto):
    with compiling("always"):
        assert_fused(lambda x: x / (x * x).sum(1, keepdim=True).sqrt(), rand(301, 307))


def test_several_reductions_share_a_pass(jit):
    def statistics(x):
        y = x * 2 + 1
        return y.mean(1), y.amax(1), (y * y).mean(1)

    assert_fused(statistics, rand(301, 307))


MOVEMENTS = {
    "slices": lambda x: x[1:, :-1] - x[:-1, 1:] * 2,
    "transpose": lambda x: x.t() * 2 + x,
    "broadcast": lambda x: x[:, :1] * x[0] + 1,
    "flip": lambda x: (x * 2).flip(1) + x,
    "arange": lambda x: x * torch.arange(300) + torch.full((300, 1), 2.0) + torch.zeros(300),
    "view of a result": lambda x: (x * 2).view(100, 900).t()[::2] + 1,
    "in place": lambda x: x.mul_(2).add_(1).clamp_(min=0),
    "masked": lambda x: x.masked_fill_(x < 0, 3).mul_(2),
    "slice write": lambda x: x[5:200, ::3].mul_(2).add_(1),
}


@pytest.mark.parametrize("name", MOVEMENTS)
def test_views_and_writes_are_part_of_one_kernel(name, jit):
    assert_fused(MOVEMENTS[name], rand(300, 300))


PIECEWISE = {
    "cat": (lambda x: torch.cat([x * 2, x + 1], 1), 2),
    "stack": (lambda x: torch.stack([x * 2, x + 1, -x], -1), 3),
    "roll": (lambda x: x.roll(1, 0) + x.roll(-1, 0) - 2 * x, 5),
    "pad": (lambda x: F.pad(x * 2, (1, 1)), 3),
}


@pytest.mark.parametrize("name", PIECEWISE)
def test_joins_take_at_most_a_kernel_per_piece(name, jit):
    function, pieces = PIECEWISE[name]
    assert_fused(function, rand(300, 300), kernels=pieces)


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float64]
)
def test_every_real_dtype_fuses(dtype, jit):
    assert_fused(lambda x: torch.where(x > 2, x * 3, x + 1), (rand(N).abs() * 4).to(dtype))


def test_a_large_cheap_result_stays_virtual_until_it_is_read(jit):
    points = rand(1500, 3)
    difference = points[:, None] - points
    torchy.flush(difference.square().sum(-1).amax(1))
    assert torchy.is_pending(difference)
    assert_equal(difference, run_eagerly(lambda: points[:, None] - points), exact=True)


def test_pairwise_distances_are_never_stored(pytestconfig):
    """Eager needs 5 GB for the smaller size and 30 GB for the larger."""
    count = 50_000 if pytestconfig.getoption("full") else 20_000
    process = run_source(f"""
        import resource, torch, torchy
        from support.memory import is_sanitized, peak_megabytes

        # Should the distances be stored after all, fail rather than exhaust the machine.
        if not is_sanitized():
            resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
        torch.manual_seed(0)
        points = torch.randn({count}, 3)
        difference = points[:, None] - points.flip(0)
        distance = difference.square().sum(-1).sqrt()
        assert distance.argmin(1).tolist() == list(reversed(range({count})))
        print(peak_megabytes())
    """)
    assert int(process.stdout) < 1000


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x * 1.5 - 2).abs().neg() / 3,
        lambda x: ((x - 0.5).abs() * x).sum(1) / 3,
        lambda x: (x.abs() - x.amin(0)) / 3,
    ],
    ids=["pointwise", "rows", "columns"],
)
def test_two_hundred_sizes_compile_at_most_four_kernels(function, jit):
    for step in range(200):
        torchy.flush(function(rand(5 + step, 7 + 3 * step)))
    assert counter("kernel_launches") >= 200
    assert counter("kernels_compiled") <= 4


def test_new_scalars_and_branches_reuse_kernels(jit):
    x = rand(N)

    def step(scale):
        y = (x * scale + 1 / scale).clamp(max=scale)
        return y.sin() if scale % 2 < 1 else y.cos()

    torchy.flush(step(2.5))
    torchy.flush(step(3.5))
    start_counting()
    for index in range(40):
        torchy.flush(step(index + 0.25))
    assert (counter("kernels_compiled"), counter("kernel_launches")) == (0, 40)


@pytest.mark.parametrize("shape", [(LARGE,), (3, 100_003), (100_003, 3), (547, 547)])
@pytest.mark.parametrize("name", ["sum", "mean", "var", "norm", "logsumexp"])
def test_reductions_are_as_accurate_as_eager(name, shape, jit):
    x = rand(*shape) + 3
    for dim in range(len(shape)):
        got = REDUCTIONS[name](x * 1, dim)
        torchy.flush(got)
        with torchy.disabled():
            truth = REDUCTIONS[name](x.double(), dim)
            eager_error = (REDUCTIONS[name](x, dim) - truth).abs().max()
            one_ulp = truth.abs().max() * torch.finfo(torch.float32).eps
            assert (got - truth).abs().max() <= max(eager_error, 2 * one_ulp)
    assert counter("kernel_launches") > 0


def test_a_small_sibling_is_stored_once_when_its_row_is_pruned(jit):
    def program():
        inputs = torch.ones(150, 150, 3).transpose(0, 1).repeat_interleave(2, 1) / 3
        weight, bias = rand(1, 3) * 0.25, rand(1, seed=1).requires_grad_()
        hidden = F.linear(inputs, weight, bias)
        activation = F.gelu(hidden)
        (activation * activation).mean().backward(retain_graph=True)
        return bias.grad, weight

    assert_like_eager(program, jit)


def test_a_masked_assignment_is_part_of_one_kernel(jit):
    def program():
        x = rand(67, 71) * 2
        x[x < 0] = 0.5
        x[rand(67, seed=1) > 0] = -1
        return x.masked_fill(x > 1, rand(())) + 1

    counters = assert_like_eager(program, jit, exact=True)
    assert counters["flushes"] == {}
    assert counter("kernel_launches") == 1


def test_each_sweep_of_rolls_is_one_group(jit):
    field = rand(256, 256)
    start_counting()
    for _ in range(10):
        field = 0.25 * (field.roll(1, 0) + field.roll(-1, 0) + field.roll(1, 1) + field.roll(-1, 1))
    steps = [line for line in torchy.explain(field).splitlines() if line.startswith("step")]
    assert len(steps) <= 10


def test_a_sum_is_not_repeated_for_a_virtual_result(auto):
    points, means = rand(30_000, 1, 8), rand(16, 8)
    with compiling("always"):
        scores = (points - means).square().sum(-1) * -0.5
        torchy.flush(scores.logsumexp(1).sum())
        assert "sum" not in str(torchy.to_fx(scores)[0].graph)


@pytest.mark.parametrize("shape", [(300, 401), (3, 70_001), (9000, 3)])
@pytest.mark.parametrize("dim", [0, 1])
def test_an_extreme_and_its_index_agree_on_ties(shape, dim, jit):
    def program():
        x = (rand(*shape) * 3).trunc().clamp(max=0)  # Zeros of both signs.
        x[1, 2] = torch.nan
        found = (*x.max(dim), *x.neg().min(dim))
        return *found, found[0].nan_to_num(1).signbit()

    assert_like_eager(program, jit, exact=True)


def test_an_extreme_and_its_index_take_one_search(jit):
    def comparisons(*tensors):
        return torchy.explain(*tensors, code="ir").count("fcmp ugt")

    x = rand(300, 401)
    alone = comparisons((x * 2).max(1).values)
    assert 0 < alone == comparisons(*(x * 2).max(1))


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.uint8])
def test_even_and_odd_elements_are_loaded_together(dtype, first, jit):
    def program():
        x = (rand(37, 202).abs() * 20).to(dtype)
        torchy.flush(x)
        left, right = x[:, first:-2:2], x[:, first + 1 : -1 : 2]
        result = left * 3 + right
        right += left
        return result, x

    assert_like_eager(program, jit, exact=True)


def test_neighbours_share_their_loads(jit):
    def loads(shift):
        x = rand(37, 204)
        torchy.flush(x)
        total = x[:, :-4:2] + x[:, shift : shift - 4 : 2]
        return torchy.explain(total, code="ir").count("= load <")

    assert 0 < 2 * loads(1) == loads(3)


@pytest.mark.parametrize("rows", [5, 4099])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int8, torch.complex64, torch.complex128])
def test_columns_of_a_table_are_read_and_written_where_they_lie(dtype, rows, jit):
    def program():
        table = (rand(rows, 7) * 9).round().to(dtype)
        torchy.flush(table)
        table[:, 1] += table[:, 0] - table[:, 6].flip(0)
        return table, table[:, 2] + table[:, 5]

    assert_like_eager(program, jit, exact=True)
