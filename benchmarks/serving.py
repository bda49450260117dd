"""Throughput of one model served from one Python thread and from two, with one core each.

Blocks with one thread and with two take turns, and the scaling is the median of their ratios.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from benchmarks.processes import call_in_new_process, import_torchy, steady_malloc

BLOCK_SECONDS = 0.5
MODELS = ("mlp_float64", "mlp_float32", "transformer_block", "convolutions")


def build(name: str) -> Callable[[], float]:
    import torch
    from torch import nn

    if name.startswith("mlp"):
        dtype = torch.float64 if name == "mlp_float64" else torch.float32
        layers = [layer for _ in range(4) for layer in (nn.Linear(768, 768), nn.ReLU())]
        model, x = nn.Sequential(*layers).to(dtype), torch.rand(128, 768, dtype=dtype)
    elif name == "transformer_block":
        # Without batch_first, PyTorch does not run the block as one fused op.
        model, x = nn.TransformerEncoderLayer(512, 8, activation="gelu"), torch.rand(128, 1, 512)
    else:
        stages = [(nn.Conv2d(64, 64, 3), nn.BatchNorm2d(64), nn.ReLU()) for _ in range(4)]
        model, x = nn.Sequential(*sum(stages, ())), torch.rand(1, 64, 56, 56)
    model.eval()
    return torch.inference_mode()(lambda: model(x).sum().item())


def measure(name: str, lazy: bool, turns: int) -> tuple[float, float]:
    """Requests per second on one thread, and how many times that two threads answer."""
    import torch

    if lazy:
        import_torchy()
    torch.set_num_threads(1)
    request = build(name)

    def serve(until: float) -> float:
        start, answered = time.perf_counter(), 0
        while time.perf_counter() < until:
            request()
            answered += 1
        return answered / (time.perf_counter() - start)

    with ThreadPoolExecutor(2) as pool:

        def throughput(threads: int) -> float:
            return sum(pool.map(serve, [time.perf_counter() + BLOCK_SECONDS] * threads))

        blocks = [(throughput(1), throughput(2)) for _ in range(turns + 2)][2:]
    one_thread = statistics.median(one for one, _ in blocks)
    return one_thread, statistics.median(two / one for one, two in blocks)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("--turns", type=int, default=7, help="timed blocks of each kind")
    turns = parser.parse_args().turns
    if turns < 1:
        parser.error("--turns must be at least 1")
    steady_malloc()
    for name in MODELS:
        columns = []
        for mode in ("eager", "torchy"):
            rate, scaling = call_in_new_process(measure, name, mode == "torchy", turns)
            columns.append(f"{mode} {rate:.0f} requests/s, {scaling:.2f}x on two threads")
        print(f"{name}: {' | '.join(columns)}", flush=True)


if __name__ == "__main__":
    main()
