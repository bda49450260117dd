"""Time each rewritten op alone and read at once, beside eager PyTorch, on both sides of its limit.

With nothing to fuse, that is where a rewrite can lose. Any deferred op then pays for its flush, so
a call that trails eager is timed again without its rewrite, under the `replay` backend.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

import torchy
from torchy import _runtime

GOAL = 0.95
SIZES = tuple(1 << power for power in (*range(16, 23), 24))
TRIES = 5
WARM_UP = 0.3  # Seconds.

aten = torch.ops.aten
Call = tuple[Any, ...]  # A function and its arguments.


def rows(n: int, length: int) -> torch.Tensor:
    return torch.rand(-(-n // length), length)


def images(n: int, channels: int = 64, side: int = 16, last: bool = False) -> torch.Tensor:
    batch = torch.randn(-(-n // (channels * side * side)), channels, side, side)
    return batch.contiguous(memory_format=torch.channels_last) if last else batch


def picks(count: int, among: int) -> torch.Tensor:
    return torch.randint(among, (count,))


def batch_norm(x: torch.Tensor) -> Call:
    return (F.batch_norm, x, *(torch.rand(x.size(1)) for _ in range(4)), True)


def batch_norm_gradient(x: torch.Tensor) -> Call:
    weight, mean, scale = (torch.rand(x.size(1)) for _ in range(3))
    op = aten.native_batch_norm_backward
    return op, x + 1, x, weight, None, None, mean, scale, True, 1e-5, [True] * 3


def layer_norm(x: torch.Tensor) -> Call:
    return F.layer_norm, x, x.shape[1:], torch.rand(x.size(1)), torch.rand(x.size(1))


def softmax_gradient(op: Any, x: torch.Tensor) -> Call:
    return op, x, x - 1, 1, x.dtype


def class_loss(loss: Any, x: torch.Tensor) -> Call:
    return loss, x, picks(*x.shape)


def class_loss_gradient(x: torch.Tensor) -> Call:
    one = torch.tensor(1.0)
    return aten.nll_loss_backward, one, x, picks(*x.shape), None, 1, -100, one


def masked_assignment(x: torch.Tensor, mask: torch.Tensor) -> Call:
    return torch.Tensor.index_put_, x, (mask,), x[mask]


def photo_filter(x: torch.Tensor) -> Call:
    return F.conv2d, x, torch.rand(3, 1, 3, 3), None, 1, 1, 1, 3


def depthwise(x: torch.Tensor, taps: int) -> Call:
    channels = x.size(1)
    return F.conv2d, x, torch.rand(channels, 1, taps, taps), None, 1, taps // 2, 1, channels


def convolution(x: torch.Tensor, outputs: int) -> Call:
    return F.conv2d, x, torch.rand(outputs, x.size(1), 3, 3), torch.rand(outputs), 1, 1


def convolution_step(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """A gradient shares its changes of layout with the layer, so they are timed together."""
    leaves = x.detach().requires_grad_(), weight.detach().requires_grad_()
    gradients = torch.autograd.grad(F.conv2d(*leaves, padding=1).square().sum(), leaves)
    torchy.flush(*gradients)
    return gradients[0]


def pool_gradient(x: torch.Tensor) -> Call:
    return aten.avg_pool2d_backward, F.avg_pool2d(x, 2), x, [2], [2], [0], False, True, None


def resize(x: torch.Tensor, factor: float, mode: str, antialias: bool = False) -> Call:
    return F.interpolate, x, None, factor, mode, None, None, antialias


CALLS: dict[str, Callable[[int], Call]] = {
    "exp": lambda n: (torch.exp, rows(n, 256)),
    "bfloat16_gelu": lambda n: (F.gelu, rows(n, 256).bfloat16()),
    "gelu": lambda n: (F.gelu, rows(n, 256)),
    "sum": lambda n: (torch.sum, rows(n, 256)),
    "sum_rows": lambda n: (torch.sum, rows(n, 256), 1),
    "sum_short_rows": lambda n: (torch.sum, rows(n, 8), 1),
    "sum_columns": lambda n: (torch.sum, rows(n, 256), 0),
    "sum_64_columns": lambda n: (torch.sum, rows(n, 64), 0),
    "sum_32_double_columns": lambda n: (torch.sum, rows(n, 32).double(), 0),
    "sum_96_double_columns": lambda n: (torch.sum, rows(n, 96).double(), 0),
    "sum_200_double_columns": lambda n: (torch.sum, rows(n, 200).double(), 0),
    "sum_doubles": lambda n: (torch.sum, rows(4 * n, 1).double()),
    "mean_64_columns": lambda n: (torch.mean, rows(n, 64), 0),
    "mean_32_double_columns": lambda n: (torch.mean, rows(n, 32).double(), 0),
    "mean_128_columns": lambda n: (torch.mean, rows(n, 128), 0),
    "bfloat16_norm": lambda n: (torch.linalg.vector_norm, rows(n, 64).bfloat16(), 2, 1),
    "nansum": lambda n: (torch.nansum, rows(n, 200), 1),
    "amax_64": lambda n: (torch.amax, rows(n, 64), 1),
    "sum_one_column": lambda n: (torch.sum, rows(6 * n, 6)[:, 0]),
    "var_one_double_column": lambda n: (torch.var, rows(6 * n, 6).double()[:, 0]),
    "column_product": lambda n: (torch.mul, *rows(6 * n, 6).unbind(1)[::3]),
    "complex_column_product": lambda n: (torch.mul, *rows(3 * n, 3).cfloat().unbind(1)[:2]),
    "var": lambda n: (torch.var, rows(n, 256)),
    "norm": lambda n: (torch.linalg.vector_norm, rows(n, 256), 2, 1),
    "mse_loss": lambda n: (F.mse_loss, rows(n, 256), rows(n, 256)),
    "huber_loss": lambda n: (F.huber_loss, rows(n, 256), rows(n, 256)),
    "glu": lambda n: (F.glu, rows(n, 256)),
    "dot": lambda n: (torch.dot, torch.rand(n), torch.rand(n)),
    "mv": lambda n: (torch.mv, rows(n, 512), torch.rand(512)),
    "tiny_products": lambda n: (torch.bmm, images(n, 1, 3)[:, 0], images(n, 1, 3)[:, 0]),
    "tiny_products_transposed": lambda n: (
        torch.bmm,
        images(n, 1, 8)[:, 0],
        images(n, 1, 8)[:, 0].mT,
    ),
    "cross": lambda n: (torch.linalg.cross, rows(n, 3), rows(n, 3)),
    "tiny_products_by_vectors": lambda n: (
        torch.bmm,
        images(n, 1, 8)[:, 0],
        rows(n // 8, 8)[..., None],
    ),
    "amax": lambda n: (torch.amax, rows(n, 256), 1),
    "maximum": lambda n: (torch.maximum, rows(n, 256), rows(n, 256)),
    "complex_sqrt": lambda n: (torch.sqrt, torch.randn(n, dtype=torch.complex64)),
    "complex_neg": lambda n: (torch.neg, rows(n, 256).cfloat()),
    "complex_lerp": lambda n: (torch.lerp, rows(n, 256).cfloat(), rows(n, 256).cfloat(), 0.3),
    "complex_prod": lambda n: (torch.prod, rows(n, 3).cfloat(), 1),
    "complex_var": lambda n: (torch.var, rows(n, 256).cfloat(), 1),
    "complex_any": lambda n: (torch.any, rows(n, 256).cfloat(), 1),
    "complex_sum_16_columns": lambda n: (torch.sum, rows(n, 16).cdouble(), 0),
    "complex_sum": lambda n: (torch.sum, rows(n, 256).cfloat()),
    "complex_sum_rows": lambda n: (torch.sum, rows(n, 128).cfloat(), 1),
    "complex_sum_short_rows": lambda n: (torch.sum, rows(n, 24).cfloat(), 1),
    "complex_mean": lambda n: (torch.mean, rows(n, 256).cdouble(), 1),
    "complex_vdot": lambda n: (torch.vdot, torch.rand(n).cfloat(), torch.rand(n).cfloat()),
    "complex_sum_32_columns": lambda n: (torch.sum, rows(n, 32).cfloat(), 0),
    "complex_sum_64_columns": lambda n: (torch.sum, rows(n, 64).cfloat(), 0),
    "complex_sum_columns": lambda n: (torch.sum, rows(n, 256).cfloat(), 0),
    "softmax": lambda n: (torch.softmax, rows(n, 100), 1),
    "log_softmax": lambda n: (torch.log_softmax, rows(n, 100), 1),
    "log_softmax_128": lambda n: (torch.log_softmax, rows(n, 128), 1),
    "log_softmax_columns": lambda n: (torch.log_softmax, rows(n, n // 64), 0),
    "log_softmax_classes": lambda n: (torch.log_softmax, images(n, 16, 64), 1),
    "softmax_classes": lambda n: (torch.softmax, images(n, 24, 32), 1),
    "softmax_gradient_classes": lambda n: softmax_gradient(
        aten._softmax_backward_data, images(n, 16, 64)
    ),
    "softmax_gradient": lambda n: softmax_gradient(aten._softmax_backward_data, rows(n, 100)),
    "log_softmax_gradient": lambda n: softmax_gradient(
        aten._log_softmax_backward_data, rows(n, 100)
    ),
    "cross_entropy": lambda n: class_loss(F.cross_entropy, rows(n, 64)),
    "nll_loss": lambda n: class_loss(F.nll_loss, rows(n, 100)),
    "nll_loss_gradient": lambda n: class_loss_gradient(rows(n, 100)),
    "layer_norm_64": lambda n: layer_norm(rows(n, 64)),
    "layer_norm_128": lambda n: layer_norm(rows(n, 128)),
    "layer_norm_512": lambda n: layer_norm(rows(n, 512)),
    "batch_norm": lambda n: batch_norm(images(n)),
    "batch_norm_last": lambda n: batch_norm(images(n, last=True)),
    "batch_norm_rows": lambda n: batch_norm(rows(n, 128)),
    "batch_norm_gradient": lambda n: batch_norm_gradient(images(n)),
    "batch_norm_gradient_last": lambda n: batch_norm_gradient(images(n, last=True)),
    "group_norm": lambda n: (F.group_norm, images(n, 32, 32), 8),
    "group_norm_last": lambda n: (F.group_norm, images(n, 32, 32, last=True), 8),
    "group_norm_wide_last": lambda n: (F.group_norm, images(n, 320, 32, last=True), 32),
    "avg_pool": lambda n: (F.avg_pool2d, images(n), 2),
    "photo_pool": lambda n: (F.avg_pool2d, images(n, 3, 128), 2),
    "photo_pool_gradient": lambda n: pool_gradient(images(n, 3, 128)),
    "max_pool": lambda n: (F.max_pool2d, images(n), 2),
    "pointwise_convolution": lambda n: (F.conv2d, images(n, 32, 64), torch.rand(32, 32, 1, 1)),
    "narrow_convolution": lambda n: (F.conv2d, images(n, 32, 64), torch.rand(8, 32, 1, 1)),
    "widening_convolution": lambda n: (F.conv2d, images(n // 32, 1, 32), torch.rand(32, 1, 1, 1)),
    "thin_convolution": lambda n: convolution(images(n // 2, 8, 28), 16),
    "thin_convolution_small": lambda n: convolution(images(n, 16, 14), 16),
    "first_convolution": lambda n: convolution(images(n // 16, 3, 128), 64),
    "last_convolution": lambda n: convolution(images(n, 64, 32), 3),
    "thin_convolution_last": lambda n: convolution(images(n // 2, 8, 128, last=True), 16),
    "thin_step": lambda n: (convolution_step, images(n, 16, 14), torch.rand(16, 16, 3, 3)),
    "convolution_step": lambda n: (
        convolution_step,
        images(n // 8, 3, 32),
        torch.rand(16, 3, 3, 3),
    ),
    "depthwise": lambda n: depthwise(images(n, 128, 32), 3),
    "depthwise_small": lambda n: depthwise(images(n // 8, 96, 7), 7),
    "photo_filter": lambda n: photo_filter(images(n, 3, 128, last=True)),
    "thumbnail_filter": lambda n: photo_filter(images(n // 16, 3, 16)),
    "photo_reflection": lambda n: (
        lambda x: F.pad(x + 1, (2, 2, 2, 2), "reflect"),
        images(n, 3, 128, last=True),
    ),
    "reflection": lambda n: (F.pad, images(n), (1, 1, 1, 1), "reflect"),
    "reflection_16_last": lambda n: (F.pad, images(n, 16, 64, last=True), (1, 1, 1, 1), "reflect"),
    "reflection_64_last": lambda n: (F.pad, images(n, last=True), (1, 1, 1, 1), "reflect"),
    "circular_tiny_planes": lambda n: (F.pad, images(n, 8, 4), (1, 1, 1, 1), "circular"),
    "circular_with_graph": lambda n: (
        F.pad,
        images(n, 8, 4).requires_grad_(),
        (1,) * 4,
        "circular",
    ),
    "reflection_1d": lambda n: (F.pad, rows(n, 1024), (8, 8), "reflect"),
    "nearest_up": lambda n: resize(images(n // 4, 4, 128), 2, "nearest"),
    "nearest_uneven": lambda n: resize(images(n // 4, 4, 128), 1.5, "nearest"),
    "nearest_uneven_photo": lambda n: resize(images(2 * n, 1, 256), 1.5, "nearest"),
    "nearest_down": lambda n: resize(images(n, 1, 256), 0.5, "nearest"),
    "bilinear_up": lambda n: resize(images(n // 4, 4, 128), 2, "bilinear"),
    "bilinear_down": lambda n: resize(images(n, 1, 256), 0.75, "bilinear"),
    "bicubic_down": lambda n: resize(images(n, 1, 256), 0.3, "bicubic"),
    "antialiased": lambda n: resize(images(n, 1, 256), 0.3, "bilinear", antialias=True),
    "linear_signal": lambda n: resize(rows(n, 32768)[None], 1.5, "linear"),
    "embedding": lambda n: (F.embedding, picks(n // 64, 1000), torch.rand(1000, 64)),
    "subscript": lambda n: (torch.Tensor.__getitem__, torch.rand(n), picks(n, n)),
    "masked_rows": lambda n: (torch.Tensor.__getitem__, rows(n, 1), rows(n, 1) < 0.5),
    "masked_assignment": lambda n: masked_assignment(torch.rand(n), torch.rand(n) < 0.5),
    "index_add": lambda n: (torch.index_add, rows(64000, 64), 0, picks(n // 64, 1000), rows(n, 64)),
    "index_add_columns": lambda n: (
        torch.index_add,
        rows(n, 256),
        1,
        picks(256, 256),
        rows(n, 256),
    ),
    "masked_columns": lambda n: (lambda x, m: x[:, m], rows(n, n // 2), torch.rand(n // 2) < 0.9),
    "sort_sorted_rows": lambda n: (torch.sort, rows(n, 32).sort().values),
    "sort_short_rows": lambda n: (torch.sort, rows(n, 128)),
    "bucketize": lambda n: (torch.bucketize, torch.rand(n), torch.linspace(0, 1, 10)),
    "cumsum": lambda n: (torch.cumsum, rows(n, 256), 1),
    "cumsum_columns": lambda n: (torch.cumsum, rows(n, 24).double(), 0),
}


def seconds_per_call(call: Call, repeats: int) -> float:
    function, *arguments = call
    start = time.perf_counter()
    for _ in range(repeats):
        result = function(*arguments)
        (result[0] if isinstance(result, tuple) else result).data_ptr()
    return (time.perf_counter() - start) / repeats


def measure(call: Call, warm_up: float = WARM_UP) -> tuple[float, float]:
    """Eager's time and Torchy's, once its kernels are compiled, and with no pause."""
    end = time.perf_counter() + warm_up
    while time.perf_counter() < end:
        torchy.enable()
        seconds_per_call(call, 1)
    repeats = max(2, int(0.002 / seconds_per_call(call, 2)))
    turns = []
    for _ in range(9):
        with torchy.disabled():
            seconds_per_call(call, 1)
            eager = seconds_per_call(call, repeats)
        torchy.enable()
        seconds_per_call(call, 1)
        turns.append((eager, seconds_per_call(call, repeats)))
    eager, lazy = map(statistics.median, zip(*turns, strict=True))
    return eager, lazy


def speed_up(call: Call, backend: str, warm_up: float = WARM_UP) -> float:
    _runtime.configure(backend=backend)
    eager, lazy = measure(call, warm_up)
    return eager / lazy


def speed_ups(name: str, size: int) -> tuple[float, float]:
    """Over eager, and over the same call deferred whole if it trails eager."""
    if (first := speed_up(CALLS[name](size), "auto")) >= GOAL:
        return first, first
    # Where the operands lie in memory moves a time by a tenth, so each try has its own.
    calls = [CALLS[name](size) for _ in range(TRIES)]
    turns = [(speed_up(call, "auto"), speed_up(call, "replay")) for call in calls]
    rewritten, whole = map(statistics.median, zip(*turns, strict=True))
    return rewritten, rewritten / min(whole, 1)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rewrites", description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(CALLS))
    names = parser.parse_args().names or list(CALLS)
    if unknown := set(names) - set(CALLS):
        parser.error(f"unknown op {min(unknown)!r}: use {', '.join(CALLS)}")
    print(f"{'over eager (over replay)':26}", *(f"{size:<12}" for size in SIZES))
    short = 0
    for name in names:
        cells = []
        for size in SIZES:
            over_eager, over_whole = speed_ups(name, size)
            cells.append(f"{over_eager:.2f}x" + f" ({over_whole:.2f})" * (over_eager < GOAL))
            short += over_whole < GOAL
        print(f"{name:26}", *(f"{cell:12}" for cell in cells), flush=True)
    print(f"{short} of {len(names) * len(SIZES)} lose by their rewrite")
    return int(short > 0)


if __name__ == "__main__":
    sys.exit(main())
