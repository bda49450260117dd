"""An op's bits depend on its inputs, and not on what is compiled, pending or shared."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from support.runtime import (
    assert_equal,
    assert_like_eager,
    compiling,
    counter,
    run_eagerly,
    start_counting,
    using,
)
from support.values import rand

import torchy
from torchy import _C


def gradient_of(function):
    def gradient(x):
        x = x.detach().requires_grad_()
        y = function(x)
        # The convolution hands its gradient back in channels-last.
        return torch.autograd.grad(F.conv2d(y, weight(16, y.size(1), 3, 3)).tanh().sum(), x)[0]

    return gradient


def weight(*sizes):
    return rand(*sizes, seed=7) * 0.1


def batch_norm(x, training):
    return F.batch_norm(x, weight(16), weight(16).abs(), weight(16), weight(16), training)


IMAGE_OPS = {
    "tanh": torch.tanh,
    "small_sigmoid": lambda x: x[0, :, :5].sigmoid(),
    "column": lambda x: x[0, :, :20].reshape(-1, 40)[:, :1].sigmoid(),
    "logcumsumexp": lambda x: x.logcumsumexp(1),
    "scaled_broadcast": lambda x: x.add(weight(36, 1), alpha=3.3)[..., :7].sub(1.7, alpha=0.3),
    "sum": torch.sum,
    "sum_of_channels": lambda x: x.sum(1),
    "sum_by_channel": lambda x: x.sum((0, 2, 3)),
    "sum_of_a_broadcast": lambda x: (x * weight(16, 1, 1)).flatten(1).sum(1),
    "half_mean": lambda x: x.bfloat16().mean((2, 3)),
    "float64_variance": lambda x: x.double().var((0, 3)),
    "product_of_terms": lambda x: (x * 0.1 + 1).prod(1),
    "softmax": lambda x: x.softmax(1),
    "layer_norm": lambda x: F.layer_norm(x.permute(0, 2, 3, 1), [16]),
    "group_norm": lambda x: F.group_norm(x, 4),
    "batch_norm": lambda x: batch_norm(x, training=True),
    "eval_batch_norm": lambda x: batch_norm(x, training=False),
    "padded_convolution": lambda x: F.conv2d(F.pad(x, (1, 1, 1, 1)), weight(16, 16, 3, 3)),
    "padded_depthwise": lambda x: F.conv2d(F.pad(x, (2,) * 4), weight(16, 1, 5, 5), groups=16),
    "batched_product": lambda x: x.flatten(2).mT @ weight(16, 64),
    "row_times_matrix": lambda x: weight(1, 16) @ x.flatten(2),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x),
}
RESIZING = {
    "average_pool": lambda x: F.avg_pool2d(x, 3, 2, 1),
    "adaptive_pool": lambda x: F.adaptive_avg_pool2d(x, (7, 9)),
    "max_pool": lambda x: F.max_pool2d(x, 3, 2),
    "nearest": lambda x: F.interpolate(x, scale_factor=3),
    "bilinear": lambda x: F.interpolate(x, (50, 61), mode="bilinear"),
    "bicubic": lambda x: F.interpolate(x, (20, 21), mode="bicubic"),
    "antialiased": lambda x: F.interpolate(x, (11, 13), mode="bilinear", antialias=True),
    "convolution": lambda x: F.conv2d(x, weight(16, 16, 3, 3)),
}
IMAGE_OPS |= RESIZING | {f"{name}_gradient": gradient_of(op) for name, op in RESIZING.items()}
IMAGE_OPS["batch_norm_gradient"] = gradient_of(IMAGE_OPS["batch_norm"])


def image():
    """Pending, and in channels-last behind eager's strides."""
    return F.conv2d(rand(6, 16, 38, 42), weight(16, 16, 3, 3))


def stored_image():
    torchy.flush(result := image())
    return result


@pytest.mark.parametrize("name", IMAGE_OPS)
def test_the_bits_are_those_of_the_first_call(name, auto):
    op = IMAGE_OPS[name]
    with compiling("never"):
        torchy.flush(first := op(image()))
    assert_equal(first, run_eagerly(lambda: op(stored_image())), tolerance=2e-2)
    with compiling("always"):
        assert_equal(op(image()), first, exact=True)
        assert_equal(op(stored_image()), first, exact=True)
    assert_equal(op(torch.from_numpy(image().numpy())), first, exact=True)
    with ThreadPoolExecutor(1) as pool:
        assert_equal(pool.submit(lambda: op(image())).result(), first, exact=True)
    _C.step_aside()
    assert_equal(op(image()), first, exact=True)


CORNERS = {
    "amax": lambda x, y: torch.cat([(x * 0).amax(0), (y * 0).amin(1), (x * 0).max()[None]]),
    "aminmax": lambda x, y: torch.stack((x * 0).aminmax()),
    "maximum": lambda x, y: torch.maximum(x, y) + torch.fmin(x, y),
    "clamp": lambda x, y: x.clamp(y, y + 1),
    "lerp": lambda x, y: x.lerp(y, 1.0),
    "remainder": lambda x, y: (x * 3e38) % (y * 1e-30),
    "hardtanh_gradient": lambda x, y: torch.ops.aten.hardtanh_backward(y, x / x, 0, 6),
}


@pytest.mark.parametrize("side", [19, 301])
@pytest.mark.parametrize("name", CORNERS)
def test_so_are_they_where_eagers_own_loops_differ(name, side, auto):
    def bits():
        result = CORNERS[name](*(rand(side, side, seed=seed).round() for seed in (1, 2)))
        strided = CORNERS[name](rand(side, side).round().t(), rand(side, side, seed=2).round())
        return [part.nan_to_num(7).view(torch.int32).clone() for part in (result, strided)]

    with compiling("never"):
        torchy.flush(*(first := bits()))
    with compiling("always"):
        assert_equal(bits(), first, exact=True)


INTO = {
    "plain": lambda x, out: torch.tanh(x, out=out),
    "column": lambda x, out: torch.atan2(x[:, :1], x[:, 1:2], out=out),
    "power_of_a_number": lambda x, out: torch.pow(1.7, x, out=out),
    "generated": lambda x, out: torch.ops.aten.add.Scalar_out(x, 0.3, 0.7, out=out),
}


@pytest.mark.parametrize("circumstance", ["usual", "shared", "aside"])
@pytest.mark.parametrize("name", INTO)
def test_an_empty_out_gets_the_bits_of_one_that_has_its_size(name, circumstance, auto):
    x, out = rand(150, 200).t(), torch.empty(0)
    want = run_eagerly(lambda: INTO[name](x, torch.empty(0)))
    if circumstance == "shared":
        x = torch.from_numpy(x.numpy())
    if circumstance == "aside":
        _C.step_aside()
    torchy.flush(first := INTO[name](x, out).clone())
    assert_equal(out, want)
    assert_equal(INTO[name](x, out).clone(), first, exact=True)


@pytest.mark.parametrize("function", [torch.sigmoid, torch.sum, lambda x: x.softmax(0)])
def test_a_small_op_keeps_eagers_bits_however_hot(function, auto):
    def program():
        return function(rand(1001) * 3 + 1) * 2

    with compiling("always"):
        assert_equal(program(), run_eagerly(program), exact=True)
    assert counter("kernel_launches") > 0


@pytest.mark.parametrize("form", ["in_place", "out"])
def test_a_write_to_shared_memory_has_the_same_bits_and_is_seen_at_once(form, auto):
    private = rand(300, 100)
    array = private.clone().numpy()
    shared = torch.from_numpy(array)
    for x in (private, shared):
        part = x[:, 10:70]
        part.sigmoid_() if form == "in_place" else torch.sigmoid(part.clone(), out=part)
    assert array.tobytes() == private.numpy().tobytes()


BETWEEN_COLUMNS = {
    "in_place": lambda x: x[:, :1].pow_(x[:, 1:]),
    "out": lambda x: torch.sigmoid(x[:, :1], out=x[:, 1:]),
    "onto_itself": lambda x: torch.tanh(x[:, :1], out=x[:, :1]),
}


@pytest.mark.parametrize("name", BETWEEN_COLUMNS)
def test_so_has_one_between_views_of_one_tensor(name, auto):
    private = rand(2000, 2).abs()
    shared = torch.from_numpy(private.clone().numpy())
    for x in (private, shared):
        BETWEEN_COLUMNS[name](x)
    assert_equal(shared, private, exact=True)


def test_verifying_such_a_write_raises_no_alarm():
    with using("auto", verify=True):
        x = torch.from_numpy(torch.full((9001,), 2.0).numpy())
        x[:].atan2_(x[:])
        assert _C.first_mismatch() is None


@pytest.mark.parametrize("method", ["index_put", "index_put_"])
@pytest.mark.parametrize("shared", range(3))
@pytest.mark.parametrize("row", [(), (8,)])
def test_terms_are_added_by_index_in_one_order_on_shared_memory(method, shared, row, auto):
    def total(to_share):
        operands = [rand(10, *row), rand(200_000).mul(3).long() % 10, rand(200_000, *row)]
        if to_share is not None:
            operands[to_share] = torch.from_numpy(operands[to_share].numpy())
        table, index, terms = operands
        return getattr(table, method)((index,), terms, accumulate=True)

    assert_equal(total(shared), total(None), exact=True)


LONE_OPS = {
    "unary": lambda x: x.tanh(),
    "of_integers": lambda x: x.mul(9).long().sin(),
    "with_a_number": lambda x: x.abs() ** 1.7,
    "binary": lambda x: torch.atan2(x, x.flip(0)),
    "with_parameters": lambda x: F.softplus(x.double(), beta=1.5, threshold=2),
}


@pytest.mark.parametrize("name", LONE_OPS)
def test_a_thread_that_has_stepped_aside_needs_no_flush_for_them(name, auto):
    with compiling("never"):
        torchy.flush(first := LONE_OPS[name](rand(90, 101)))
        torchy.flush(x := rand(90, 101))
        _C.step_aside()
        start_counting()
        again = LONE_OPS[name](x)
    assert counter("ops_deferred") == 0
    assert_equal(again, first, exact=True)


def test_an_overlapping_write_to_shared_memory_still_raises(auto):
    x = torch.from_numpy(rand(20_000).numpy())
    with pytest.raises(RuntimeError, match="single memory location"):
        torch.tanh(x[1:], out=x[:-1])


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, -0.5, -1, -2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_powers_that_count_as_exact_are(dtype, exponent, jit):
    def program():
        x = rand(10_007).to(dtype) * 50
        return x**exponent, x[::3] ** exponent

    assert_equal(program(), run_eagerly(program), exact=True)


@pytest.mark.parametrize("rows", [5, 7, 30, 64])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_column_sums_have_the_same_bits_however_many_share_a_kernel(rows, dtype, auto):
    tables = [rand(rows, 2000, seed=seed).to(dtype) for seed in range(12)]

    def total(between):
        return sum(between(table.sum(0)) for table in tables)

    with compiling("always"):
        apart = total(lambda part: (torchy.flush(part), part)[1])
        start_counting()
        together = total(lambda part: part)
        torchy.flush(together)
    assert counter("kernel_launches") == 1
    assert_equal(together, apart, exact=True)


@pytest.mark.parametrize(("dtype", "width"), [(torch.float32, 64), (torch.float64, 32)])
def test_a_column_sum_that_a_kernel_would_lose_stays_with_aten(dtype, width, auto):
    assert_like_eager(lambda: (rand(8192, width).to(dtype) / 3).sum(0), auto, exact=True)


@pytest.mark.parametrize("reduce", [torch.sum, torch.mean, torch.var, torch.norm])
def test_one_column_of_doubles_is_reduced_by_aten(reduce, auto):
    assert_like_eager(lambda: reduce((rand(70000, 6).double() / 3)[:, 1]), auto, exact=True)
