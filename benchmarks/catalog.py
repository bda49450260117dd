"""Finds the workloads without importing torch, and builds them."""

import ast
import importlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.workloads import Wrap

_QUIET_LIBRARIES = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "TRANSFORMERS_VERBOSITY": "error",
}


@dataclass(frozen=True)
class Workload:
    group: str
    name: str
    needs_download: bool

    @property
    def label(self) -> str:
        return f"{self.group}.{self.name}"

    def build(self, wrap: Wrap = lambda function: function) -> Callable[[], list[Any]]:
        """Set the workload up. The result runs one step and makes its tensors be computed."""
        os.environ.update(_QUIET_LIBRARIES)
        import torch

        module = importlib.import_module(f"benchmarks.workloads.{self.group}")
        step = getattr(module, self.name)(wrap)

        def read_step() -> list[Any]:
            result = step()
            values = list(result) if isinstance(result, tuple | list) else [result]
            for value in values:
                if isinstance(value, torch.Tensor):
                    value.data_ptr()
            return values

        return read_step


def find(parts: Sequence[str] = ()) -> list[Workload]:
    """The workloads whose label contains one of `parts`, or all of them."""
    workloads = []
    for path in sorted((Path(__file__).parent / "workloads").glob("*.py")):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
                needs_download = "from_pretrained" in ast.unparse(node)
                workloads.append(Workload(path.stem, node.name, needs_download))
    labels = [workload.label for workload in workloads]
    for part in parts:
        if not any(part in label for label in labels):
            raise SystemExit(f"no workload matches {part!r}: use parts of {', '.join(labels)}")
    return [w for w in workloads if not parts or any(part in w.label for part in parts)]
