"""Subclasses, modes, other layouts, tracers and optimizers work on computed tensors."""

import torch
import torch._dynamo  # Modes, optimizers and tracers import this on first use, which is slow.
import torch.fx
from support.values import N, rand
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only


class _Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", rand(N, seed=3) * 2 + 1)

    def forward(self, x):
        return (x * self.scale).relu() + x


def case_torch_function_subclass_sees_each_call_once():
    """__torch_function__ runs once per call, and reading a result adds no calls."""
    calls = []

    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            calls.append(func.__name__)
            return super().__torch_function__(func, types, args, kwargs)

    plain = rand(N) * 2
    y = (plain.as_subclass(Logged) + 1).relu() * plain
    plain.zero_()
    values = y.numpy().copy()
    return list(calls), type(y).__name__, values


def case_torch_dispatch_wrapper_subclass():
    """A wrapper subclass receives each aten op once and may hold computed tensors."""
    calls = []

    class Boxed(torch.Tensor):
        @staticmethod
        def __new__(cls, inner):
            box = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
            box.inner = inner
            return box

        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            calls.append(str(func))
            args, kwargs = tree_map_only(cls, lambda box: box.inner, (args, kwargs or {}))
            return tree_map_only(torch.Tensor, cls, func(*args, **kwargs))

    plain = rand(N) + 1
    y = (plain * Boxed(plain * 2)).abs() - 3
    y.add_(plain)
    plain.zero_()
    return calls, y.inner, y.sum().inner


def case_dispatch_mode_sees_only_its_own_ops():
    """A mode logs and rewrites the ops issued inside it, not those merely read inside it."""
    calls = []

    class SwapSineForCosine(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            calls.append(str(func))
            func = torch.ops.aten.cos.default if func is torch.ops.aten.sin.default else func
            return func(*args, **(kwargs or {}))

    x = rand(N)
    outside = x.sin() * 2
    with SwapSineForCosine():
        first = outside[0].item()
        inside = x.sin() * 2 + outside
    return first, outside, inside.clone(), calls


def case_sparse_tensor_shares_its_values():
    """Sparse tensors built on computed values share them and mix with dense chains."""
    values = rand(N) * 2 + 1
    positions = torch.arange(N) * 2
    index = torch.stack([positions // 101, positions % 101])
    sparse = torch.sparse_coo_tensor(index, values, (83, 101), check_invariants=False)
    before = sparse.to_dense() + 1
    values.mul_(0.1)
    product = torch.sparse.mm(sparse, rand(101, 5, seed=1) * 0.1)
    return before, product, (before.floor() * 2).to_sparse_csr().to_dense()


def case_meta_quantized_and_nested_from_results():
    """Computed tensors convert to meta, quantized and nested tensors by value."""
    x = (torch.arange(N) % 97).float() * 0.25 - 3
    meta = x.to("meta") * 2 + x.sum()
    quantized = torch.quantize_per_tensor(x * 2, 0.5, 20, torch.quint8)
    nested = torch.nested.nested_tensor([x[:4000] + 1, x[4000:] * 2])
    x.zero_()
    padded = (nested * 2).relu().to_padded_tensor(-1.0)
    return str(meta.device), list(meta.shape), quantized.int_repr(), quantized.dequantize(), padded


def case_jit_trace_records_only_the_function():
    """jit.trace records the function's ops and none issued before it, and replays them."""
    gate = _Gate()
    traced = torch.jit.trace(gate, rand(N) * 2 + 1)
    kinds = [node.kind() for node in traced.graph.nodes() if node.kind().startswith("aten")]
    x = rand(N, seed=1) - 1
    with torch.jit.optimized_execution(False):
        results = [traced(x.add_(0.25)) for _ in range(4)]
    return kinds, results


def case_fx_traces_with_computed_buffers():
    """symbolic_trace and make_fx give the usual graphs for a module with computed buffers."""
    gate, x = _Gate(), rand(N) * 2
    graphs = [torch.fx.symbolic_trace(gate), make_fx(gate)(x + 1)]
    return [([node.name for node in g.graph.nodes], g(x - 1)) for g in graphs]


def case_export_with_computed_inputs():
    """torch.export accepts computed inputs and buffers and yields the usual program."""
    x = rand(N) * 2
    program = torch.export.export(_Gate(), (x + 1,))
    ops = [str(node.target) for node in program.graph.nodes if node.op == "call_function"]
    return ops, program.module()(x - 1)


def case_profiler_lists_ops_issued_inside_it():
    """The profiler reports ops issued in its scope and not those issued before it."""
    x = rand(N)
    earlier = x.cos() * 2
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        with torch.profiler.record_function("region"):
            y = (x.sin() + earlier).tanh()
        y.tolist()
    counts = {event.key: event.count for event in profile.key_averages()}
    return [counts.get(key, 0) for key in ("region", "aten::sin", "aten::tanh", "aten::cos")], y


def case_custom_ops_run_at_once_and_in_order():
    """Custom ops run when called, even if unused, and their writes are ordered."""
    log = []

    def note(x):
        log.append(x[-1].item())
        return x + 1

    def reverse_into(source, target):
        target.numpy()[:] = source.numpy()[::-1]

    with torch.library._scoped_library("ordering_cases", "FRAGMENT") as library:
        library.define("note(Tensor x) -> Tensor")
        library.define("reverse_into(Tensor source, Tensor(a!) target) -> ()")
        library.impl("note", note, "CPU")
        library.impl("reverse_into", reverse_into, "CPU")
        x, results = torch.arange(N) * 2, []
        for _ in range(5):
            torch.ops.ordering_cases.note(x + 1)
            log.append("called")
            results.append(x * 3)
            torch.ops.ordering_cases.reverse_into(x.clone(), x)
            x.add_(1)
    return log, results, x


def case_optimizer_implementations_with_schedule():
    """Loop, foreach and fused AdamW all follow a changing learning rate."""
    out = []
    for options in ({"foreach": False}, {"foreach": True}, {"fused": True}):
        params = [nn.Parameter(rand(N) + 5), nn.Parameter(rand(65, 67, seed=1).t() - 5)]
        optimizer = torch.optim.AdamW(params, lr=0.05, **options)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
        losses = []
        for _ in range(8):
            optimizer.zero_grad(set_to_none=False)
            loss = sum((p * p).mean() for p in params)
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.append(loss.detach())
        out.append((losses, [p.detach() for p in params]))
    return out


def case_compiled_function_on_computed_inputs():
    """An aot_eager function reads computed inputs and its write follows earlier reads."""

    def update(x):
        x.add_(1)
        return x * x

    compiled = torch.compile(update, backend="aot_eager", fullgraph=True)
    x = rand(N) * 2
    before = x - 1
    return compiled(x) + 1, compiled(x) + 1, before, x
