"""The micro-batched pipeline keeps its phony edges, its backward order and eager's weights."""

import runpy

import pytest
from support.processes import EXAMPLES, run_python
from support.runtime import assert_like_eager


@pytest.mark.parametrize("reentrant", [True, False])
def test_pipeline_trains_as_under_eager(reentrant, backend):
    example = runpy.run_path(str(EXAMPLES / "pipeline.py"))

    def program():
        model = example["Pipeline"](stages=3, micro_batches=4, reentrant=reentrant)
        losses = example["train"](model, steps=3)
        for stage in range(3):
            lanes = [lane for at, lane in model.backward_order if at == stage]
            assert lanes == [3, 2, 1, 0] * 3
        return losses, sorted(model.backward_order), list(model.parameters())

    assert_like_eager(program, backend, deferred=100)


def test_pipeline_example_runs_and_learns():
    _, first, _, last = run_python(EXAMPLES / "pipeline.py").stdout.splitlines()[0].split()
    assert float(last) < 0.9 * float(first)
