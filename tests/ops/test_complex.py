"""Complex values fuse, and their infinities and NaNs go where eager's do."""

import itertools
import math

import pytest
import torch
from support.runtime import (
    assert_equal,
    assert_like_eager,
    counter,
    left_to_aten,
    run_eagerly,
    start_counting,
)
from support.values import N, outcome, rand

import torchy

DTYPES = [torch.complex64, torch.complex128]


def waves(*shape, dtype=torch.complex64, seed=0):
    with torchy.disabled():
        return torch.complex(rand(*shape, seed=seed), rand(*shape, seed=seed + 100)).to(dtype)


EXACT = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: (1.5 - 2j) - (a - b),
    "add_real": lambda a, b: a + b.real,
    "neg": lambda a, b: -(a + b),
    "conj": lambda a, b: a.conj() + b,
    "compare": lambda a, b: [a == b, a != 1j, a == 0],
    "where": lambda a, b: torch.where(a.real > 0, a, b).masked_fill(b.imag > 1, 2 - 1j),
    "parts": lambda a, b: torch.complex((1 - a).imag, (1 - b).real),
    "casts": lambda a, b: [(c := 1 - a).cdouble(), c.cfloat(), (1 - b).bool()],
    "moved": lambda a, b: torch.cat([1 - a, b]).flip(0).roll(3),
    "written_part": lambda a, b: [(c := 1 - a).real.mul_(2), c, torch.view_as_real(c) + 1],
}
INEXACT = {
    "mul": lambda a, b: a * b * 2j * 0.5,
    "div": lambda a, b: a / (b + 9) / (1 + 2j),
    "exp": lambda a, b: torch.exp(1j * a.real) * b.exp(),
    "powers": lambda a, b: a**2 + b**3,
    "measures": lambda a, b: [a.abs(), a.angle()],
    "polar": lambda a, b: torch.polar(a.real, b.imag),
    "in_place": lambda a, b: (1 - a).mul_(b).add_(b.conj()),
    "totals": lambda a, b: [(a * b.conj()).mean(), torch.stack([a, b]).sum(0), a.mean(0, True)],
    "spreads": lambda a, b: [(m := torch.stack([a, b], 1)).var(), m.std(1), m.var(0, correction=0)],
    "norms": lambda a, b: [a.norm(), (m := torch.stack([a, b])).norm(1, 0), m.norm(2, 1, True)],
    "scaled": lambda a, b: [torch.add(a, b, alpha=2j), torch.sub(a, b, alpha=3), a.lerp(b, 0.7)],
    "spectrum": lambda a, b: torch.fft.ifft(torch.fft.fft(a[:512]) * b[:512] / 30).real,
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", EXACT | INEXACT)
def test_complex_ops_give_eagers_values(name, dtype, backend):
    def program():
        return (EXACT | INEXACT)[name](waves(9001, dtype=dtype), waves(9001, dtype=dtype, seed=1))

    assert_like_eager(program, backend, exact=name in EXACT)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "op",
    [torch.add, torch.sub, torch.mul, torch.div, torch.eq]
    + [lambda a, _, f=f: f(a) for f in (torch.exp, torch.abs, torch.angle, torch.square)],
)
def test_special_values_go_where_eagers_do(op, dtype, jit):
    parts = [0.0, -0.0, 1.5, -2.0, math.inf, -math.inf, math.nan, 1e-15]
    numbers = [complex(*pair) for pair in itertools.product(parts, parts)]

    def program():
        pairs = torch.tensor(list(itertools.product(numbers, numbers)), dtype=dtype)
        result = op(pairs[:, 0].contiguous(), pairs[:, 1].contiguous())
        return torch.view_as_real(result) if result.is_complex() else result

    assert_like_eager(program, jit)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [8195, 16384, 65536 + 16, 65536 + 32])
@pytest.mark.parametrize("step", [1, 2])
def test_a_negated_real_number_lies_on_eagers_side_of_the_cut(step, length, dtype, backend):
    def program():
        negated = -torch.ones(length, dtype=dtype)[::step]
        return negated.angle().sign(), negated.sqrt().imag

    assert_like_eager(program, backend, exact=True)


FUNCTIONS = ["reciprocal", "sgn", "sqrt", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh"]
FUNCTIONS += ["asin", "acos", "atan", "asinh", "acosh", "atanh", "rsqrt", "log2", "log10", "log1p"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_has_eagers_infinities_and_sides_of_its_cut(name, dtype, jit):
    finite = [0.0, -0.0, 1.0, 1.5, -2.0, 1e-15, 89.0, -200.0]
    parts = [*finite, math.inf, -math.inf, math.nan]
    z = torch.tensor([complex(*pair) for pair in itertools.product(parts, parts)] * 16, dtype=dtype)
    with torchy.disabled():
        want = torch.view_as_real(getattr(z, name)())
    torchy.flush(got := torch.view_as_real(getattr(z, name)()))
    torch.testing.assert_close(got, want, equal_nan=True)
    assert not [op for op in left_to_aten() if op.endswith(name)]
    assert torch.equal(got[z.isfinite()].signbit(), want[z.isfinite()].signbit())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_within_a_few_roundings_of_eager_at_every_scale(name, dtype, jit):
    limits = torch.finfo(dtype)
    with torchy.disabled():
        turns = waves(N, dtype=dtype).sgn()
        largest = limits.max * 0.9 if name in ("sqrt", "log") else 60
        least = limits.tiny * {"sqrt": 1e-3, "log": 1e-3, "log1p": 1e6}.get(name, 1)
        sizes = torch.logspace(math.log10(least), math.log10(largest), N, dtype=turns.real.dtype)
        z = torch.cat([turns * sizes, turns, 1 + turns * sizes.clamp(max=0.9), 3 * waves(N)])
        want = getattr(z.cdouble(), name)()
    got = getattr(z, name)()
    torchy.flush(got)
    with torchy.disabled():
        # Eager's own arccosine is no better, in complex128.
        slack = 2 * torch.finfo(torch.float64).eps if name == "acos" else limits.tiny
        assert ((got - want).abs() <= 6 * limits.eps * want.abs() + slack).all()


def other_entries():
    aten = torch.ops.aten
    unary = [torch.exp2, torch.expm1, torch.sinc, torch.sigmoid, aten.silu, torch.nan_to_num]
    yield from (
        (f.__name__, lambda a, _, f=f: f(a)) for f in (*unary, torch.isnan, aten.logical_not)
    )
    binary = [torch.pow, torch.logaddexp, torch.logical_and, torch.logical_or, torch.logical_xor]
    gradients = [aten.sigmoid_backward, aten.tanh_backward, aten.silu_backward]
    yield from ((f.__name__, f) for f in binary + gradients)
    for number in (0, 1, -1, -2, 0.5, -0.5, 2.5, 1j, 0j, -0j, 2 + 0j, complex(2, -0.0)):
        yield f"to the {number}", lambda a, _, number=number: a**number
        yield f"{number} to the", lambda a, _, number=number: number**a
    yield "addcmul", lambda a, b: a.addcmul(a, b)
    yield "addcdiv", lambda a, b: b.addcdiv(a, b, value=2j)
    yield "lerp", lambda a, b: a.lerp(b, b).nan_to_num(0, 0, 0)  # Its loops differ in their NaNs.
    yield "alpha", lambda a, b: a.sub(b, alpha=2j)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", [pytest.param(op, id=name) for name, op in other_entries()])
def test_a_formula_compiles_and_follows_eagers_through_special_values(op, dtype, jit):
    parts = [0.0, -0.0, 1.0, -2.0, 0.3, math.inf, -math.inf, math.nan]
    numbers = [complex(*pair) for pair in itertools.product(parts, parts)]
    with torchy.disabled():
        a, b = torch.tensor(list(itertools.product(numbers, numbers)), dtype=dtype).T.contiguous()
        want = torch.view_as_real(op(a, b).to(dtype))
    start_counting()
    torchy.flush(got := torch.view_as_real(op(a, b).to(dtype)))
    assert not left_to_aten()
    torch.testing.assert_close(got, want, equal_nan=True, rtol=1e-5, atol=1e-5)


REDUCTIONS = {
    "moments": lambda z: [*torch.var_mean(z, 1), *torch.std_mean(z, correction=0.5, keepdim=True)],
    "norms": lambda z: [torch.linalg.vector_norm(z, order, 0) for order in (math.inf, -math.inf)],
    "product": lambda z: [z.view(-1, 4).prod(1), z.view(-1, 2).T.prod(0, keepdim=True)],
    "logsumexp": lambda z: z.real.abs().add(z / 9).logsumexp(1),
    "truths": lambda z: [z.any(), z.all(0), z.any((0, 1), True), z.count_nonzero(1)],
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_large_reduction_compiles(name, dtype, jit):
    z = waves(512, 256, dtype=dtype)
    z[3] = 0
    assert_like_eager(lambda: REDUCTIONS[name](z), jit)
    assert counter("kernel_launches") > 0
    assert not left_to_aten()


@pytest.mark.parametrize("dim", [0, 1])
def test_a_short_product_lies_on_eagers_side_of_the_cut(dim, backend):
    def program():
        factors = torch.tensor([2, -2], dtype=torch.complex64).conj_physical().expand(65536, 2)
        return factors.movedim(1, dim).contiguous().prod(dim).sqrt()

    assert_like_eager(program, backend)


def test_a_variance_without_freedom_warns_every_time(backend):
    for _ in range(3):
        with pytest.warns(UserWarning, match="degrees of freedom"):
            (1 - waves(5000, 1)).var(1)


@pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="eager's loops differ"
)
def test_a_negation_that_eager_would_vectorise_fuses(jit):
    z = waves(16384)
    start_counting()
    torchy.flush((-z).exp())
    assert counter("kernel_launches") == 1
    assert not left_to_aten()


def test_a_complex_chain_is_one_kernel(jit):
    a, b = waves(N), waves(N, seed=1)
    start_counting()
    torchy.flush(((a * b.conj() + 1j).exp() / 2).abs() + (a - b).real)
    assert counter("kernel_launches") == 1
    assert not left_to_aten()


UNFUSED = {
    "negation": lambda z: (-z).neg_(),
    "tests": lambda z: z.isinf() | z.any() | z.isfinite(),
    "moments": lambda z: [z.var(), z.std(0), *torch.var_mean(z, 1), *torch.std_mean(z)],
    "dot": lambda z: [z[0].dot(z[1]), z.mv(z[0]), z.count_nonzero()],
    "vdot": lambda z: z[0].vdot(z[1]),
    "reductions": lambda z: z.prod(1) + z.sum(1) + z.mean() + z.norm(),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", UNFUSED)
def test_a_complex_op_with_no_kernel_does_not_cut_the_trace(name, dtype, auto):
    def program():
        return UNFUSED[name](1 - waves(201, 50, dtype=dtype).t())

    assert_like_eager(program, auto, exact=True)
    start_counting()
    program()
    assert counter("ops_immediate") == 0


def test_gradients_of_complex_ops(backend):
    def program():
        z = waves(9001).requires_grad_()
        (torch.exp(z * 0.3j) * z.conj()).abs().sum().backward()
        return z.grad

    assert_like_eager(program, backend)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda z: z > 0,
        lambda z: z.real.clone().add_(z),
        lambda z: z.clamp(0, 1),
        lambda z: z.amax(),
        lambda z: z.min(0),
        lambda z: z.aminmax(),
        lambda z: z.real.clone().fill_(1j),
        lambda z: torch.complex(z.real, z.real.double()),
    ],
)
def test_misuse_raises_as_in_eager(misuse, backend):
    assert_like_eager(lambda: outcome(lambda: misuse(1 - waves(9001))), backend)


@pytest.mark.parametrize(
    "discard",
    [
        torch.Tensor.float,
        lambda z: z.sum(dtype=torch.float),
        lambda z: z.cumsum(0, dtype=float),
        lambda z: torch.linalg.vector_norm(z[:, None], 0, 1),
    ],
)
def test_discarding_the_imaginary_part_warns_at_the_statement(discard, jit):
    warned_always = torch.is_warn_always_enabled()
    torch.set_warn_always(True)
    try:
        for _ in range(2):
            with pytest.warns(UserWarning, match="discards the imaginary"):
                discard(-waves(N))
    finally:
        torch.set_warn_always(warned_always)


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("dims", [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)])
@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (2, 1, 0)])
def test_sums_over_any_dimensions(order, dims, keep, auto):
    assert_like_eager(lambda: (1 - waves(50, 20, 40)).permute(order).mean(dims, keep), auto)


@pytest.mark.parametrize(
    ("shape", "reduce"),
    [
        ((200, 256), torch.sum),
        ((8192, 32), lambda z: z.sum(0)),
        ((8192, 32), lambda z: z.mean(0)),
        ((16384, 3), lambda z: z.prod(1)),
    ],
)
def test_a_reduction_that_a_kernel_would_lose_stays_with_aten(shape, reduce, auto):
    assert_like_eager(lambda: reduce(1 - waves(*shape)), auto, exact=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("product", [torch.dot, torch.vdot])
def test_a_long_dot_product_is_one_kernel(product, dtype, auto):
    def operands():
        z = waves(300_001).to(dtype)
        torchy.flush(z)
        return z + (1 + 2j), z.flip(0) + 3j

    assert_like_eager(lambda: product(*operands()), auto)
    assert "1 kernel" in str(torchy.explain(product(*operands())))
    with pytest.raises(RuntimeError, match="inconsistent tensor size"):
        product(operands()[0], operands()[1][1:])


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("name", ["sum", "mean", "var", "std", "logsumexp", "any"])
@pytest.mark.parametrize(
    ("shape", "dims"),
    [((1, 99), (1,)), ((99, 1), (0,)), ((1, 9, 1, 11), (1, 3)), ((1, 99), (0,)), ((99, 1), (1,))],
)
def test_a_reduction_keeps_the_other_dimensions_of_size_one(shape, dims, name, keep, jit):
    options = {"correction": 0} if name in ("var", "std") else {}
    assert_like_eager(lambda: getattr(1 - waves(*shape), name)(dims, keepdim=keep, **options), jit)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["sum", "mean"])
@pytest.mark.parametrize(
    ("shape", "dim"),
    [((70_000,), 0), ((30_000, 3), 1), ((4000, 20), 1), ((300, 400), 1), ((600, 500), 0)],
)
def test_a_sum_fuses_with_what_makes_its_terms(shape, dim, name, dtype, auto):
    def program():
        z = waves(*shape, dtype=dtype)
        torchy.flush(z)
        return getattr(z * z + 3, name)(dim) + 1j

    assert_like_eager(program, auto)
    assert ": 1 kernel\n" in str(torchy.explain(program()))


def test_real_and_complex_totals_share_a_split_kernel(jit):
    def program():
        z = waves(200_000) + 2
        return z.real.sum(), z.sum(), z.abs().max(), (z * z).sum()

    torchy.flush(*(totals := program()))
    assert_equal(totals, run_eagerly(program))


def test_a_small_quotient_into_its_own_input_has_eagers_bits(auto):
    def program():
        z = 1 - waves(15)
        return torch.div(z, waves(15, seed=1), out=z)

    assert_like_eager(program, auto, exact=True)


def test_a_test_for_infinity_has_eagers_strides(auto):
    assert_like_eager(lambda: (1 - waves(4, 1)).mT.isinf(), auto)


def test_an_angle_is_contiguous(backend):
    assert_like_eager(lambda: waves(200, 50).t().angle(), backend)


def test_an_infinite_part_spoils_the_other_in_a_mean(backend):
    z = torch.ones(40000, dtype=torch.complex64)
    z[5] = float("inf")
    mean = z.mean().item()
    assert mean.real == math.inf and math.isnan(mean.imag)


@pytest.mark.parametrize("order", [math.inf, -math.inf])
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_gradient_of_a_max_norm_finds_its_element(dtype, order, auto):
    def program():
        z = (waves(100, 200, dtype=dtype) / 3).detach().requires_grad_()
        torch.linalg.vector_norm(z, order, dim=1).sum().backward()
        return z.grad

    assert_like_eager(program, auto)
