"""PyTorch's own test tables, and the slice of them that a run covers."""

import fnmatch
import random
from dataclasses import dataclass

import hypothesis
import torch

import torchy

# Importing the tables freezes torch.backends and replaces Hypothesis's settings, for every test.
_profile = hypothesis.settings.get_current_profile_name()
with torchy.disabled(), torch.backends.__allow_nonbracketed_mutation():
    from torch.testing._internal.common_methods_invocations import (
        foreach_binary_op_db,
        foreach_other_op_db,
        foreach_pointwise_op_db,
        foreach_reduce_op_db,
        foreach_unary_op_db,
        op_db,
    )
    from torch.testing._internal.common_modules import module_db
    from torch.testing._internal.common_optimizers import optim_db
hypothesis.settings.load_profile(_profile)

FOREACH_OPS = [
    *foreach_unary_op_db,
    *foreach_binary_op_db,
    *foreach_pointwise_op_db,
    *foreach_reduce_op_db,
    *foreach_other_op_db,
]
OPS = {op.full_name: op for op in [*op_db, *FOREACH_OPS] if op.supported_dtypes("cpu")}
MODULES = {module.name: module for module in module_db}
OPTIMIZERS = {optimizer.name: optimizer for optimizer in optim_db}


def parametrize(metafunc, table):
    """Gives the test's `name` argument each entry that --ops selects."""
    patterns = (metafunc.config.getoption("ops") or "*").split(",")
    names = [name for name in table if any(fnmatch.fnmatch(name, p) for p in patterns)]
    metafunc.parametrize("name", names)


@dataclass
class Slice:
    """A seeded choice among an entry's dtypes and samples; under --full, all of them."""

    full: bool
    sample_count: int | None
    random: random.Random

    @classmethod
    def of(cls, config, name):
        source = random.Random(f"{name} {config.getoption('slice_seed')}")
        return cls(config.getoption("full"), config.getoption("samples"), source)

    def some(self, items, count):
        items = list(items)
        return items if self.full else self.random.sample(items, min(count, len(items)))

    def samples(self, items, default_count):
        numbered = list(enumerate(items))
        if self.sample_count is None:
            return self.some(numbered, default_count)
        return self.random.sample(numbered, min(self.sample_count, len(numbered)))
