"""Writes a rehearsed flush as text: its inputs, then each kernel, replayed op and library call."""

from collections import Counter
from dataclasses import replace
from typing import Literal

import torch

from torchy import _C
from torchy.inspection import schemas
from torchy.inspection.inputs import external_values
from torchy.inspection.layouts import SEQUENCE, Layout, layouts_in
from torchy.stats.figures import counted

_STEP_TITLES = {"kernel": "kernel", "replay": "replay", "library": "library call"}


def describe_plan(
    graph: "_C.Graph", steps: list["_C.Step"], code: Literal["ir", "asm"] | None
) -> str:
    if not graph["nodes"]:
        return "Nothing is pending.\n"
    listing = _Listing(graph)
    kinds = Counter(_STEP_TITLES[step["kind"]] for step in steps)
    summary = ", ".join(counted(count, kind) for kind, count in kinds.items())
    blocks = [[f"{counted(len(graph['nodes']), 'pending op')}: {summary or 'none needs to run'}"]]
    blocks.append(listing.inputs())
    for number, step in enumerate(steps, start=1):
        blocks.append(listing.step(number, step))
        if code and step["kernel"]:
            blocks.append(_machine_code(step["kernel"], code))
    blocks.append(listing.left_out(steps))
    blocks.append(listing.results())
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _machine_code(description: str, code: Literal["ir", "asm"]) -> list[str]:
    from torchy import compiler

    generate = compiler.kernel_ir if code == "ir" else compiler.kernel_assembly
    return [f"    {line}".rstrip() for line in generate(description).strip().splitlines()]


class _Listing:
    """Inputs are named in0, in1, ... and the results of ops v0, v1, ..."""

    def __init__(self, graph: "_C.Graph") -> None:
        self._graph = graph
        self._wholes = external_values(graph)
        self._inputs = list(self._wholes)
        self._names = {value: f"in{number}" for number, value in enumerate(self._inputs)}
        self._names[SEQUENCE] = "iota"
        outputs = [
            (layout, node["base"])
            for node in graph["nodes"]
            for layout in layouts_in(node["outputs"])
        ]
        for number, (layout, base) in enumerate(outputs):
            self._names[layout.value] = f"v{number}"
            if layout.covers(graph["nbytes"][layout.value]):
                self._wholes[layout.value] = layout
            elif base in self._wholes:
                self._wholes[layout.value] = replace(self._wholes[base], value=layout.value)

    def inputs(self) -> list[str]:
        lines = [f"  {self._names[value]}: {_type(self._wholes[value])}" for value in self._inputs]
        return ["inputs", *lines] if lines else []

    def step(self, number: int, step: "_C.Step") -> list[str]:
        lines = [f"step {number}: {_STEP_TITLES[step['kind']]}", *self._ops(step["nodes"])]
        stored = layouts_in([self._graph["nodes"][node]["outputs"] for node in step["stored"]])
        if stored:
            lines.append(f"  stores {', '.join(self._name(layout.value) for layout in stored)}")
        if step["ends_because"]:
            lines.append(f"  ends because: {step['ends_because']}")
        return lines

    def left_out(self, steps: list["_C.Step"]) -> list[str]:
        scheduled = {position for step in steps for position in step["nodes"]}
        rest = sorted(set(range(len(self._graph["nodes"]))) - scheduled)
        return ["in no step", *self._ops(rest)] if rest else []

    def results(self) -> list[str]:
        results = ", ".join(map(self._operand, layouts_in(self._graph["results"])))
        return [f"results: {results}"] if results else []

    def _ops(self, positions: list[int]) -> list[str]:
        return [f"  {self._op(self._graph['nodes'][position])}" for position in positions]

    def _op(self, node: "_C.Node") -> str:
        args, kwargs = schemas.split_arguments(schemas.find_op(node["op"]), node["args"])
        written = [self._argument(argument) for argument in args]
        written += [f"{name}={self._argument(value)}" for name, value in kwargs.items()]
        outputs = layouts_in(node["outputs"])
        targets = ", ".join(map(self._operand, outputs))
        notes = ", ".join(map(_type, outputs))
        if node["base"] is not None:
            notes += f", the rest from {self._name(node['base'])}"
        if any(node["trailing_zeros"]):
            notes += f", with {node['trailing_zeros']} rows and columns of zeros after the input's"
        return f"{targets} = {schemas.base_name(node['op'])}({', '.join(written)})  # {notes}"

    def _argument(self, argument: object) -> str:
        if isinstance(argument, dict):
            return self._operand(Layout.of(argument))
        if isinstance(argument, list | tuple):
            return f"[{', '.join(map(self._argument, argument))}]"
        return repr(argument)

    def _operand(self, layout: Layout) -> str:
        name = self._name(layout.value)
        whole = self._wholes.get(layout.value)
        if layout == whole:
            return name
        details = [str(list(layout.sizes))]
        if not layout.is_contiguous:
            details.append(f"strides={list(layout.strides)}")
        if layout.offset:
            details.append(f"offset={layout.offset}")
        if whole and whole.dtype != layout.dtype:
            details.append(f"dtype={_dtype(layout.dtype)}")
        return f"{name}.view({', '.join(details)})"

    def _name(self, value: int) -> str:
        return self._names.get(value, "empty")


def _type(layout: Layout) -> str:
    return f"{_dtype(layout.dtype)}{list(layout.sizes)}"


def _dtype(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
