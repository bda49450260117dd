"""One rank under torchrun: compares collectives and the DDP example with their eager runs."""

import runpy

import torch
import torch.distributed as dist
from support.processes import EXAMPLES
from support.runtime import BACKENDS, assert_like_eager, using
from support.values import LARGE, N, rand


def own(size=N):
    return rand(size, seed=dist.get_rank()) * 2 + 1


def blocking_collectives():
    summed, sent, reduced = own(), own(), own()
    before = summed * 3 + sent
    gathered, flat = [torch.zeros(N) + rank for rank in range(2)], torch.zeros(2 * N)
    dist.all_reduce(summed)
    dist.broadcast(sent, src=1)
    dist.all_reduce(reduced[::1][5:], op=dist.ReduceOp.MAX)
    dist.all_gather(gathered, summed - own())
    dist.all_gather_into_tensor(flat, own())
    return summed + 1, sent + 1, reduced + 1, torch.stack(gathered), flat * 2, before


def asynchronous_collectives():
    results = []
    for step in range(4):
        summed = own(LARGE) + step
        before = summed * 2
        work = dist.all_reduce(summed, async_op=True)
        meanwhile = own() * 5
        work.wait()
        after = summed * 2
        dist.all_reduce(summed.add_(1), async_op=True).wait()
        results += [summed, after, before, meanwhile]
    return results


def point_to_point():
    peer, sent, received = 1 - dist.get_rank(), own(), torch.zeros(N) + 7
    before = received * 2
    for work in [dist.isend(sent, peer), dist.irecv(received, peer)]:
        work.wait()
    sent.zero_()
    return received + 1, before


def data_parallel_training():
    model, losses = runpy.run_path(str(EXAMPLES / "ddp.py"))["train"](steps=6)
    return losses, list(model.parameters())


def main():
    dist.init_process_group("gloo")
    for backend in BACKENDS:
        with using(backend):
            for program in (blocking_collectives, asynchronous_collectives, point_to_point):
                assert_like_eager(program, backend, exact=True, deferred=5)
            assert_like_eager(data_parallel_training, backend, deferred=60)
    print(f"rank {dist.get_rank()} agrees", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
