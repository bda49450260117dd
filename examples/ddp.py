"""DistributedDataParallel over gloo, on two processes of one machine.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/ddp.py

Each process has its own trace. A collective computes the tensors that it sends, and the work
between two collectives stays lazy.
"""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import torchy


def train(steps: int) -> tuple[nn.Module, list[float]]:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 1))
    parallel = DistributedDataParallel(model)
    optimizer = torch.optim.SGD(parallel.parameters(), lr=0.05, momentum=0.9)
    shard = torch.Generator().manual_seed(dist.get_rank())
    losses = []
    for _ in range(steps):
        batch = torch.randn(256, 32, generator=shard)
        target = batch[:, :4].sum(1, keepdim=True).tanh()
        optimizer.zero_grad()
        loss = (parallel(batch) - target).square().mean()
        loss.backward()
        mean_loss = loss.detach() / dist.get_world_size()
        summing = dist.all_reduce(mean_loss, async_op=True)
        optimizer.step()
        summing.wait()
        losses.append(mean_loss.item())
    return model, losses


if __name__ == "__main__":
    dist.init_process_group("gloo")
    _, history = train(steps=50)
    if dist.get_rank() == 0:
        print(f"loss {history[0]:.4f} -> {history[-1]:.4f}")
        print(torchy.stats.report())
    dist.destroy_process_group()
