"""Micro-batched pipeline training: one worker thread per stage, checkpoints and a skip connection.

    python examples/pipeline.py

Nothing here knows about Torchy but the import. Zero-size "phony" tensors add edges to the autograd
graph, so that every stage runs the backward passes of its micro-batches last to first.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

import torchy

WIDTH = 64


class Fork(torch.autograd.Function):
    """Passes a tensor on, with a phony whose gradient must arrive before its own goes further."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> tuple[Tensor, Tensor]:
        return tensor.detach(), torch.empty(0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, phony_gradient: Tensor) -> Tensor:
        return gradient


class Join(torch.autograd.Function):
    """Passes a tensor on, and makes it depend on a phony."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, phony: Tensor) -> Tensor:
        return tensor.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


class Pipeline(nn.Module):
    """The first stage's output also goes straight to the last stage."""

    def __init__(self, stages: int, micro_batches: int, *, reentrant: bool = False) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Dropout(0.1))
            for _ in range(stages)
        )
        self.micro_batches = micro_batches
        self.reentrant = reentrant
        self.backward_order: list[tuple[int, int]] = []

    def forward(self, batch: Tensor) -> Tensor:
        lanes = list(batch.requires_grad_().chunk(self.micro_batches))
        skips: dict[int, Tensor] = {}
        with ExitStack() as stack:
            workers = [stack.enter_context(ThreadPoolExecutor(1)) for _ in self.stages]
            for clock in range(len(lanes) + len(workers) - 1):
                cells = [(lane, clock - lane) for lane in range(len(lanes))]
                cells = [(lane, stage) for lane, stage in cells if 0 <= stage < len(workers)]
                for lane, _ in cells:
                    if lane > 0:
                        lanes[lane - 1], phony = Fork.apply(lanes[lane - 1])
                        lanes[lane] = Join.apply(lanes[lane], phony)
                # Stages share one generator for dropout, so they take turns to stay reproducible.
                for lane, stage in cells:
                    task = workers[stage].submit(self._run, lane, stage, lanes[lane], skips)
                    lanes[lane] = task.result()
        return torch.cat(lanes)

    def _run(self, lane: int, stage: int, tensor: Tensor, skips: dict[int, Tensor]) -> Tensor:
        if stage == len(self.stages) - 1:
            tensor = tensor + skips.pop(lane)
        output: Tensor = checkpoint(self.stages[stage], tensor, use_reentrant=self.reentrant)
        output.register_hook(lambda _: self.backward_order.append((stage, lane)))
        if stage == 0:
            skips[lane] = output
        return output


def train(model: Pipeline, steps: int) -> list[float]:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)
    losses = []
    for _ in range(steps):
        batch = torch.randn(128, WIDTH)
        target = batch.roll(1, 1).relu()
        optimizer.zero_grad()
        loss = (model(batch) - target).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    torch.manual_seed(0)
    history = train(Pipeline(stages=3, micro_batches=4), steps=40)
    print(f"loss {history[0]:.4f} -> {history[-1]:.4f}")
    print(torchy.stats.report())
