"""Builds a functional fx graph from the runtime's description of the pending ops."""

import operator
from typing import Any

import torch
from torch import fx

from torchy import _C
from torchy.inspection import schemas
from torchy.inspection.builder import Builder, Term, aten
from torchy.inspection.inputs import external_values
from torchy.inspection.layouts import Layout, layouts_in
from torchy.inspection.memory import Memory

# Other library kernels may count on the strides that their callers arrange.
_ACCEPT_ANY_STRIDES = frozenset(
    {
        "_log_softmax",
        "_softmax",
        "addmm",
        "baddbmm",
        "bmm",
        "convolution",
        "embedding",
        "linear",
        "matmul",
        "mm",
        "mv",
        "native_batch_norm",
        "native_layer_norm",
    }
)


def export_graph(graph: "_C.Graph") -> tuple[fx.GraphModule, tuple[torch.Tensor, ...]]:
    builder = Builder()
    memory = Memory(builder, graph["nbytes"])
    inputs: list[torch.Tensor] = []
    for value, layout in external_values(graph).items():
        if value in graph["inputs"]:
            placeholder = builder.graph.placeholder(f"input_{len(inputs)}")
            memory.write(layout, Term(placeholder, layout.sizes, layout.dtype))
            inputs.append(_typed(graph["inputs"][value], layout))
    for node in graph["nodes"]:
        _add_node(builder, memory, node)
    results = [memory.read(layout).node for layout in layouts_in(graph["results"])]
    builder.graph.output(tuple(results))
    builder.graph.eliminate_dead_code()
    return fx.GraphModule(torch.nn.Module(), builder.graph), tuple(inputs)


def _typed(memory: torch.Tensor, layout: Layout) -> torch.Tensor:
    in_memory_order = memory.view(layout.dtype).view(layout.memory_sizes)
    return in_memory_order.movedim(tuple(range(len(layout.sizes))), tuple(layout.memory_order))


def _add_node(builder: Builder, memory: Memory, node: "_C.Node") -> None:
    outputs = layouts_in(node["outputs"])
    if schemas.base_name(node["op"]) in ("copy_", "fill_", "zero_"):
        memory.write(outputs[0], _assigned(builder, memory, node, outputs[0]), node["base"])
        return
    op = schemas.find_op(node["op"])
    in_place = op._schema.is_mutable
    if in_place:
        op = schemas.functional_form(op) or op
    values = _arguments(builder, memory, node, op)
    if any(node["trailing_zeros"]):
        rows, columns = node["trailing_zeros"]
        values[0] = builder.call(aten.constant_pad_nd.default, values[0], [0, columns, 0, rows])
    if op._schema.is_mutable:
        values[0] = builder.call(aten.clone.default, values[0])
    args, kwargs = schemas.split_arguments(op, values)
    call = builder.call(op, *args, **kwargs)
    returns = op._schema.returns
    several = len(returns) > 1 or isinstance(returns[0].type, torch.ListType)
    for position, view in enumerate(node["outputs"]):
        if view is None:
            continue
        layout = Layout.of(view)
        result = builder.call(operator.getitem, call, position) if several else call
        if in_place and _may_promote(node, layout):
            result = builder.call(aten._to_copy.default, result, dtype=layout.dtype)
        memory.write(layout, Term(result, layout.sizes, layout.dtype), node["base"])


def _assigned(builder: Builder, memory: Memory, node: "_C.Node", target: Layout) -> Term:
    """What a copy or a fill writes."""
    source = node["args"][1] if len(node["args"]) > 1 else 0
    if isinstance(source, dict):
        term = memory.read(Layout.of(source))
    elif schemas.base_name(node["op"]) == "copy_":
        # Unlike a fill, a copy wraps a number that is out of range.
        term = builder.full((), source, _widest_dtype(source))
    else:
        return builder.full(target.sizes, source, target.dtype)
    return builder.expand(builder.cast(term, target.dtype), target.sizes)


def _arguments(builder: Builder, memory: Memory, node: "_C.Node", op: Any) -> list[Any]:
    name = schemas.base_name(op._schema.name)
    needs_contiguous = node["kind"] == "library" and name not in _ACCEPT_ANY_STRIDES

    def convert(argument: object) -> object:
        if isinstance(argument, list | tuple):
            return [convert(item) for item in argument]
        if not isinstance(argument, dict):
            return argument
        tensor = memory.read(Layout.of(argument)).node
        return builder.call(aten.contiguous.default, tensor) if needs_contiguous else tensor

    values: list[object] = []
    for parameter, argument in zip(op._schema.arguments, node["args"], strict=True):
        takes_tensor = str(parameter.type) in ("Tensor", "Optional[Tensor]")
        if argument is None and str(parameter.type) == "Tensor":
            like = layouts_in(node["outputs"])[0]  # Its values are not read.
            values.append(builder.full(like.sizes, 0, like.dtype).node)
        elif takes_tensor and isinstance(argument, int | float | complex):
            values.append(_number_as_tensor(builder, node, name, argument))
        else:
            values.append(convert(argument))
    return values


def _number_as_tensor(builder: Builder, node: "_C.Node", name: str, number: Any) -> object:
    if torch._C._should_allow_numbers_as_tensors(name):
        return number
    # A number takes the dtype of the tensors beside it, unless it is of a higher kind.
    dtype = torch.bool
    for layout in layouts_in(node["args"]):
        dtype = torch.promote_types(dtype, layout.dtype)
    dtype = torch.result_type(torch.empty(0, dtype=dtype), number)
    return builder.cast(builder.full((), number, _widest_dtype(number)), dtype).node


def _widest_dtype(number: object) -> torch.dtype:
    dtypes = {bool: torch.bool, int: torch.int64, float: torch.float64}
    return dtypes.get(type(number), torch.complex128)


def _may_promote(node: "_C.Node", target: Layout) -> bool:
    """Whether the functional form of an in-place op may have another dtype than its target."""
    name = schemas.base_name(node["op"]).removesuffix("_")
    gives_bool = name in ("eq", "ne", "lt", "le", "gt", "ge") or name.startswith("logical_")
    if gives_bool:
        return target.dtype != torch.bool
    dtypes = [layout.dtype for layout in layouts_in(node["args"])]
    return any(torch.promote_types(dtype, target.dtype) != target.dtype for dtype in dtypes)
