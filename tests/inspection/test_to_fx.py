import pytest
import torch
import torch.nn.functional as F
from support.runtime import start_counting

import torchy

pytestmark = pytest.mark.usefixtures("jit")


def stencil(x, y):
    z = x.clone()
    z[1:-1, 1:-1] = (x[2:, 1:-1] + x[:-2, 1:-1] + y[1:-1, 2:] + y[1:-1, :-2]) / 4
    return (z + y,)


def mutation(x, y):
    z = x * 2
    z.t()[1].add_(y[:, 0])
    z.diagonal().zero_()
    z[::2].mul_(y[::2].double())
    z[3].lt_(0.5)
    z.pow_(2)
    return z, z[2:4]


def shared_result(x, y):
    z = x + y
    return z, z.t(), z, x


def integers(x, y):
    counts = (x * 10).long()
    counts &= 6
    return counts % 4 + (y > 0), counts / 2


PROGRAMS = {
    "chain": lambda x, y: (torch.tanh(x * 2 + y).sum(1),),
    "scalars": lambda x, y: (1 - x + 2 / (y.abs() + 1) + 2**x + torch.add(x, y, alpha=3),),
    "where": lambda x, y: (torch.where(x > y, x, 0.0).clamp(max=0.5).masked_fill(y < 0, -1),),
    "broadcast": lambda x, y: ((x[:, None, :] - y[None, :, :]).square().sum(-1).argmin(1),),
    "casts": lambda x, y: (x.half().float() + y.to(torch.int32), (x + y).double()),
    "factories": lambda x, y: (x * torch.arange(8) + torch.full((6, 1), 3.0) + torch.ones_like(y),),
    "cat": lambda x, y: (torch.cat([x + 1, y * 2], 1) * 3, torch.stack([x, y + 1], -1)),
    "movement": lambda x, y: (x.flip(0) + y.roll(2, 1), F.pad(x * 2, (1, 2, 0, 1), value=4.0)),
    "reshapes": lambda x, y: ((x + y).t().reshape(4, 12) + 1, (x * y).view(2, 3, 8)[1]),
    "two outputs": lambda x, y: (*(x + y).max(1), (x - y).var(0)),
    "softmax": lambda x, y: (F.gelu(x + y, approximate="tanh").softmax(-1),),
    "products": lambda x, y: (F.linear(x + 1, y, y[:, 0] * 2).relu() @ (y + 1),),
    "layer norm": lambda x, y: (F.layer_norm(x + y, [8]) * 2,),
    "empty": lambda x, y: ((x + y)[:0] * 2, (x * y).sum()),
    "stencil": stencil,
    "mutation": mutation,
    "shared result": shared_result,
    "integers": integers,
}


def operands(seed):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(6, 8, generator=generator) for _ in range(2)]


def counterpart(given, originals, others):
    for original, other in zip(originals, others, strict=True):
        if torch.equal(given.flatten(), original.flatten()):
            return other.reshape(given.shape)
    assert given.dim() == 0, "an intermediate result became an input"
    return given


def targets(module):
    return [node.target for node in module.graph.nodes if node.op == "call_function"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_module_computes_the_tensors_and_runs_on_other_inputs(name):
    program = PROGRAMS[name]
    originals = operands(0)
    with torchy.disabled():
        wanted = program(*originals)
    start_counting()
    results = program(*originals)
    before = torchy.stats.snapshot()
    module, inputs = torchy.to_fx(*results)
    after = torchy.stats.snapshot()
    assert before.ops_pending > 0
    assert after.flushes == before.flushes
    assert (after.ops_pending, after.total_ops) == (before.ops_pending, before.total_ops)
    assert not any(op._schema.is_mutable for op in targets(module) if hasattr(op, "_schema"))

    with torchy.disabled():
        torch.testing.assert_close(module(*inputs), wanted)
        others = [tensor.t().contiguous().t() for tensor in operands(1)]
        replaced = [counterpart(given, originals, others) for given in inputs]
        torch.testing.assert_close(module(*replaced), program(*others))
        exported = torch.export.export(module, inputs).module()
        torch.testing.assert_close(exported(*inputs), wanted)
    torch.testing.assert_close(results, wanted)


def test_a_plain_expression_exports_as_just_its_ops():
    x, bias = torch.randn(4, 3), torch.randn(3)
    module, inputs = torchy.to_fx(torch.tanh(x * 2 + bias))
    aten = torch.ops.aten
    assert targets(module) == [aten.mul.Tensor, aten.add.Tensor, aten.tanh.default]
    assert [tensor.shape for tensor in inputs] == [x.shape, bias.shape]


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x[:, None] - x[None],
        lambda x: x.t() + 1,
        lambda x: x[1:, 2:] - x[:-1, :-2],
        lambda x: x[:, 0] * x[:, 1],
        lambda x: x[::2].sum() + x[:, 0],
        lambda x: x.expand(3, 6, 8) * 2,
    ],
)
def test_an_input_that_is_read_through_views_keeps_its_shape(program):
    x = torch.randn(6, 8)
    module, (given,) = torchy.to_fx(program(x))
    assert torch.equal(given, x)
    assert "as_strided" not in module.code


@pytest.mark.parametrize(
    "dtype", [torch.int8, torch.int16, torch.int32, torch.float16, torch.bfloat16, torch.float64]
)
def test_a_dtype_argument_is_kept(dtype):
    total = (torch.randint(5, [6]) + 1).sum(0, dtype=dtype)
    module, inputs = torchy.to_fx(total)
    assert f"dtype = {dtype}" in module.code
    torch.testing.assert_close(module(*inputs), (total,))


def test_inputs_are_copies_taken_before_a_pending_write():
    x = torch.randn(5)
    wanted = x.tolist()
    x.mul_(2)
    module, (given,) = torchy.to_fx(x)
    torchy.flush()
    assert given.tolist() == wanted
    assert torch.equal(module(given)[0], x)
    assert given.tolist() == wanted


def test_a_computed_tensor_is_passed_through():
    x = torch.randn(2, 3)
    module, inputs = torchy.to_fx(x)
    assert targets(module) == []
    assert torch.equal(module(*inputs)[0], x)


def test_a_convolutional_model():
    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 3),
        torch.nn.BatchNorm2d(4),
        torch.nn.ReLU(inplace=True),
        torch.nn.MaxPool2d(2),
        torch.nn.Flatten(),
        torch.nn.Linear(36, 5),
    ).eval()
    x = torch.randn(2, 3, 8, 8)
    start_counting()
    with torch.no_grad():
        y = model(x).softmax(-1)
    module, inputs = torchy.to_fx(y)
    assert torchy.is_pending(y)
    torch.testing.assert_close(module(*inputs), (y,))


def test_a_gradient():
    x = torch.randn(4, 3, requires_grad=True)
    (gradient,) = torch.autograd.grad((x.tanh() * x).sum(), x)
    module, inputs = torchy.to_fx(gradient)
    assert torchy.is_pending(gradient)
    torch.testing.assert_close(module(*inputs), (gradient,))


def test_exporting_is_allowed_in_a_strict_region():
    x = torch.randn(4)
    with torchy.strict():
        module, inputs = torchy.to_fx(x + 1)
    assert torch.equal(module(*inputs)[0], x + 1)


def test_bad_arguments():
    with pytest.raises(TypeError, match="at least one tensor"):
        torchy.to_fx()
    with pytest.raises(TypeError, match="argument 2 is of type list"):
        torchy.to_fx(torch.ones(1), [torch.ones(1)])
