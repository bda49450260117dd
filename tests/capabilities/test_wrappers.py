"""Transforms, subclasses, modes and tracers see the ops that they see under eager."""

import pytest
import torch
from support.runtime import assert_like_eager
from support.values import rand
from torch import func, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import torchy


def smooth(x):
    return ((x * 2 + 1).tanh() * x).sum()


def mutating(x):
    doubled = x * 2
    doubled[::2].add_(1)
    return doubled * x


TRANSFORMS = {
    "functionalize": lambda x: func.functionalize(mutating)(x),
    "vmap": lambda x: func.vmap(mutating)(x),
    "grad": lambda x: func.grad(smooth)(x),
    "jvp": lambda x: func.jvp(smooth, (x,), (x,)),
    "vmap of grad": lambda x: func.vmap(func.grad(smooth))(x),
    "hessian": lambda x: func.hessian(smooth)(x[0]),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_ops_inside_a_transform_are_deferred(name, backend):
    assert_like_eager(lambda: TRANSFORMS[name](rand(6, 9) * 0.5), backend, deferred=3)


class Logging(TorchDispatchMode):
    def __init__(self, log):
        super().__init__()
        self.log = log

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.log.append(f"mode {op}")
        return op(*args, **(kwargs or {}))


def wrapper_class(log, label):
    class Wrapper(torch.Tensor):
        @staticmethod
        def __new__(cls, inner):
            wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
            wrapper.inner = inner
            return wrapper

        @classmethod
        def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
            log.append(f"{label} {op}")
            args, kwargs = tree_map_only(cls, lambda wrapper: wrapper.inner, (args, kwargs or {}))
            return tree_map_only(torch.Tensor, cls, op(*args, **kwargs))

    return Wrapper


def test_nested_modes_log_a_training_step(backend):
    def program():
        log, x = [], rand(6, 9).requires_grad_()
        with Logging(log), Logging(log):
            smooth(mutating(x)).backward()
        return log, x.grad

    assert_like_eager(program, backend, deferred=8)


def test_nested_subclasses_mix_with_plain_tensors_and_a_mode(backend):
    def program():
        log, plain = [], rand(6, 9) * 2
        outer, inner = wrapper_class(log, "outer"), wrapper_class(log, "inner")
        wrapped = outer(inner(plain + 1))
        with Logging(log):
            result = (plain * wrapped).relu() - plain
        result.mul_(plain)
        plain.zero_()
        return log, result.inner.inner

    assert_like_eager(program, backend, exact=True, deferred=6)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(9, 9)

    def forward(self, x):
        return (self.linear(x) * 2).relu() + x


def _operations(graph):
    return [str(node.target) for node in graph.nodes if node.op == "call_function"]


def with_make_fx(module, x):
    traced = make_fx(module)(x)
    return traced, _operations(traced.graph)


def with_export(module, x):
    program = torch.export.export(module, (x,))
    return program.module(), _operations(program.graph)


def with_jit_trace(module, x):
    traced = torch.jit.trace(module, x)
    return traced, [node.kind() for node in traced.inlined_graph.nodes()]


def with_compile(module, x):
    torch.compiler.reset()
    return torch.compile(module, backend="aot_eager", fullgraph=True), None


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("tracer", [with_make_fx, with_export, with_jit_trace, with_compile])
def test_tracers_take_pending_inputs_and_give_the_same_graph(tracer, backend):
    def program():
        module = Block()
        traced, operations = tracer(module, rand(6, 9) * 2)
        x = rand(6, 9, seed=1) + 1
        result = traced(x)
        result.sum().backward()
        x.zero_()
        return operations, result, module.linear.weight.grad

    assert_like_eager(program, backend, deferred=3)


def test_autocast_trains_with_the_same_dtypes(backend):
    def program():
        module = Block()
        with torch.autocast("cpu", dtype=torch.bfloat16):
            result = module(rand(6, 9) * 2)
            hidden = module.linear(result)
        result.sum().backward()
        return result, hidden, module.linear.weight.grad

    assert_like_eager(program, backend, tolerance=2e-2, deferred=5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(4, 4, device="meta"),
        lambda: torch.eye(4).to_sparse(),
        lambda: torch.eye(4).to_sparse_csr(),
        lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]),
        lambda: torch.quantize_per_tensor(torch.ones(4), 0.5, 0, torch.qint8),
    ],
    ids=["meta", "coo", "csr", "nested", "quantized"],
)
def test_other_kinds_of_tensor_pass_through(make, backend):
    tensor = make()
    torchy.flush()
    result = tensor.relu()
    assert not torchy.is_pending(result)
    assert (result.layout, result.device, result.dtype) == (
        tensor.layout,
        tensor.device,
        tensor.dtype,
    )
