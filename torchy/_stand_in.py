"""Takes the place of torchy._C where that cannot be had. Nothing is ever pending."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from torchy._C import Counters, Graph, Site, Step, Times


class FlushError(RuntimeError):
    """An implicit flush inside torchy.strict()."""

    __module__ = "torchy"


def _nothing(*arguments: object) -> None:
    return None


def _never(*arguments: object) -> bool:
    return False


set_enabled = flush = flush_all = reset_counters = first_mismatch = _nothing
nest_eager = nest_strict = nest_recording = _nothing
is_enabled = is_pending = _never


def counters() -> "Counters":
    return {
        "flushes": {},
        "ops_deferred": 0,
        "ops_immediate": 0,
        "ops_dropped": 0,
        "ops_fused": 0,
        "ops_replayed": 0,
        "ops_pending": 0,
        "kernels_compiled": 0,
        "kernel_launches": 0,
        "compile_seconds": 0.0,
        "flush_seconds": 0.0,
        "trace_lengths": [],
        "unfused_ops": {},
        "rewrites": {},
        "pool_bytes": 0,
        "packed_bytes": 0,
        "cache_sizes": {},
    }


def sites() -> list["Site"]:
    return []


def times() -> "Times":
    return {"op_times": [], "time_split": {}, "timed_seconds": 0.0}


def describe(tensors: Sequence[torch.Tensor], copy_inputs: bool) -> "Graph":
    graph: Graph = {"nodes": [], "nbytes": {}, "inputs": {}, "results": []}
    for value, tensor in enumerate(tensors):
        if not tensor.is_cpu or tensor.layout != torch.strided:
            raise ValueError("only plain, dense CPU tensors are traced")
        graph["nbytes"][value] = tensor.numel() * tensor.element_size()
        if copy_inputs:
            copy = torch.empty_like(tensor, memory_format=torch.contiguous_format)
            graph["inputs"][value] = copy.copy_(tensor.detach()).view(-1).view(torch.uint8)
            sizes, strides = list(copy.shape), list(copy.stride())
            graph["results"].append(
                {
                    "value": value,
                    "dtype": copy.dtype,
                    "offset": 0,
                    "sizes": sizes,
                    "strides": strides,
                }
            )
    return graph


def rehearse(tensors: Sequence[torch.Tensor]) -> tuple["Graph", list["Step"]]:
    return describe(tensors, copy_inputs=False), []
